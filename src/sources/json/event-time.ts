import { HOUR_MS } from '../../common/units.js'
import { pair } from './scan/iso-time.js'
import { Byte, hexValue } from './scan/json-syntax.js'

/** Version 1 UUIDs count ticks of 100 ns from 1582. This many had passed in 1970. */
const UNIX_TICKS = 0x01b21dd213814000n
const UNIX_TICKS_HIGH = Number(UNIX_TICKS >> 32n)
const UNIX_TICKS_LOW = Number(BigInt.asUintN(32, UNIX_TICKS))

/** Earlier than any bucket. V8 would box a result that may be NaN. */
const NO_TIME = -1e20

/** A cache of one entry, which nearly always hits because events come bucket by bucket. */
const lastBucket = { text: '', ms: NaN }

/** The start of a bucket's hour, or NaN if it is not written `yyyyMMddHH0000`. */
export function bucketStartMs(bucket: string): number {
  if (bucket !== lastBucket.text) {
    lastBucket.text = bucket
    lastBucket.ms = /^\d{14}$/.test(bucket)
      ? Date.parse(bucket.replace(/(....)(..)(..)(..).*/, '$1-$2-$3T$4:00:00Z'))
      : NaN
  }
  return lastBucket.ms
}

export function bucketAt(ms: number): string {
  return `${new Date(ms).toISOString().replace(/\D/g, '').slice(0, 10)}0000`
}

/** The Unix microseconds in the version 1 UUID whose opening quote is at a position, or `NO_TIME`. */
function microsInId(view: DataView, at: number): number {
  // no byte is read unless those before it are as they must be, since a shorter id may end the text
  const c = view.getUint8(at) === Byte.quote ? hexValue(view, at + 1) : -1
  const d = c < 0 ? -1 : hexValue(view, at + 5)
  if (d < 0 || view.getUint8(at + 9) !== Byte.minus || view.getUint8(at + 14) !== Byte.minus) return NO_TIME
  const a = hexValue(view, at + 15)
  const b = hexValue(view, at + 10)
  if (b < 0 || a >> 12 !== 1 || view.getUint8(at + 19) !== Byte.minus) return NO_TIME
  const high = (((a & 0xfff) << 16) | b) - UNIX_TICKS_HIGH
  const low = c * 0x10000 + d - UNIX_TICKS_LOW
  // The ticks are too many for a double, so each half is divided by ten on its own. 2^32 is 429,496,729 tens and 6.
  return high * 429_496_729 + Math.floor((high * 6 + low) / 10)
}

/** An event's time in Unix microseconds: the time in its id or, where that lies outside its bucket, the bucket's start. */
export function eventMicros(view: DataView, idStart: number, bucketMs: number): number {
  const micros = microsInId(view, idStart)
  return micros >= bucketMs * 1000 && micros < (bucketMs + HOUR_MS) * 1000 ? micros : bucketMs * 1000
}

/** The Unix microseconds in a time like "2025-06-01T12:34:56.123456Z", from its opening quote and the start of its hour. */
export function recordMicros(view: DataView, at: number, bucketMs: number): number {
  const seconds = pair(view, at + 15) * 60 + pair(view, at + 18)
  return bucketMs * 1000 + seconds * 1e6 + pair(view, at + 21) * 1e4 + pair(view, at + 23) * 100 + pair(view, at + 25)
}

/** The id that sorts before every event of a millisecond. */
export function lowestIdAt(ms: number): string {
  const ticks = (BigInt(ms) * 10_000n + UNIX_TICKS).toString(16).padStart(15, '0')
  return `${ticks.slice(7)}-${ticks.slice(3, 7)}-1${ticks.slice(0, 3)}-8080-808080808080`
}
