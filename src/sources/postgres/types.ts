import { ByteSink } from '../../common/byte-sink.js'
import { identifier } from '../../parquet/sql.js'
import { INTERVAL_STRUCT, parseDecimalType } from '../../parquet/types.js'
import { checkedCast } from '../../schema/chosen-types.js'
import type { Digits } from '../../schema/column.js'
import { depthOf, MAX_PRECISION, mostDigits, typeForDigits } from '../../schema/join.js'
import { hashOf } from '../../schema/redactions.js'
import { Redactor } from '../json/index.js'
import { pgLiteral } from './connection.js'
import { type Decoder, Wire } from './decoder.js'
import { type ColumnRedaction, rowsOf, type SourceColumn, type TableInfo, type TextSetting } from './describe.js'
import type { Session } from './session.js'

/** The settings under which values are printed, so that their text is the same in every command and for every role. */
const PINNED: Record<TextSetting, string> = { TimeZone: 'UTC', search_path: 'public' }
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
    time: [Wire.time, 'TIME'],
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

/** By type: the values that its Parquet type cannot hold, and the first version of PostgreSQL that has them. */
const UNREPRESENTABLE = new Map([
  ['time', { values: '{24:00}', since: 0 }],
  ['interval', { values: '{infinity,-infinity}', since: 170_000 }],
])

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
  /** Set if the type comes from `--column-type`. */
  chosen?: boolean
  /** For a numeric without a precision, the digits that its values need. */
  digits?: Digits
}

export interface TypeOptions {
  /** The chosen types, by column. */
  chosen: Map<string, string>
  portable: boolean
  /** What earlier rows of each column have needed. */
  earlier?: Map<string, { digits?: Digits; depth: number; isText?: boolean }>
}

/** What the data says about a column whose declaration leaves its type open. */
interface Measures {
  depth?: number | null
  scale?: number | null
  largest?: string | null
  needsText?: boolean | null
}

const isBareNumeric = ({ base }: SourceColumn): boolean => base.name === 'numeric' && base.modifier === -1

/** Whether a time or interval is written as text whatever its values are now. */
function staysText({ name, base }: SourceColumn, { portable, earlier }: TypeOptions): boolean {
  return UNREPRESENTABLE.has(base.name) && Boolean((portable && base.name === 'time') || earlier?.get(name)?.isText)
}

/** The condition for the rows whose value makes their column text, if there can be any. */
function needsTextTest(source: SourceColumn, options: TypeOptions, { version }: Session): string | undefined {
  const { name, base } = source
  const unrepresentable = UNREPRESENTABLE.get(base.name)
  if (!unrepresentable || version < unrepresentable.since || staysText(source, options)) return undefined
  const value = `${identifier(name)}::${base.name}`
  return base.isArray ? `${value}[] && '${unrepresentable.values}'` : `${value} = ANY ('${unrepresentable.values}')`
}

export function decoderFor(
  column: string,
  wire: Wire,
  depth: number = 0,
  precision: number = 0,
  scale: number = 0,
): Decoder {
  return { column, wire, depth, precision, scale, redact: undefined }
}

/**
 * A decoder that redacts each value. Hashing is done here and not on the server, so that the key never leaves this
 * process.
 */
function redactingDecoder(column: string, redaction: ColumnRedaction): Decoder {
  const [out, redactor] = [new ByteSink(), new Redactor(redaction)]
  const redact = (text: Uint8Array): ByteSink => {
    out.length = 0
    if (redaction.isWhole) out.text(hashOf(text, redaction.secret!))
    else redactor.redactValue(text, out)
    return out
  }
  return { ...decoderFor(column, Wire.redacted), redact }
}

/** A value as psql prints it, which for some types differs from a cast to text. */
function psqlText(value: string): string {
  // IS NULL is also true of a row whose fields are all NULL
  return `CASE WHEN num_nulls(${value}) = 0 THEN format('%s', ${value}) END`
}

/**
 * Wraps the SQL for a column's text so that it runs under `PINNED`. The settings are switched for each value and back
 * again, since views, policies and a user's condition in the same query must see the role's own.
 */
