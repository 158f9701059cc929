// Parquet's encodings for texts: PLAIN, where each follows its length, and indexes into a dictionary.
import type { ByteSink } from '../common/byte-sink.js'
import { hashOf, hasSameBytes } from '../common/hash.js'
import { allocate, heap } from './heap.js'
import { Span } from './values.js'

const MOST_ENTRIES = 4096
/** Up to this many distinct texts always get a dictionary. Whether it pays is decided later, for the whole chunk. */
const FEW_TEXTS = 64
/** If this many texts at the start all differ, the rest are taken to be unique too, and get no dictionary. */
const UNIQUE_FROM = 256
/** The longest text in a dictionary or in a chunk's bounds. */
const LONGEST_BYTES = 256

/** Appends texts, each after its length. `isPlainEncoded` says that they lie so already. */
export function appendTexts(body: ByteSink, spans: Int32Array, isPlainEncoded: boolean): void {
  if (isPlainEncoded) return body.append(heap.bytes.subarray(spans[Span.start] - 4, spans.at(-1)))
  for (let at = 0; at < spans.length; at += Span.size)
    body.copySized(heap.sink, spans[at + Span.start], spans[at + Span.end])
}

function compare(spans: Int32Array, a: number, b: number): number {
  const { bytes } = heap
  const end = spans[a + Span.end]
  const otherEnd = spans[b + Span.end]
  let at = spans[a + Span.start]
  let other = spans[b + Span.start]
  for (; at < end && other < otherEnd; at++, other++) if (bytes[at] !== bytes[other]) return bytes[at] - bytes[other]
  return end - at - (otherEnd - other)
}

/** Where in the spans the least text is, and the greatest. */
function extremes(spans: Int32Array): [number, number] {
  let [least, most] = [0, 0]
  // most texts are ruled out by their first three bytes
  let [leastHead, mostHead] = [1 << 24, -1]
  for (let at = 0; at < spans.length; at += Span.size) {
    const start = spans[at + Span.start]
    const hasHead = spans[at + Span.end] - start >= 3
    const head = heap.view.getInt32(start) >>> 8
    if (!hasHead || head <= leastHead) {
      if (hasHead) leastHead = head
      if (compare(spans, at, least) < 0) least = at
    }
    if (!hasHead || head >= mostHead) {
      if (hasHead) mostHead = head
      if (compare(spans, at, most) > 0) most = at
    }
  }
  return [least, most]
}

/** The least and the greatest text as Latin-1, or undefined if either is too long for statistics. */
export function textBounds(spans: Int32Array): [string, string] | undefined {
  const ends = extremes(spans)
  if (ends.some(at => spans[at + Span.end] - spans[at + Span.start] > LONGEST_BYTES)) return undefined
  const [min, max] = ends.map(at => heap.bytes.toString('latin1', spans[at + Span.start], spans[at + Span.end]))
  return [min, max]
}

/** By the hash of a text: its index among the entries, or -1. */
const slots = new Int16Array(MOST_ENTRIES * 4)
/** The distinct texts of the last call of `fill`. */
const entries = new Int32Array(MOST_ENTRIES * Span.size)

/**
 * Fills in `entries`, and the indexes of the texts whose spans start at `heap.integers[at]`. Returns the number of entries,
 * or 0 if they are more than `most`, or too long.
 */
function fill(at: number, indexes: Uint16Array, most: number): number {
  const { view, integers } = heap
  const shift = Math.clz32(most) - 1
  const mask = -1 >>> shift
  let count = 0
  slots.fill(-1, 0, mask + 1)
  for (let index = 0, entry = 0, lastStart = -1, lastEnd = -1; index < indexes.length; index++) {
    const start = integers[(at + Span.start) | 0]
    const end = integers[(at + Span.end) | 0]
    at = (at + Span.size) | 0
    if (((start ^ lastStart) | (end ^ lastEnd)) !== 0) {
      const length = (end - start) | 0
      if (length > LONGEST_BYTES) return 0
      let slot = hashOf(view, (lastStart = start), (lastEnd = end)) >>> shift
      for (; (entry = slots[slot]) >= 0; slot = (slot + 1) & mask) {
        const other = entries[entry * Span.size + Span.start]
        if (
          ((entries[entry * Span.size + Span.end] - other) | 0) === length &&
          hasSameBytes(view, other, length, start)
        )
          break
      }
      if (entry < 0) {
        if (count === most || (count === index && index === UNIQUE_FROM)) return 0
        slots[slot] = entry = count++
        entries[entry * Span.size + Span.start] = start
        entries[entry * Span.size + Span.end] = end
      }
    }
    indexes[index] = entry
  }
  return count
}

/**
 * The spans of the distinct texts, and each text's index among them, if they repeat enough for a dictionary. They last until
 * the next call.
 */
export function dictionaryOf(spans: Int32Array): { entries: Int32Array; indexes: Uint16Array } | undefined {
  const count = spans.length / Span.size
  const indexes = new Uint16Array(heap.bytes.buffer, allocate(count * 2), count)
  const distinct = fill(spans.byteOffset >> 2, indexes, Math.min(count, Math.max(count >> 2, FEW_TEXTS), MOST_ENTRIES))
  return distinct > 0 ? { entries: entries.subarray(0, distinct * Span.size), indexes } : undefined
}
