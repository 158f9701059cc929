// Finds what has changed in a table by ranges of its pages, which needs neither a key nor a time.
import { ranges } from '../chunks.js'
import { rowsOf, type TableInfo } from '../describe.js'
import type { Session } from '../session.js'
import { WindowQueries } from './window-queries.js'

/** A range has 32 MB of the table's pages, unless that would make too many ranges. */
const RANGE_PAGES = 4096
const MOST_RANGES = 1024
/** A hash of a row's place and of its `xmin`, which has no cast to a number but through its text or its age. */
const WRITER_HASH = `hashtidextended(ctid, (age(xmin)::int8 - (SELECT age('3'::xid))) & 4294967295)`

const largest = ({ pages }: TableInfo): number => pages.reduce((most, each) => Math.max(most, each), 1)

/** How many pages of each partition a range has. It is 0 where a range would cost a scan of the whole table. */
export function pagesPerRange({ version }: Session, table: TableInfo): number {
  if (!table.hasSystemColumns || version < 140_000) return 0
  const total = table.pages.reduce((sum, each) => sum + each, 1)
  const share = table.pages.length > 1 ? largest(table) / total : 1
  return Math.ceil(Math.max(RANGE_PAGES, total / MOST_RANGES) * share)
}

/** For each range, the conditions of its chunks. Together they take every row once. */
export function rangeChunks(table: TableInfo, pages: number, chunksEach: number): (string | undefined)[][] {
  if (pages === 0) return [[undefined]]
  const step = Math.ceil(pages / chunksEach)
  const starts = Array.from({ length: Math.ceil(largest(table) / pages) }, (_, range) =>
    Array.from({ length: Math.ceil(pages / step) }, (_, chunk) => range * pages + chunk * step).filter(
      page => page < largest(table),
    ),
  )
  const conditions = ranges(
    'ctid',
    starts.flat().map(page => (page > 0 ? `(${page},0)` : undefined)),
  )
  return starts.map(({ length }) => conditions.splice(0, length))
}

/**
 * What changes for each range when a row comes, goes or is written. Each version of a row names the transaction that
 * wrote it, and never changes in its place. Where rows have no such mark, their values are hashed.
 */
export async function fingerprints(
  session: Session,
  table: TableInfo,
  pages: number,
  origin: string,
): Promise<string[]> {
  const isMarked = table.hasSystemColumns && !table.columns.some(({ base }) => base.isUnstable)
  const hash = isMarked ? WRITER_HASH : new WindowQueries(session, table, { partitionBy: 'none' }, origin).stampHash
  const found: string[] = []
  await session.each([...rangeChunks(table, pages, 1).entries()], async ([index, [range]], connection) => {
    const [{ count, sum }] = await connection.query<{ count: string; sum: string }>(
      `SELECT count(*), coalesce(sum(${hash}), 0)::text AS sum ${rowsOf(table, range)}`,
    )
    found[index] = `${count} ${BigInt.asUintN(64, BigInt(sum)).toString(36)}`
  })
  return found
}

export const isEmpty = (fingerprint: string): boolean => fingerprint.startsWith('0 ')
