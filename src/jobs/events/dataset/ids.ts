import { hash } from 'node:crypto'
import { crc32 } from 'node:zlib'

import { eventIdOf, type EventLine, type Origin } from '../../../sources/json/event-line.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'

export const UUID_LENGTH = 36

const DIGITS = Int32Array.from({ length: 256 }, (_, code) => '0123456789abcdef'.indexOf(String.fromCharCode(code)))
const words = new Int32Array(4)
const wordBytes = Buffer.from(words.buffer)
const text = Buffer.alloc(UUID_LENGTH)

/** Names an event type's bucket. */
export function originKey({ flowType, eventType, bucket }: Origin): string {
  return JSON.stringify([flowType, eventType, bucket])
}

/** The number that four lower-case hex digits spell, or a negative one. */
function quad(bytes: Buffer, at: number): number {
  return (DIGITS[bytes[at]] << 12) | (DIGITS[bytes[at + 1]] << 8) | (DIGITS[bytes[at + 2]] << 4) | DIGITS[bytes[at + 3]]
}

/** Puts a UUID in its usual spelling into `words`, and says whether there was one. */
function packUuid(bytes: Buffer, at: number): boolean {
  const a = quad(bytes, at)
  const b = quad(bytes, at + 4)
  const c = quad(bytes, at + 9)
  const d = quad(bytes, at + 14)
  const e = quad(bytes, at + 19)
  const f = quad(bytes, at + 24)
  const g = quad(bytes, at + 28)
  const h = quad(bytes, at + 32)
  words[0] = (a << 16) | b
  words[1] = (c << 16) | d
  words[2] = (e << 16) | f
  words[3] = (g << 16) | h
  for (let dash = at + 8; dash < at + 24; dash += 5) if (bytes[dash] !== Byte.minus) return false
  return (a | b | c | d | e | f | g | h) >= 0
}

/** An id in 128 bits: a UUID as it is, and any other by its SHA-256. The next call overwrites the result. */
export function packId(id: string): Int32Array {
  if (id.length === UUID_LENGTH && text.write(id) === UUID_LENGTH && packUuid(text, 0)) return words
  // a text is quicker to get than a buffer
  wordBytes.write(hash('sha256', id), 'hex')
  return words
}

/** The digest that an id made from a record's text starts with. */
export function packDigestOf({ source, idStart }: EventLine): Int32Array {
  packUuid(source.bytes, idStart + 1)
  return words
}

export function packIdOf(event: EventLine): Int32Array {
  const { source, idStart, idEnd } = event
  return idEnd - idStart === UUID_LENGTH + 2 && packUuid(source.bytes, idStart + 1) ? words : packId(eventIdOf(event))
}

/** A summary of a bucket's ids that does not depend on their order. Equal digests mean that nothing has been added. */
export class Digest {
  private count: number = 0
  private sum: number = 0

  add({ source, idStart, idEnd }: EventLine): void {
    this.count++
    this.sum = (this.sum + crc32(new Uint8Array(source.bytes.buffer, idStart, idEnd - idStart))) >>> 0
  }

  /** A digest from format 1 is this one up to its first point. */
  toString(): string {
    return `${this.count.toString(36)}.${this.sum.toString(36)}.`
  }
}
