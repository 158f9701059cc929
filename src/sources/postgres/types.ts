import { checkedCast } from '../../schema/chosen-types.js'
import { INTERVAL_STRUCT } from '../../parquet/feed.js'
import { identifier } from '../../parquet/sql.js'
import { type Decoder, Wire } from './decoder.js'
import { rowsOf, type SourceColumn, type TableInfo } from './describe.js'
import type { Session } from './session.js'

const MAX_PRECISION = 38
const TEXT: [Wire, string] = [Wire.text, 'VARCHAR']

/** The types whose binary form is read as it is. Any other is printed by the server. */
const DIRECT = new Map<string, [Wire, string]>(
  Object.entries({
    bool: [Wire.bool, 'BOOLEAN'],
    int2: [Wire.int2, 'SMALLINT'],
    int4: [Wire.word, 'INTEGER'],
    int8: [Wire.long, 'BIGINT'],
    float4: [Wire.word, 'FLOAT'],
    float8: [Wire.long, 'DOUBLE'],
    bytea: [Wire.bytea, 'BLOB'],
    uuid: [Wire.uuid, 'UUID'],
    date: [Wire.date, 'DATE'],
    time: [Wire.long, 'TIME'],
    interval: [Wire.interval, INTERVAL_STRUCT],
    timestamp: [Wire.timestamp, 'TIMESTAMP'],
    timestamptz: [Wire.timestamp, 'TIMESTAMPTZ'],
    text: TEXT,
    varchar: TEXT,
    bpchar: TEXT,
    name: TEXT,
    json: TEXT,
    enum: TEXT,
    jsonb: [Wire.jsonb, 'VARCHAR'],
  }),
)

/** How one column gets from the server into a file. */
export interface ColumnPlan {
  source: SourceColumn
  /** What the server is asked for, how that is decoded, and the DuckDB type it then has. */
  select: string
  decoder: Decoder
  fedType: string
  /** The type in the file, and the SQL that makes it from the decoded value. */
  type: string
  convert(value: string): string
  /** What the values of a numeric without a precision need. */
  digits?: Digits
}

export interface Digits {
  whole: number
  decimals: number
}

export interface TypeOptions {
  asked: Map<string, string>
  portable: boolean
}

/** What the data says about a column whose declaration leaves its type open. */
interface Measures {
  depth?: number | null
  scale?: number | null
  largest?: string | null
}

const isBareNumeric = ({ base }: SourceColumn): boolean => base.name === 'numeric' && base.modifier === -1

export function decoderFor(
  column: string,
  wire: Wire,
  depth: number = 0,
  precision: number = 0,
  scale: number = 0,
): Decoder {
  return { column, wire, depth, precision, scale }
}

/** A value as psql prints it, which for some types differs from a cast to text. */
function printed(value: string): string {
  // IS NULL is also true of a row whose fields are all NULL
  return `CASE WHEN num_nulls(${value}) = 0 THEN format('%s', ${value}) END`
}

/** The precision and scale for a numeric without a precision, if a DECIMAL can keep its digits. */
export function sizedDecimal({ whole, decimals }: Digits): [number, number] | undefined {
  if (whole <= 14 && decimals <= 4) return [18, 4]
  return whole + decimals <= MAX_PRECISION ? [MAX_PRECISION, decimals] : undefined
}

/** The precision and scale for a numeric(p,s), if a DECIMAL can keep it. */
function declaredDecimal(modifier: number): [number, number] | undefined {
  // the scale has eleven bits and may be negative, or larger than the precision
  const scale = ((modifier - 4) << 21) >> 21
  const precision = Math.max(((modifier - 4) >> 16) - scale, 0) + Math.max(scale, 0)
  return precision <= MAX_PRECISION ? [precision, Math.max(scale, 0)] : undefined
}

