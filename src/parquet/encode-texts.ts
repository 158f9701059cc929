// Parquet's encodings for texts: each after its length, or as indexes into a dictionary.
import type { ByteSink } from '../common/byte-sink.js'
import { newIntegers, Texts } from './values.js'

const MOST_ENTRIES = 4096
/** So few texts tell too little, and stay in a dictionary until the rest of their chunk is known. */
const FEW_TEXTS = 64
/** Texts that start with this many different ones are taken to be unique. */
const UNIQUE_FROM = 256
/** The longest text in a dictionary or in a chunk's bounds. */
const LONGEST_BYTES = 256
/** 2^32 over the golden ratio, which spreads hashes over the slots. */
const SPREAD = 0x9e3779b1 | 0

/** Appends the texts from one index to another, each after its length. */
export function appendTexts(body: ByteSink, { source, starts, ends, isLaidOut }: Texts, from: number, to: number): void {
  if (isLaidOut) return body.append(source.bytes.subarray(starts[from] - 4, ends[to - 1]))
  for (let index = from; index < to; index++) body.copySized(source, starts[index], ends[index])
}

function compare({ source: { bytes }, starts, ends }: Texts, a: number, b: number): number {
  const length = Math.min(ends[a] - starts[a], ends[b] - starts[b])
  for (let at = starts[a], other = starts[b], end = at + length; at < end; at++, other++)
    if (bytes[at] !== bytes[other]) return bytes[at] - bytes[other]
  return ends[a] - starts[a] - (ends[b] - starts[b])
}

/** The least and the greatest text, with a character for each byte, unless one of them is long. */
export function textBounds(texts: Texts, from: number, to: number): [string, string] | undefined {
  const { source, starts, ends } = texts
  const { view } = source
  let [min, max] = [from, from]
  // a text whose first four bytes lie between these needs no closer look
  let [low, high] = [Infinity, -1]
  for (let index = from; index < to; index++) {
    const head = ends[index] - starts[index] >= 4 ? view.getUint32(starts[index]) : -1
    if (head > low && head < high) continue
    if (compare(texts, index, min) < 0) min = index
    else if (compare(texts, index, max) > 0) max = index
    if (head >= 0) [low, high] = [Math.min(low, head), Math.max(high, head)]
  }
  if (Math.max(ends[min] - starts[min], ends[max] - starts[max]) > LONGEST_BYTES) return undefined
  return [source.bytes.toString('latin1', starts[min], ends[min]), source.bytes.toString('latin1', starts[max], ends[max])]
}

/** The last one to four bytes of a text, with zeros for those that follow it. */
const tailOf = (view: DataView, at: number, end: number): number => view.getInt32(at, true) << ((at - end) << 3)

function hashOf(view: DataView, at: number, end: number): number {
  let hash = end - at
  if (hash === 0) return 0
  for (; at + 4 < end; at += 4) hash = Math.imul(hash ^ (hash >>> 15) ^ view.getInt32(at, true), SPREAD)
  return Math.imul(hash ^ (hash >>> 15) ^ tailOf(view, at, end), SPREAD)
}

function isSame(view: DataView, at: number, end: number, other: number, otherEnd: number): boolean {
  if (end - at !== otherEnd - other) return false
  for (; at + 4 < end; at += 4, other += 4) if (view.getInt32(at, true) !== view.getInt32(other, true)) return false
  return at === end || tailOf(view, at, end) === tailOf(view, other, otherEnd)
}

const slots = new Int16Array(MOST_ENTRIES * 4)

/** The different texts from one index to another, and the place of each text among those, if they repeat enough. */
export function dictionaryOf(
  { source, starts, ends }: Texts,
  from: number,
  to: number,
): { entries: Texts; indexes: Int32Array } | undefined {
  const { view } = source
  const count = to - from
  const most = Math.min(count <= FEW_TEXTS ? count : Math.max(count >> 2, FEW_TEXTS), MOST_ENTRIES)
  const shift = Math.clz32(most) - 1
  const mask = -1 >>> shift
  const entries = new Texts(source, most)
  const indexes = newIntegers(count)
  slots.fill(-1, 0, mask + 1)
  for (let index = 0, entry = -1, last = -1; index < count; index++) {
    const start = starts[from + index]
    const end = ends[from + index]
    if (start !== last || end !== ends[from + index - 1]) {
      if (end - start > LONGEST_BYTES) return undefined
      let slot = hashOf(view, (last = start), end) >>> shift
      while ((entry = slots[slot]) >= 0 && !isSame(view, start, end, entries.starts[entry], entries.ends[entry]))
        slot = (slot + 1) & mask
      if (entry < 0) {
        if (entries.count === most || (index === UNIQUE_FROM && entries.count === index)) return undefined
        slots[slot] = entry = entries.count
        entries.add(0, start, end)
      }
    }
    indexes[index] = entry
  }
  return { entries, indexes }
}
