// Finds what has changed in a table by ranges of its pages, which needs neither a key nor a time.
import { identifier } from '../../../parquet/sql.js'
import { ranges } from '../chunks.js'
import { rowsOf, type TableInfo } from '../describe.js'
import type { Session } from '../session.js'
import { WindowQueries } from './window-queries.js'

/** A range has from 1 MB to 32 MB of the table's pages, unless that would make too many ranges. */
const [FEWEST_PAGES, MOST_PAGES] = [128, 4096]
const MOST_RANGES = 1024
/** An updated row may leave one range and enter another. With this many, both are less than a 32nd of the table. */
const SMALL_RANGES = 80
/** A hash of a row's place and of its `xmin`, which has no cast to a number but through its text or its age. */
const WRITER_HASH = `hashtidextended(ctid, (age(xmin)::int8 - (SELECT age('3'::xid))) & 4294967295)`
/** `age` tells transactions apart only while they are less than 2^31 from each other. */
const LONGEST_AGE = 2n ** 30n

/** A table that stores rows. An unpartitioned one is its own only partition, and so is any without system columns. */
export interface Partition {
  id: string
  /** Changes when it is truncated, rewritten, or detached and attached again. None of those writes a row. */
  storage: string
  /** Has just its rows. */
  table: TableInfo
  /** The pages in each of its ranges. The last has all further ones. It is 0 where there is one range for good. */
  pages: number
}

interface Member {
  oid: number
  /** As SQL. */
  name: string
  kind: string
  storage: string
  toastPages: number
  /** Whether a query on it gives the rows that one on its parent would. */
  isReadable: boolean
  /** The condition that lets the server pass over the other partitions. */
  bounds: string | null
}

export const withFilters = (table: TableInfo, ...more: (string | undefined)[]): TableInfo => ({
  ...table,
  filters: [...table.filters, ...more.filter(each => each !== undefined)],
})

/** With `hasSmallRanges` a changed row costs less, and a cycle takes more queries. */
export async function partitionsOf(session: Session, table: TableInfo, hasSmallRanges: boolean): Promise<Partition[]> {
  const members = await session.query<Member>(
    `SELECT *, CASE WHEN NOT "isReadable" THEN pg_get_partition_constraintdef(oid) END AS bounds FROM (
      SELECT c.oid, c.oid::regclass::text AS name, relkind AS kind, concat_ws(' ', relfilenode, array_agg(i.xmin::text ORDER BY inhparent)) AS storage,
        coalesce(pg_relation_size(reltoastrelid), 0)::float8 / current_setting('block_size')::int AS "toastPages",
        has_table_privilege(c.oid, 'SELECT') AND NOT relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = $2)
          AND NOT coalesce(bool_or((to_jsonb(i) ->> 'inhdetachpending')::bool), false) AS "isReadable"
      FROM pg_class c LEFT JOIN pg_inherits i ON inhrelid = c.oid WHERE c.oid = ANY ($1) GROUP BY c.oid) members ORDER BY oid`,
    [table.members, table.oid],
  )
  if (!table.hasSystemColumns)
    return [{ id: '0', storage: String(members.map(({ oid, storage }) => `${oid} ${storage}`)), table, pages: 0 }]
  const sizes = new Map(table.members.map((oid, index) => [oid, table.pages[index]]))
  const total = members.reduce((sum, { oid, toastPages }) => sum + sizes.get(oid)! + toastPages, 0)
  const wanted = hasSmallRanges ? Math.min(Math.max(total / SMALL_RANGES, FEWEST_PAGES), MOST_PAGES) : MOST_PAGES
  return members
    .filter(({ kind }) => kind !== 'p')
    .map(({ oid, name, storage, toastPages, isReadable, bounds }) => {
      const own = { ...table, pages: [sizes.get(oid)!] }
      const alone = isReadable
        ? { ...own, from: `ONLY ${name} AS ${identifier(table.name)}`, filters: [] }
        : withFilters(own, `${identifier(table.name)}.tableoid = ${oid}`, bounds ?? undefined)
      // long values lie outside the table's own pages
      const share = (own.pages[0] + 1) / (own.pages[0] + 1 + toastPages)
      const pages = Math.ceil(Math.max(wanted, total / MOST_RANGES) * share)
      // before version 14 a range costs a scan of the whole table
      return {
        id: String(oid),
        storage,
        table: members.length > 1 ? alone : table,
        pages: session.version < 140_000 ? 0 : pages,
      }
    })
}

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
export const hasWriters = (table: TableInfo): boolean =>
  table.hasSystemColumns && !table.columns.some(({ base }) => base.isUnstable)

/** The oldest transaction that was open when a session took its snapshot. */
export const horizonOf = ({ mark }: Session): string => mark.transactions.split(':')[0]

/** The condition for the rows that an earlier snapshot may not have seen, unless its horizon is too long ago. */
export function writtenSince(session: Session, horizon: string): string | undefined {
  const age = BigInt(horizonOf(session)) - BigInt(horizon)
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
  const hash = hasWriters(table)
    ? WRITER_HASH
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
