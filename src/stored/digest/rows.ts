// The output's side of a comparison of events: what a reader gets from the files.
import { literal } from '../../parquet/sql.js'
import type { Runtime } from '../../run/runtime.js'
import { type Column, ROLE_NAMES } from '../../schema/column.js'
import { eventTime, microsFromEnvelope, overEnvelope, roleIn } from '../../schema/event-columns.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { type OpenFile, rowsOfFiles, withCopies } from '../../table/files.js'
import { hasDigestIds, settingsOf } from '../events.js'
import { JsonRows } from '../json-rows.js'
import { readLines, slicesOf } from '../lines.js'
import type { Lenience } from './json.js'
import { type RecordDigestOptions, RecordDigests } from './records.js'

/** All that it takes to read a file's rows as events. */
export type Described = Pick<OpenFile, 'columns' | 'footer'>

/** Stands for a row outside the time range. */
const PASSED_OVER = '#'

/** How the records of some files are compared. */
export function digestOptionsFor(files: Described[]): RecordDigestOptions {
  const hasEnvelope = files.some(({ columns }) => roleIn(columns, 'envelope'))
  const isOld = files.some(({ footer }) => footer?.hasOldRows)
  return {
    content: hasEnvelope ? 'event' : 'bare',
    ignoresIds: files.length > 0 && hasDigestIds(settingsOf(files[0])),
    offsets: isOld,
    nulls: isOld && !hasEnvelope,
  }
}

/** The columns made from the envelope, as further members of it wherever they disagree with it. */
function strayValues(file: Described): string | undefined {
  const [envelope, time] = [roleIn(file.columns, 'envelope'), roleIn(file.columns, 'eventTime')]
  if (!envelope || !time) return undefined
  return overEnvelope(envelope, field => {
    const micros = settingsOf(file).fields
      ? `epoch_us(TRY_CAST(${field('validTime')} AS TIMESTAMPTZ))`
      : microsFromEnvelope(field)
    const types = (['flowType', 'eventType'] as const).map(role => {
      const name = roleIn(file.columns, role)!
      // a type that is no string has none in its column
      const isStray = `CASE WHEN ${name} IS NULL THEN json_type(${envelope}, '$.${role}') = 'VARCHAR' ELSE ${name} IS DISTINCT FROM ${field(role)} END`
      return [isStray, role, name] as const
    })
    const members = [[`epoch_us(${time}) IS DISTINCT FROM ${micros}`, 'eventTime', time] as const, ...types].map(
      ([isStray, role, name]) =>
        `CASE WHEN ${isStray} THEN ${literal(`,"${ROLE_NAMES[role]}":`)} || coalesce(to_json(${name})::VARCHAR, 'null') END`,
    )
    return `concat(${members.join(', ')})`
  })
}

/** The SQL for a row's JSON. */
export function eventText(file: Described, schema?: Column[], range?: TimeRange): string {
  const text = new JsonRows(file, schema).event(strayValues(file))
  const time = range?.isBounded ? eventTime(file.columns) : undefined
  if (!time) return text
  const [start, end] = [range!.startMs, range!.endMs].map(ms => `'${ms * 1000}'::DOUBLE`)
  return `CASE WHEN epoch_us(${time}) >= ${start} AND epoch_us(${time}) < ${end} THEN ${text} ELSE '${PASSED_OVER}' END`
}

/** Digests the rows that some queries give. `take` is told of each with its number, and `relieve` gets a turn between blocks. */
export async function digestRows(
  runtime: Runtime,
  selects: string[],
  digests: RecordDigests,
  take: (row: number) => void,
  relieve?: (rows: number) => Promise<void>,
): Promise<void> {
  let row = 0
  await readLines(runtime, selects, async ({ bytes, length }) => {
    digests.use(bytes)
    for (let at = 0; at < length; at++, row++) {
      if (bytes[at] === PASSED_OVER.charCodeAt(0)) at++
      else {
        at = digests.read(at)
        take(row)
      }
    }
    await relieve?.(row)
    return true
  })
}

export async function textOfRow(
  runtime: Runtime,
  file: OpenFile,
  schema: Column[] | undefined,
  row: number,
): Promise<string> {
  const engine = await runtime.engine('single')
  return withCopies(runtime, [file], false, async paths => {
    const from = `(FROM ${rowsOfFiles(paths, file.columns)} LIMIT 1 OFFSET ${row})`
    return (await engine.firstRow([eventText(file, schema)], `FROM ${from}`))[0]!
  })
}

/** The digests of some rows of a file, which count from 0. `schema` is that of its table, and `lenience` adds to the file's. */
export async function digestsOfRows(
  runtime: Runtime,
  file: OpenFile,
  path: string,
  rows: Set<number>,
  schema?: Column[],
  lenience?: Lenience,
): Promise<Int32Array[]> {
  const [digests, found] = [new RecordDigests({ ...digestOptionsFor([file]), ...lenience }), [] as Int32Array[]]
  const selects = slicesOf([file], [path]).map(from => `SELECT ${eventText(file, schema)} FROM ${from}`)
  await digestRows(runtime, selects, digests, row => rows.has(row) && found.push(digests.words.slice()))
  return found
}