export function withPinnedSettings(session: Session, { base }: SourceColumn, text: string): string {
  const settings = base.settings.filter(name => session.unpinned[name] !== undefined)
  if (settings.length === 0) return text
  const set = (values: Session['unpinned']): string =>
    settings.map(name => `left(set_config('${name}', ${pgLiteral(values[name]!)}, true), 0)`).join(' || ')
  return `((ARRAY[${set(PINNED)}, ${text}, ${set(session.unpinned)}])[2])`
}

/** The type for a numeric(p,s), if a DECIMAL can keep it. */
function declaredDecimal(modifier: number): string | undefined {
  // the scale has eleven bits and may be negative, or larger than the precision
  const scale = ((modifier - 4) << 21) >> 21
  const precision = Math.max(((modifier - 4) >> 16) - scale, 0) + Math.max(scale, 0)
  return precision <= MAX_PRECISION ? `DECIMAL(${precision},${Math.max(scale, 0)})` : undefined
}

function measuredDigits({ scale, largest }: Measures): Digits {
  const whole = largest ?? '0'
  return {
    whole: /NaN|Infinity/.test(whole) ? MAX_PRECISION + 1 : whole === '0' ? 0 : whole.length,
    decimals: scale ?? 0,
  }
}

function planColumn(source: SourceColumn, measures: Measures, options: TypeOptions, session: Session): ColumnPlan {
  const { chosen, portable, earlier } = options
  const { name, base } = source
  const column = identifier(name)
  const value = base.name === 'money' ? `${column}::numeric${base.isArray ? '[]' : ''}` : column
  const type = chosen.get(name)
  if (source.redaction) {
    const select = withPinnedSettings(session, source, psqlText(column))
    const decoder = redactingDecoder(name, source.redaction)
    const own = type === 'JSON' && !source.redaction.isWhole ? type : 'VARCHAR'
    return {
      source,
      select,
      decoder,
      fedType: 'VARCHAR',
      type: own,
      chosen: own === type || undefined,
      convert: fed => `${fed}::${own}`,
    }
  }
  if (type === 'BLOB') {
    const stored = `convert_to(${withPinnedSettings(session, source, psqlText(value))}, getdatabaseencoding())`
    const select = base.name === 'bytea' && !base.isArray ? column : stored
    return {
      source,
      select,
      decoder: decoderFor(name, Wire.bytea),
      fedType: type,
      type,
      chosen: true,
      convert: fed => fed,
    }
  }
  if (type) {
    const isJson = type === 'JSON' && (base.isArray || !/^(text|varchar|bpchar)$/.test(base.name))
    const select = withPinnedSettings(session, source, isJson ? `to_json(${value})::text` : psqlText(value))
    return {
      source,
      select,
      decoder: decoderFor(name, Wire.text),
      fedType: 'VARCHAR',
      type,
      chosen: true,
      convert: text => checkedCast(text, type, name),
    }
  }
  const known = earlier?.get(name)
  const depth = base.isArray ? (measures.depth ?? (known?.depth || 1)) : 0
  const lists = '[]'.repeat(depth)
  const digits = isBareNumeric(source)
    ? [measuredDigits(measures), known?.digits ?? []].flat().reduce(mostDigits)
    : undefined
  const declared =
    base.name === 'money'
      ? `DECIMAL(19,${session.moneyScale})`
      : base.name === 'numeric'
        ? declaredDecimal(base.modifier)
        : undefined
  const number = (digits ? typeForDigits(digits) : declared) ?? ''
  const decimal = parseDecimalType(number)
  const isText = measures.needsText || staysText(source, options)
  const direct = decimal ? ([Wire.numeric, number] as const) : isText ? undefined : DIRECT.get(base.name)
  const [wire, element] = direct ?? TEXT
  const text = withPinnedSettings(session, source, psqlText(value))
  // an array is printed whole and read back as text, which prints each element as psql does
  const asText = !base.isArray ? text : base.delimiter === ',' ? `(${text})::text[]` : `${value}::text[]`
  const fileType = (portable && element === 'UUID' ? 'VARCHAR' : element) + lists
  return {
    source,
    select: direct ? value : asText,
    decoder: decoderFor(name, wire, depth, decimal?.precision, decimal?.scale),
    fedType: element + lists,
    type: fileType,
    convert: fed => (fileType === element + lists ? fed : `${fed}::${fileType}`),
    digits,
  }
}

