// Finds what has changed in a table by ranges of its pages, which needs neither a key nor a time.
import { ranges } from '../chunks.js'
import { rowsOf, type TableInfo, withFilters } from '../describe.js'
import type { Session } from '../session.js'
import { FEWEST_PAGES, type Partition } from './partitions.js'
import { WindowQueries } from './window-queries.js'

/** A hash of a row's place and of its `xmin`, which has no cast to a number but through its text or its age. */
const XMIN_HASH = `hashtidextended(ctid, (age(xmin)::int8 - (SELECT age('3'::xid))) & 4294967295)`
/** `age` tells transactions apart only while they are less than 2^31 from each other. */
const LONGEST_AGE = 2n ** 30n

/** For each range of a partition, the chunks that together have each of its rows once. */
export function rangesOf({ table, pages }: Partition, chunksEach: number = 1): TableInfo[][] {
  if (pages === 0) return [[table]]
  const [size, step] = [
    Math.max(table.pages[0], 1),
    Math.max(Math.ceil(pages / chunksEach), Math.min(pages, FEWEST_PAGES)),
  ]
  const starts = Array.from({ length: Math.ceil(size / pages) }, (_, range) =>
    Array.from({ length: Math.ceil(pages / step) }, (_, chunk) => range * pages + chunk * step).filter(
      page => page < size,
    ),
  )
  const conditions = ranges(
    'ctid',
    starts.flat().map(page => (page > 0 ? `(${page},0)` : undefined)),
  )
  return starts.map(({ length }) => conditions.splice(0, length).map(each => withFilters(table, each)))
}

/** Whether each change of a row's values gives it a new `xmin`. */
export const hasReliableXmin = (table: TableInfo): boolean =>
  table.hasSystemColumns && !table.columns.some(({ base }) => base.isUnstable)

/** The oldest transaction that was open when a session took its snapshot. */
export const horizonOf = ({ mark }: Session): string => mark.transactions.split(':')[0]

/** The oldest transaction that a session sees and an earlier snapshot may not. One that is still open has no rows to show. */
function oldestUnseen({ mark }: Session, earlier: string): string {
  const [oldest, next, list = ''] = earlier.split(':')
  const [open, stillOpen] = [list.split(','), mark.transactions.split(/[:,]/).slice(2)]
  // a standby does not list the open ones
  return open[0] === oldest ? (open.find(id => !stillOpen.includes(id)) ?? next) : oldest
}

/** The condition for the rows that an earlier snapshot may not have seen, unless that is too long ago. */
export function writtenSince(session: Session, earlier: string): string | undefined {
  const horizon = oldestUnseen(session, earlier)
  const age = BigInt(session.mark.transactions.split(':')[1]) - BigInt(horizon)
  if (age < 0n || age > LONGEST_AGE) return undefined
  return `age(xmin) BETWEEN 0 AND age('${BigInt(horizon) % 2n ** 32n}'::xid)`
}

/**
 * For each range of some partitions, what changes when a row comes, goes or is written. Each version of a row names the
 * transaction that wrote it, and never changes in its place. Where rows have no such mark, their values are hashed.
 */
export async function fingerprints(session: Session, partitions: Partition[], origin: string): Promise<string[][]> {
  if (partitions.length === 0) return []
  const [{ table }] = partitions
  const hash = hasReliableXmin(table)
    ? XMIN_HASH
    : new WindowQueries(session, table, { partitionBy: 'none' }, origin).stampHash
  const found = partitions.map((): string[] => [])
  const all = partitions.flatMap((partition, index) =>
    rangesOf(partition).map(([range], place) => ({ index, place, range })),
  )
  await session.each(all, async ({ index, place, range }, connection) => {
    const [{ count, sum }] = await connection.query<{ count: string; sum: string }>(
      `SELECT count(*), coalesce(sum(${hash}), 0)::text AS sum ${rowsOf(range)}`,
    )
    found[index][place] = `${count} ${BigInt.asUintN(64, BigInt(sum)).toString(36)}`
  })
  return found
}

export const rowsIn = (fingerprint: string): number => Number.parseInt(fingerprint, 10)