function measuredDigits({ scale, largest }: Measures): Digits {
  const whole = largest ?? '0'
  return {
    whole: /NaN|Infinity/.test(whole) ? MAX_PRECISION + 1 : whole === '0' ? 0 : whole.length,
    decimals: scale ?? 0,
  }
}

function planColumn(
  source: SourceColumn,
  measures: Measures,
  { asked, portable }: TypeOptions,
  moneyScale: number,
): ColumnPlan {
  const { name, base } = source
  const column = identifier(name)
  const value = base.name === 'money' ? `${column}::numeric${base.isArray ? '[]' : ''}` : column
  const type = asked.get(name)
  if (type) {
    const isJson = type === 'JSON' && (base.isArray || !/^(text|varchar|bpchar)$/.test(base.name))
    const select = isJson ? `to_json(${value})::text` : printed(value)
    return {
      source,
      select,
      decoder: decoderFor(name, Wire.text),
      fedType: 'VARCHAR',
      type,
      convert: text => checkedCast(text, type, name),
    }
  }
  const depth = base.isArray ? (measures.depth ?? 1) : 0
  const lists = '[]'.repeat(depth)
  const digits = isBareNumeric(source) ? measuredDigits(measures) : undefined
  const declared =
    base.name === 'money' ? [19, moneyScale] : base.name === 'numeric' ? declaredDecimal(base.modifier) : undefined
  const decimal = digits ? sizedDecimal(digits) : declared
  const direct = decimal ? ([Wire.numeric, `DECIMAL(${decimal.join(',')})`] as const) : DIRECT.get(base.name)
  const [wire, element] = direct ?? TEXT
  // an array is printed whole and read back as text, which prints each element as psql does
  const asText = !base.isArray
    ? printed(value)
    : base.delimiter === ','
      ? `(${printed(value)})::text[]`
      : `${value}::text[]`
  const fileType = (portable && (element === 'UUID' || element === 'TIME') ? 'VARCHAR' : element) + lists
  return {
    source,
    select: direct ? value : asText,
    decoder: decoderFor(name, wire, depth, ...(decimal ?? [])),
    fedType: element + lists,
    type: fileType,
    convert: fed => `${fed}::${fileType}`,
    digits,
  }
}

/** Plans the columns for the rows that meet a condition. Open types are sized by one query in the session's snapshot. */
export async function planColumns(
  session: Session,
  table: TableInfo,
  columns: SourceColumn[],
  where: string | undefined,
  options: TypeOptions,
): Promise<ColumnPlan[]> {
  const scaleOf = session.version >= 130_000 ? 'min_scale' : 'scale'
  const sizes = (value: string): string =>
    `json_build_object('scale', max(${scaleOf}(${value})), 'largest', trunc(max(abs(${value})))::text)::jsonb`
  let scansRows = false
  const measures = columns.map(source => {
    const column = identifier(source.name)
    if (options.asked.has(source.name) || (!source.base.isArray && !isBareNumeric(source))) return undefined
    scansRows ||= !source.base.isArray
    if (!source.base.isArray) return sizes(column)
    // the declared number of dimensions means nothing, and all rows must agree with the first
    const depth = `jsonb_build_object('depth', (SELECT array_ndims(${column}) ${rowsOf(table, where, `cardinality(${column}) > 0`)} LIMIT 1))`
    return isBareNumeric(source)
      ? `${depth} || (SELECT ${sizes('x')} FROM (SELECT unnest(${column}) AS x ${rowsOf(table, where)}) elements)`
      : depth
  })
  const list = measures.flatMap((measure, index) => (measure ? [`${measure} AS m${index}`] : []))
  const [found] =
    list.length > 0
      ? await session.query<Record<string, Measures>>(
          `SELECT ${list.join(', ')} ${scansRows ? rowsOf(table, where) : ''}`,
        )
      : [{}]
  return columns.map((source, index) =>
    planColumn(source, (found as Record<string, Measures>)[`m${index}`] ?? {}, options, session.moneyScale),
  )
}
