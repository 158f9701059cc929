// Parquet's encodings for texts: PLAIN, where each follows its length, and indexes into a dictionary.
import type { ByteSink } from '../common/byte-sink.js'
import { hashOf, tailOf } from '../common/hash.js'
import { heap } from './heap.js'
import { newIntegers, Span } from './values.js'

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

/** Where in the spans the least text is or, with a `sign` of -1, the greatest. */
function extreme(spans: Int32Array, sign: number): number {
  let best = 0
  // most texts are ruled out by their first three bytes
  let bestHead = 1 << 24
  for (let at = 0; at < spans.length; at += Span.size) {
    const start = spans[at + Span.start]
    if (spans[at + Span.end] - start >= 3) {
      const head = (heap.view.getInt32(start) >>> 8) * sign
      if (head > bestHead) continue
      bestHead = head
    }
    if (compare(spans, at, best) * sign < 0) best = at
  }
  return best
}

/** The least and the greatest text as Latin-1, or undefined if either is too long for statistics. */
export function textBounds(spans: Int32Array): [string, string] | undefined {
  const ends = [1, -1].map(sign => extreme(spans, sign))
  if (ends.some(at => spans[at + Span.end] - spans[at + Span.start] > LONGEST_BYTES)) return undefined
  const [min, max] = ends.map(at => heap.bytes.toString('latin1', spans[at + Span.start], spans[at + Span.end]))
  return [min, max]
}

function isSame(view: DataView, at: number, end: number, other: number, otherEnd: number): boolean {
  if (end - at !== otherEnd - other) return false
  for (; at + 4 < end; at += 4, other += 4) if (view.getInt32(at, true) !== view.getInt32(other, true)) return false
  return at === end || tailOf(view, at, end) === tailOf(view, other, otherEnd)
}

const slots = new Int16Array(MOST_ENTRIES * 4)

/** Fills in the spans of the distinct texts, and `indexes`. Returns their number, or 0 if they are too many or too long. */
function fill(spans: Int32Array, entries: Int32Array, indexes: Uint16Array): number {
  const { view } = heap
  const most = entries.length / Span.size
  const shift = Math.clz32(most) - 1
  const mask = -1 >>> shift
  let count = 0
  slots.fill(-1, 0, mask + 1)
  for (let index = 0, entry = 0, lastStart = -1, lastEnd = -1; index < indexes.length; index++) {
    const start = spans[index * Span.size + Span.start]
    const end = spans[index * Span.size + Span.end]
    if (start !== lastStart || end !== lastEnd) {
      if (end - start > LONGEST_BYTES) return 0
      let slot = hashOf(view, (lastStart = start), (lastEnd = end)) >>> shift
      while (
        (entry = slots[slot]) >= 0 &&
        !isSame(view, start, end, entries[entry * Span.size + Span.start], entries[entry * Span.size + Span.end])
      )
        slot = (slot + 1) & mask
      if (entry < 0) {
        if (count === most || (index === UNIQUE_FROM && count === index)) return 0
        slots[slot] = entry = count++
        entries[entry * Span.size + Span.start] = start
        entries[entry * Span.size + Span.end] = end
      }
    }
    indexes[index] = entry
  }
  return count
}

/** The spans of the distinct texts, and each text's index among them, if they repeat enough for a dictionary. */
export function dictionaryOf(spans: Int32Array): { entries: Int32Array; indexes: Uint16Array } | undefined {
  const count = spans.length / Span.size
  const entries = newIntegers(Math.min(count, Math.max(count >> 2, FEW_TEXTS), MOST_ENTRIES) * Span.size)
  const { buffer, byteOffset } = newIntegers((count + 1) >> 1)
  const indexes = new Uint16Array(buffer, byteOffset, count)
  const distinct = fill(spans, entries, indexes)
  return distinct > 0 ? { entries: entries.subarray(0, distinct * Span.size), indexes } : undefined
}
