// A file's statistics for the log. Readers drop a file by these without a word, so any that is not certain is left out.
import type { ColumnMetaData, FileMetaData } from 'hyparquet'

import { parseDecimalType } from '../../../parquet/types.js'

/** As many as other writers index by default. */
const INDEXED_COLUMNS = 32
/** A longer text may have been cut in the file's own footer, and would swell the log. */
const LONGEST_TEXT = 64
/** A double holds every decimal of this many digits. */
const EXACT_DIGITS = 15
const [FIRST_MS, LAST_MS] = [Date.parse('0001-01-01T00:00Z'), Date.parse('9999-12-31T00:00Z')]

type Bound = bigint | number | string

const order = (a: Bound, b: Bound): number =>
  typeof a === 'string'
    ? Buffer.compare(Buffer.from(a), Buffer.from(b as string))
    : Number(a > (b as typeof a)) - Number(a < (b as typeof a))

/** A bound as JSON. `isUpper` says which way to round. Floats have none, since readers disagree on where NaN sorts. */
function boundText(bound: Bound, type: string, isUpper: boolean): string | undefined {
  const decimal = parseDecimalType(type)
  if (decimal) return decimal.precision <= EXACT_DIGITS ? Number(bound).toFixed(decimal.scale) : undefined
  // some readers take the log's numbers for doubles
  if (/^(TINYINT|SMALLINT|INTEGER|BIGINT)$/.test(type))
    return Number.isSafeInteger(Number(bound)) ? String(bound) : undefined
  if (type === 'VARCHAR') return Buffer.byteLength(String(bound)) <= LONGEST_TEXT ? JSON.stringify(bound) : undefined
  if (!/^(DATE|TIMESTAMP(TZ)?)$/.test(type)) return undefined
  const micros = BigInt(bound)
  const rest = ((micros % 1000n) + 1000n) % 1000n
  const ms = Number((micros - rest) / 1000n) + Number(isUpper && rest > 0n)
  if (ms < FIRST_MS || ms > LAST_MS) return undefined
  return JSON.stringify(new Date(ms).toISOString().slice(0, { DATE: 10, TIMESTAMP: -1 }[type]))
}

function boundsOf(chunks: ColumnMetaData[], type: string): [string, string] | undefined {
  const filled = chunks
    .filter(({ statistics, num_values: count }) => statistics?.null_count !== count)
    .map(({ statistics }) => statistics)
  const isKnown = filled.every(
    each =>
      each?.min_value !== undefined &&
      each.max_value !== undefined &&
      each.is_min_value_exact !== false &&
      each.is_max_value_exact !== false,
  )
  if (!isKnown || filled.length === 0 || type === 'BLOB') return undefined
  const all = filled.flatMap(each => [each!.min_value, each!.max_value] as Bound[]).sort(order)
  const [least, most] = [boundText(all[0], type, false), boundText(all.at(-1)!, type, true)]
  return least === undefined || most === undefined ? undefined : [least, most]
}

export function statisticsOf(metadata: FileMetaData, columns: { name: string; type: string }[]): string {
  const members: Record<'minValues' | 'maxValues' | 'nullCount', string[]> = {
    minValues: [],
    maxValues: [],
    nullCount: [],
  }
  const all = metadata.row_groups.flatMap(group => group.columns.map(chunk => chunk.meta_data!))
  for (const { name, type } of columns.slice(0, INDEXED_COLUMNS)) {
    const chunks = all.filter(({ path_in_schema: path }) => path.length === 1 && path[0] === name)
    const nulls = chunks.reduce((sum, { statistics }) => sum + Number(statistics?.null_count), 0)
    if (chunks.length === 0 || Number.isNaN(nulls)) continue
    const key = JSON.stringify(name)
    members.nullCount.push(`${key}:${nulls}`)
    const [least, most] = boundsOf(chunks, type) ?? []
    if (least === undefined) continue
    members.minValues.push(`${key}:${least}`)
    members.maxValues.push(`${key}:${most}`)
  }
  const parts = Object.entries(members).map(([name, list]) => `"${name}":{${list.join(',')}}`)
  return `{"numRecords":${metadata.num_rows},${parts.join(',')}}`
}

/** Other engines may leave out any part. */
interface Statistics {
  numRecords?: number
  minValues?: Record<string, unknown>
  maxValues?: Record<string, unknown>
  nullCount?: Record<string, unknown>
}

export const parseStatistics = (text: string | null | undefined): Statistics => JSON.parse(text ?? '{}') as Statistics

/**
 * The property that names the columns whose bounds a reader may use. `deltalake` takes an absent bound of such a column
 * for NULL, and drops the file from every filtered read. So it names only those that have bounds in every file.
 */
export const BOUNDED_PROPERTY = 'delta.dataSkippingStatsColumns'

export const boundedNames = (property: string = ''): string[] => property.replaceAll('`', '').split(',').filter(Boolean)

/** The names that each file has bounds for, or null for one without rows. */
const namesByFile = new WeakMap<object, Set<string> | null>()

/** The property's value for some files. `before` is its value for further ones, if there are any. */
export function boundedColumns(files: { stats?: string | null }[], before?: string): string {
  const bounds = files.flatMap(file => {
    if (!namesByFile.has(file)) {
      const { numRecords, minValues = {} } = parseStatistics(file.stats)
      namesByFile.set(file, numRecords === 0 ? null : new Set(Object.keys(minValues)))
    }
    return namesByFile.get(file) ?? []
  })
  // readers disagree on how other names are quoted
  const names = before?.split(',') ?? [...(bounds[0] ?? [])].flatMap(name => (/^\w+$/.test(name) ? `\`${name}\`` : []))
  return names.filter(name => bounds.every(each => each.has(name.replaceAll('`', '')))).join()
}

/** The statistics of a file whose least or greatest value may be in a row that is marked as deleted. */
export const withLooseBounds = (stats: string): string =>
  stats.replace(/(,"tightBounds":false)?}$/, ',"tightBounds":false}')
