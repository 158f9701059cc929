import { quoted, UsageError } from '../../common/errors.js'
import type { Logger } from '../../monitor/logger.js'
import { identifier } from '../../parquet/sql.js'
import { rowsOf, type SourceColumn, type TableInfo } from './describe.js'
import type { Session } from './session.js'
import { labelOf } from './tables.js'

/** A table is split once each chunk would have this many pages, 4 MB. */
const PAGES_PER_CHUNK = 512
const CHUNKS_PER_CONNECTION = 4
/** PostgreSQL plans all of a table's partitions for each chunk, so a table with more than this gets fewer chunks. */
const MANY_PARTITIONS = 32
const DATE_SECONDS = { from: -62_135_596_800, to: 253_402_214_400 }

const asInteger = (value: number): string | undefined =>
  Math.abs(value) < 2 ** 63 ? String(BigInt(Math.floor(value))) : undefined
const asInstant = (seconds: number): string | undefined =>
  seconds > DATE_SECONDS.from && seconds < DATE_SECONDS.to ? new Date(seconds * 1000).toISOString() : undefined

/** How to write a number, or seconds, as a value of each type that can split a table. */
const BOUNDS: Record<string, ((value: number) => string | undefined) | undefined> = {
  int2: asInteger,
  int4: asInteger,
  int8: asInteger,
  numeric: String,
  float4: String,
  float8: String,
  date: asInstant,
  timestamp: asInstant,
  timestamptz: asInstant,
  time: seconds => new Date(seconds * 1000).toISOString().slice(11, 19),
}

/** Conditions that together match each value once. The first and last ranges are open, so poor bounds lose no rows. */
export function ranges(value: string, bounds: (string | undefined)[]): (string | undefined)[] {
  const cuts = [...new Set(bounds)].filter(bound => bound !== undefined)
  if (cuts.length === 0) return [undefined]
  return [
    `${value} < '${cuts[0]}'`,
    ...cuts.map((cut, index) => `${value} >= '${cut}'${cuts[index + 1] ? ` AND ${value} < '${cuts[index + 1]}'` : ''}`),
  ]
}

const steps = (count: number): number[] => Array.from({ length: count - 1 }, (_, index) => (index + 1) / count)
const sum = (numbers: number[]): number => numbers.reduce((total, each) => total + each, 0)

/** Page ranges of equal size. A range applies to every partition at once. */
function pageRanges({ pages }: TableInfo, count: number): (string | undefined)[] {
  const total = sum(pages)
  const pageAt = (share: number): string | undefined => {
    let low = 0
    for (let high = total; low < high;) {
      const middle = Math.floor((low + high) / 2)
      if (sum(pages.map(size => Math.min(size, middle))) < share * total) low = middle + 1
      else high = middle
    }
    return low > 0 ? `(${low},0)` : undefined
  }
  return ranges('ctid', steps(count).map(pageAt))
}

async function valueRanges(
  session: Session,
  table: TableInfo,
  { name, base }: SourceColumn,
  count: number,
  where?: string,
): Promise<(string | undefined)[]> {
  const column = identifier(name)
  const isTemporal = /^(date|time)/.test(base.name)
  const asNumber = (value: string): string => `(${isTemporal ? `extract(epoch FROM ${value})` : value})::text`
  const finite = /^(int|time$)/.test(base.name) ? undefined : `${column}::text !~* 'infinity|nan'`
  const extremes = async (condition?: string): Promise<number[]> => {
    const [{ low, high }] = await session.query<{ low: string; high: string }>(
      `SELECT ${asNumber(`min(${column})`)} AS low, ${asNumber(`max(${column})`)} AS high ${rowsOf(table, where, condition)}`,
    )
    return [Number(low), Number(high)]
  }
  let [low, high] = await extremes()
  if (!Number.isFinite(high - low)) [low, high] = await extremes(finite)
  const bounds =
    Number.isFinite(high - low) && high > low
      ? steps(count).map(share => BOUNDS[base.name]!(low + (high - low) * share))
      : []
  const conditions = ranges(column, bounds)
  return conditions.length > 1 ? [...conditions, `${column} IS NULL`] : conditions
}

/** The column named by `--partition-column`, checked. */
export function partitionColumnOf(table: TableInfo, column: SourceColumn, log: Logger): SourceColumn {
  if (column.base.isArray || !BOUNDS[column.base.name]) {
    throw new UsageError(
      `--partition-column needs a numeric or temporal column, but ${quoted(column.name)} is ${column.declared}. Choose another, or leave it out.`,
    )
  }
  if (!column.inIndex && table.kind !== 'v') {
    log.warn(
      `${quoted(column.name)} has no index in ${quoted(labelOf(table))}, so each chunk reads the whole table. Leave out --partition-column to split by pages.`,
    )
  }
  return column
}

/** The conditions that split a table into chunks. Undefined is the whole table. */
export async function planChunks(
  session: Session,
  table: TableInfo,
  by: SourceColumn | undefined,
  parallelism?: number,
  where?: string,
): Promise<(string | undefined)[]> {
  const { poolSize } = session.options
  const most = poolSize === 1 ? 1 : poolSize * (table.pages.length > MANY_PARTITIONS ? 1 : CHUNKS_PER_CONNECTION)
  // a compressed chunk of a hypertable reports no pages
  const worthwhile = by ? most : (table.hypertable?.chunks ?? Math.floor(sum(table.pages) / PAGES_PER_CHUNK))
  const count = parallelism ?? Math.min(worthwhile, most)
  const column = by ?? table.columns.find(({ name, base }) => name === table.hypertable?.dimension && BOUNDS[base.name])
  if (count < 2 || table.isForeign) return [undefined]
  if (column) return valueRanges(session, table, column, count, where)
  // before version 14 each page range would scan the whole table
  return table.hasSystemColumns && session.version >= 140_000 ? pageRanges(table, count) : [undefined]
}
