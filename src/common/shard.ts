import { createHash } from 'node:crypto'

import { quoted, UsageError } from './errors.js'

/** The I and N of `I/N`. */
export function parseShard(shard: string): [index: number, count: number] {
  const [, index, count] = (/^(\d+)\/(\d+)$/.exec(shard) ?? []).map(Number)
  if (index < count) return [index, count]
  throw new UsageError(`--shard takes I/N with I from 0 to N-1, such as 0/3, not ${quoted(shard)}.`)
}

/** The test for whether a name belongs to shard `I/N`. The hash is part of the stored layout and must not change. */
export function shardFilter(shard: string | undefined): (name: string) => boolean {
  if (shard === undefined) return () => true
  const [index, count] = parseShard(shard)
  return name => createHash('sha256').update(name).digest().readUInt32BE(0) % count === index
}
