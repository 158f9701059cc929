// Hashes and compares short runs of bytes in hot loops, where calling a library would take longer than the work. These
// hashes are never stored, so the function may change.

/** 2^32 divided by the golden ratio. Multiplying by it spreads a change over the high bits. */
const SPREAD = 0x9e3779b1 | 0

/** Mixes a 32-bit word into a hash. For one hash, different words always give different results. */
export const mixed = (hash: number, word: number): number => Math.imul(hash ^ (hash >>> 15) ^ word, SPREAD)

/** The last one to four bytes of a run as a word, without the bytes that lie past `end`. */
const tailOf = (view: DataView, at: number, end: number): number => view.getInt32(at, true) << ((at - end) << 3)

export const hashOf = (view: DataView, at: number, end: number, earlier: number = 0): number => {
  let hash = mixed(earlier, end - at)
  if (at === end) return hash
  for (const last = (end - 4) | 0; at < last; at = (at + 4) | 0) hash = mixed(hash, view.getInt32(at, true))
  return mixed(hash, tailOf(view, at, end))
}

/** The same for a long run. Its four strands do not wait for each other. */
export function hashOfLong(view: DataView, at: number, end: number): number {
  let [a, b, c, d] = [1, 2, 3, 4]
  for (; at + 16 < end; at += 16) {
    a = mixed(a, view.getInt32(at, true))
    b = mixed(b, view.getInt32(at + 4, true))
    c = mixed(c, view.getInt32(at + 8, true))
    d = mixed(d, view.getInt32(at + 12, true))
  }
  return hashOf(view, at, end, mixed(mixed(mixed(mixed(0, a), b), c), d))
}

/**
 * Whether `length` bytes of valid UTF-8 from `start` also stand at a position. Eight bytes at a time are compared as
 * doubles. That is exact, because UTF-8 never forms a NaN or a negative zero.
 */
export const hasSameBytes = (view: DataView, start: number, length: number, at: number): boolean => {
  const shift = (at - start) | 0
  const last = (start + length - 8) | 0
  if (length < 8) {
    const differences = view.getInt32(start, true) ^ view.getInt32(at, true)
    if (length < 4) return (differences & ~(-1 << (length << 3))) === 0
    return (differences | (view.getInt32((last + 4) | 0, true) ^ view.getInt32((last + shift + 4) | 0, true))) === 0
  }
  for (; start < last; start = (start + 8) | 0)
    if (view.getFloat64(start, true) !== view.getFloat64((start + shift) | 0, true)) return false
  return view.getFloat64(last, true) === view.getFloat64((last + shift) | 0, true)
}
