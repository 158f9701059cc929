// For short runs of bytes in hot loops, where a call to a library's hash takes longer than the hashing. No such hash is stored.

/** 2^32 over the golden ratio, which spreads a change over the high bits. */
const SPREAD = 0x9e3779b1 | 0

/** Takes a word into a hash. Different words always give different results. */
export const mixed = (hash: number, word: number): number => Math.imul(hash ^ (hash >>> 15) ^ word, SPREAD)

/** The last one to four bytes of a run, with zeros for those that follow it. */
export const tailOf = (view: DataView, at: number, end: number): number => view.getInt32(at, true) << ((at - end) << 3)

export function hashOf(view: DataView, at: number, end: number, earlier: number = 0): number {
  let hash = mixed(earlier, end - at)
  if (at === end) return hash
  for (; at + 4 < end; at += 4) hash = mixed(hash, view.getInt32(at, true))
  return mixed(hash, tailOf(view, at, end))
}
