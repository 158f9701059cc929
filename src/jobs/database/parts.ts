import type { Fed, Feed } from '../../parquet/feed.js'
import type { StagedRows } from '../../run/runtime.js'
import { ROW_GROUP_BYTES } from '../../parquet/sizes.js'
import type { Transaction } from '../../table/transaction.js'

/** A file's size is known only for the row groups already written, so it must hold several. */
const GROUPS_PER_FILE = 4

export interface Parts {
  /** The query for the file's rows, given the FROM clause of the feed's. */
  select(from: string): string
  fileBytes: number
  nameOf(index: number): string
}

export function groupBytesFor(fileBytes: number): number {
  return Math.ceil(Math.min(ROW_GROUP_BYTES, fileBytes / GROUPS_PER_FILE))
}

/** Streams a feed into parts of about the threshold's size. A feed without rows gives one part without rows. */
export async function writeParts(
  transaction: Transaction,
  feed: Feed,
  { select, fileBytes, nameOf }: Parts,
): Promise<StagedRows[]> {
  const { runtime } = transaction.table
  const engine = await runtime.engine()
  const groupBytes = groupBytesFor(fileBytes)
  const footer = transaction.footer()
  const write = async (path: string, written: () => number): Promise<number> => {
    let checkedAt = 0
    const isFull = ({ bytes: fedBytes }: Fed): boolean => {
      if (fedBytes - checkedAt < groupBytes / 4) return false
      checkedAt = fedBytes
      return written() >= fileBytes - groupBytes / 2
    }
    const copy = (from: string): Promise<number> =>
      runtime.copy({ select: select(from), footer, groupBytes, count: feed.remainingRows }, path)
    return feed.read(engine, copy, isFull)
  }
  const parts: StagedRows[] = []
  while ((await feed.hasRows()) || parts.length === 0)
    parts.push(await transaction.add(nameOf(parts.length), { write, stream: feed.hasEnded ? 'short' : 'long' }))
  return parts
}
