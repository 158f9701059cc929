// SQL over the columns that stand for an event's envelope.
import { identifier, letIn } from '../parquet/sql.js'
import { type Column, type Role, UNTYPED, withRole } from './column.js'

/** Version 1 UUIDs count ticks of 100 ns from 1582. This many had passed in 1970. */
const UNIX_TICKS = 122_192_928_000_000_000n

export const holdsEvents = (columns: Column[]): boolean =>
  columns.some(({ role, kinds }) => role || kinds !== undefined)

export function roleIn(columns: Column[], role: Role): string | undefined {
  const column = withRole(columns, role)
  return column && column.type !== UNTYPED ? identifier(column.name) : undefined
}

/** An expression over the fields of an envelope, which are `eventId`, `timeBucket`, `validTime`, `flowType` and `eventType`. */
export function overEnvelope(envelope: string, body: (field: (name: string) => string) => string): string {
  const names = ['eventId', 'timeBucket', 'validTime', 'flowType', 'eventType']
  const fields = `json_extract_string(${envelope}, [${names.map(name => `'$.${name}'`)}])`
  return letIn(
    fields,
    'fields',
    body(name => `fields[${names.indexOf(name) + 1}]`),
  )
}

/** An event's time by the rules of the manual, in Unix microseconds. */
export function microsFromEnvelope(field: (name: string) => string): string {
  const [id, bucket] = [field('eventId'), field('timeBucket')]
  const start = `CASE WHEN length(${bucket}) = 14 THEN epoch_us(try_strptime(left(${bucket}, 10), '%Y%m%d%H')) END`
  const ticks = `TRY_CAST('0x' || substr(${id}, 16, 3) || substr(${id}, 10, 4) || left(${id}, 8) AS BIGINT)`
  const micros = `CASE WHEN ${id} LIKE '________-____-1___-%' THEN (${ticks} - ${UNIX_TICKS}) // 10 END`
  return letIn(
    `[${start}, ${micros}]`,
    'times',
    'CASE WHEN times[2] - times[1] BETWEEN 0 AND 3599999999 THEN times[2] ELSE times[1] END',
  )
}

/** An event's time, if the columns tell it. */
export function eventTime(columns: Column[]): string | undefined {
  const envelope = roleIn(columns, 'envelope')
  return roleIn(columns, 'eventTime') ?? (envelope && `make_timestamptz(${overEnvelope(envelope, microsFromEnvelope)})`)
}

/** In an id that is made from a record's text, what follows the digest if a log has brought it. Then comes its place there. */
export const LOG_SUFFIX = '~log:'