/** The condition that no row meets. Planning for it asks the server nothing. */
export const NO_ROW = 'false'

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
    if (options.chosen.has(source.name)) return undefined
    const test = needsTextTest(source, options, session)
    const needsText = test && `jsonb_build_object('needsText', bool_or(${test}))`
    const scalar = needsText ?? (isBareNumeric(source) && !source.base.isArray ? sizes(column) : undefined)
    scansRows ||= scalar !== undefined
    if (!source.base.isArray) return scalar
    // PostgreSQL does not enforce the declared dimensions, so the first row's count, and all others must agree with it
    const depth = `jsonb_build_object('depth', (SELECT array_ndims(${column}) ${rowsOf(table, where, `cardinality(${column}) > 0`)} LIMIT 1))`
    if (needsText) return `${depth} || ${needsText}`
    return isBareNumeric(source)
      ? `${depth} || (SELECT ${sizes('x')} FROM (SELECT unnest(${column}) AS x ${rowsOf(table, where)}) elements)`
      : depth
  })
  const list = measures.flatMap((measure, index) => (measure ? [`${measure} AS m${index}`] : []))
  const [found] =
    list.length > 0 && where !== NO_ROW
      ? await session.query<Record<string, Measures>>(
          `SELECT ${list.join(', ')} ${scansRows ? rowsOf(table, where) : ''}`,
        )
      : [{}]
  return columns.map((source, index) =>
    planColumn(source, (found as Record<string, Measures>)[`m${index}`] ?? {}, options, session),
  )
}

/**
 * Plans to read a column as text, for comparing it with a stored column of the given type. A BLOB comes as hex. An array
 * comes as a JSON array of texts if it has that list's shape, and otherwise as it is printed.
 */
export function textPlan(
  session: Session,
  source: SourceColumn,
  type: string,
  isChosen: boolean,
): Pick<ColumnPlan, 'select' | 'decoder' | 'fedType'> {
  const { name, base, redaction } = source
  const column = identifier(name)
  const value = base.name === 'money' && !redaction ? `${column}::numeric${base.isArray ? '[]' : ''}` : column
  const pinned = (text: string): string => withPinnedSettings(session, source, text)
  const isText = !base.isArray && /^(text|varchar|bpchar)$/.test(base.name)
  let select = pinned(psqlText(value))
  if (redaction) return { select, decoder: redactingDecoder(name, redaction), fedType: 'VARCHAR' }
  if (type.endsWith('[]') && base.isArray) {
    const json = `to_json(${base.delimiter === ',' ? `(${select})` : value}::text[])::text`
    const isList = `coalesce(array_dims(${column}) ~ '^([[]1:[0-9]+]){${depthOf(type)}}$', true)`
    select = `CASE WHEN ${isList} THEN ${json} ELSE ${select} END`
  } else if (type === 'JSON' && !isText) select = pinned(`to_json(${value})::text`)
  else if (type === 'BLOB' && (base.name !== 'bytea' || base.isArray))
    select = `convert_to(${select}, getdatabaseencoding())::text`
  // for these a cast is the same as printing, and quicker
  else if (isText) select = column
  else if (!base.isArray && (/^jsonb?$/.test(base.name) || (type !== 'VARCHAR' && !isChosen))) select = `${value}::text`
  return { select, decoder: decoderFor(name, Wire.text), fedType: 'VARCHAR' }
}

/** Plans to read NULL in place of a column that a table lacks. */
export const nullPlan = (name: string): ReturnType<typeof textPlan> => ({
  select: 'NULL::text',
  decoder: decoderFor(name, Wire.text),
  fedType: 'VARCHAR',
})
