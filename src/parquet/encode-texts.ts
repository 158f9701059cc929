// Parquet's encodings for texts: PLAIN, where each follows its length, and indexes into a dictionary.
import type { ByteSink } from '../common/byte-sink.js'
import { hashOf, tailOf } from '../common/hash.js'
import { newIntegers, Span, Texts } from './values.js'

const MOST_ENTRIES = 4096
/** Up to this many distinct texts always get a dictionary. Whether it pays is decided later, for the whole chunk. */
const FEW_TEXTS = 64
/** If this many texts at the start all differ, the rest are taken to be unique too, and get no dictionary. */
const UNIQUE_FROM = 256
/** The longest text in a dictionary or in a chunk's bounds. */
const LONGEST_BYTES = 256

/** Consecutive texts of a `Texts`. */
export type TextSlice = Pick<Texts, 'source' | 'spans' | 'isPlainEncoded'>

/** Appends texts, each after its length. */
export function appendTexts(body: ByteSink, { source, spans, isPlainEncoded: isPlainEncoded }: TextSlice): void {
  if (isPlainEncoded) return body.append(source.bytes.subarray(spans[Span.start] - 4, spans.at(-1)))
  for (let at = 0; at < spans.length; at += Span.size)
    body.copySized(source, spans[at + Span.start], spans[at + Span.end])
}

function compare(bytes: Buffer, spans: Int32Array, a: number, b: number): number {
  const end = spans[a + Span.end]
  const otherEnd = spans[b + Span.end]
  let at = spans[a + Span.start]
  let other = spans[b + Span.start]
  for (; at < end && other < otherEnd; at++, other++) if (bytes[at] !== bytes[other]) return bytes[at] - bytes[other]
  return end - at - (otherEnd - other)
}

/** Where in the spans the least text is or, with a `sign` of -1, the greatest. */
function extreme({ bytes, view }: ByteSink, spans: Int32Array, sign: number): number {
  let best = 0
  // most texts are ruled out by their first three bytes
  let bestHead = 1 << 24
  for (let at = 0; at < spans.length; at += Span.size) {
    const start = spans[at + Span.start]
    if (spans[at + Span.end] - start >= 3) {
      const head = (view.getInt32(start) >>> 8) * sign
      if (head > bestHead) continue
      bestHead = head
    }
    if (compare(bytes, spans, at, best) * sign < 0) best = at
  }
  return best
}

/** The least and the greatest text as Latin-1, or undefined if either is too long for statistics. */
export function textBounds({ source, spans }: TextSlice): [string, string] | undefined {
  const ends = [1, -1].map(sign => extreme(source, spans, sign))
  if (ends.some(at => spans[at + Span.end] - spans[at + Span.start] > LONGEST_BYTES)) return undefined
  const [min, max] = ends.map(at => source.bytes.toString('latin1', spans[at + Span.start], spans[at + Span.end]))
  return [min, max]
}

function isSame(view: DataView, at: number, end: number, other: number, otherEnd: number): boolean {
  if (end - at !== otherEnd - other) return false
  for (; at + 4 < end; at += 4, other += 4) if (view.getInt32(at, true) !== view.getInt32(other, true)) return false
  return at === end || tailOf(view, at, end) === tailOf(view, other, otherEnd)
}

const slots = new Int16Array(MOST_ENTRIES * 4)

/** Adds the distinct texts to `entries`, and fills `indexes`. Returns false if they are too many or too long. */
function fill(view: DataView, spans: Int32Array, entries: Texts, indexes: Uint16Array, most: number): boolean {
  const shift = Math.clz32(most) - 1
  const mask = -1 >>> shift
  const known = entries.spans
  slots.fill(-1, 0, mask + 1)
  for (let index = 0, entry = 0, lastStart = -1, lastEnd = -1; index < indexes.length; index++) {
    const start = spans[index * Span.size + Span.start]
    const end = spans[index * Span.size + Span.end]
    if (start !== lastStart || end !== lastEnd) {
      if (end - start > LONGEST_BYTES) return false
      let slot = hashOf(view, (lastStart = start), (lastEnd = end)) >>> shift
      while (
        (entry = slots[slot]) >= 0 &&
        !isSame(view, start, end, known[entry * Span.size + Span.start], known[entry * Span.size + Span.end])
      )
        slot = (slot + 1) & mask
      if (entry < 0) {
        if (entries.count === most || (index === UNIQUE_FROM && entries.count === index)) return false
        slots[slot] = entry = entries.count
        entries.add(0, start, end)
      }
    }
    indexes[index] = entry
  }
  return true
}

/** The distinct texts, and each text's index among them, if they repeat enough for a dictionary. */
export function dictionaryOf({ source, spans }: TextSlice): { entries: Texts; indexes: Uint16Array } | undefined {
  const count = spans.length / Span.size
  const most = Math.min(count, Math.max(count >> 2, FEW_TEXTS), MOST_ENTRIES)
  const entries = new Texts(source, most)
  const { buffer, byteOffset } = newIntegers(count)
  const indexes = new Uint16Array(buffer, byteOffset, count)
  if (!fill(source.view, spans, entries, indexes, most)) return undefined
  entries.spans = entries.spans.subarray(0, entries.count * Span.size)
  return { entries, indexes }
}
