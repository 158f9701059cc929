// The parts of a table that store rows, and how each is cut into ranges of its pages.
import { identifier } from '../../../parquet/sql.js'
import { type TableInfo, withFilters } from '../describe.js'
import type { Session } from '../session.js'

/** A range has from 1 MB to 32 MB of the table's pages, unless that would make too many ranges. */
export const [FEWEST_PAGES, MOST_PAGES] = [128, 4096]
const MOST_RANGES = 1024
/** An updated row may leave one range and enter another. With this many, both are less than a 32nd of the table. */
const SMALL_RANGES = 80

/** A table that stores rows. An unpartitioned one is its own only partition, and so is any without system columns. */
export interface Partition {
  id: string
  /** Changes when it is truncated or rewritten, or when it or a level above is detached and attached. None of those writes a row. */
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
  parent: number | null
  toastPages: number
  /** Whether a query on it gives the rows that one on its parent would. */
  isReadable: boolean
  /** The condition that lets the server pass over the other partitions. */
  bounds: string | null
}

/** With `wantsSmallRanges` a changed row costs less, and a cycle takes more queries. */
export async function partitionsOf(
  session: Session,
  table: TableInfo,
  wantsSmallRanges: boolean,
): Promise<Partition[]> {
  const members = await session.query<Member>(
    `SELECT *, CASE WHEN NOT "isReadable" THEN pg_get_partition_constraintdef(oid) END AS bounds FROM (
      SELECT c.oid, c.oid::regclass::text AS name, relkind AS kind, concat_ws(' ', relfilenode, array_agg(i.xmin::text ORDER BY inhparent)) AS storage,
        min(inhparent::int8)::float8 AS parent,
        coalesce(pg_relation_size(reltoastrelid), 0)::float8 / current_setting('block_size')::int AS "toastPages",
        has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
          AND NOT relrowsecurity AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = $2)
          AND NOT coalesce(bool_or((to_jsonb(i) ->> 'inhdetachpending')::bool), false) AS "isReadable"
      FROM pg_class c LEFT JOIN pg_inherits i ON inhrelid = c.oid WHERE c.oid = ANY ($1)
      GROUP BY c.oid, relkind, relfilenode, reltoastrelid, relnamespace, relrowsecurity) members ORDER BY oid`,
    [table.members, table.oid],
  )
  if (!table.hasSystemColumns)
    return [{ id: '0', storage: String(members.map(({ oid, storage }) => `${oid} ${storage}`)), table, pages: 0 }]
  const sizes = new Map(table.members.map((oid, index) => [oid, table.pages[index]]))
  const total = members.reduce((sum, { oid, toastPages }) => sum + sizes.get(oid)! + toastPages, 0)
  const wanted = wantsSmallRanges ? Math.min(Math.max(total / SMALL_RANGES, FEWEST_PAGES), MOST_PAGES) : MOST_PAGES
  const levels = new Map(members.filter(({ kind }) => kind === 'p').map(member => [member.oid, member]))
  const attachments = (oid: number | null): string[] => {
    const level = levels.get(oid ?? table.oid)
    return level && level.oid !== table.oid ? [level.storage, ...attachments(level.parent)] : []
  }
  return members
    .filter(({ kind }) => kind !== 'p')
    .map(({ oid, name, storage, parent, toastPages, isReadable, bounds }) => {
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
        storage: [storage, ...attachments(parent)].join(' '),
        table: members.length > 1 ? alone : table,
        pages: session.version < 140_000 ? 0 : pages,
      }
    })
}
