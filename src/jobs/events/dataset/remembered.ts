// What a dataset remembers of the runs that wrote it, and whether a later run agrees.
import { ExportError, quoted } from '../../../common/errors.js'
import { type Column, sourceNameOf, written } from '../../../schema/column.js'
import { takesUnixTimes, UNIX_TIMESTAMPS, type UnixTimestamps, unixUnitOf } from '../../../schema/infer.js'
import { isUnixTime } from '../../../schema/join.js'
import { Kind } from '../../../schema/kinds.js'
import { namesIn, type Redactions, tooLate, withRemembered } from '../../../schema/redactions.js'
import type { TableView } from '../../../table/table.js'
import { fullShape, LINES, type Shape } from '../options.js'

const FIELDS = ['time', 'id', 'type'] as const

/** What a dataset's state or one of its files says. */
export interface Remembered {
  source?: string
  settings?: Partial<Shape>
}

/** Format 1 did not record the mode, but its columns show which it can have been. */
function likelyUnixMode(columns: Column[], asked: UnixTimestamps | undefined): UnixTimestamps | undefined {
  const telling = columns.filter(({ kinds = 0, chosen }) => !chosen && !(kinds & Kind.fraction) && unixUnitOf(kinds))
  const possible = UNIX_TIMESTAMPS.filter(mode =>
    telling.every(column => takesUnixTimes(sourceNameOf(column), mode) === isUnixTime(column)),
  )
  return possible.find(mode => mode === asked) ?? possible[0]
}

/** Fails if a run asks for something that cannot change once a dataset has files. */
export function checkAgreement({ source, settings = {} }: Remembered, wanted: Remembered, place: string): void {
  const refuse = (difference: string): never => {
    throw new ExportError(`The dataset ${place} ${difference}, or choose another name with --filename or -o.`)
  }
  const asked = wanted.settings ?? {}
  const differs = (key: keyof Shape): boolean => asked[key] !== undefined && asked[key] !== settings[key]
  if (source === undefined) return
  if (source !== wanted.source)
    refuse(
      `holds events from ${source === LINES ? 'JSON Lines or the library' : `another stream, ${quoted(source)}`}. Give that source`,
    )
  if (differs('payloadOnly')) refuse(`was started ${settings.payloadOnly ? 'with' : 'without'} -p. Do the same`)
  if (differs('partitionBy'))
    refuse(
      `was started ${settings.partitionBy ? `with --partition-by ${settings.partitionBy}` : 'without --partition-by'}. Do the same`,
    )
  if (settings.unixTimestamps && differs('unixTimestamps'))
    refuse(`was started with --unix-timestamps ${settings.unixTimestamps}. Leave that option out`)
  if ((asked.nested ?? settings.nested ?? 'json') !== (settings.nested ?? 'json'))
    refuse(`was started with --nested ${settings.nested ?? 'json'}. Leave that option out`)
  const field = FIELDS.find(name => asked.fields && asked.fields[name] !== settings.fields?.[name])
  const path = field && settings.fields?.[field]
  if (field)
    refuse(`was started ${path ? `with --${field}-field ${quoted(path)}` : `without --${field}-field`}. Do the same`)
  if (settings.sensitive !== undefined && differs('sensitive'))
    refuse(
      `was started ${settings.sensitive ? 'with' : 'without'} -i, and real and masked values must not mix. Do the same`,
    )
}

/** The settings of a dataset with these columns. A chosen type that its column does not have was never carried out. */
export function rememberedShape(settings: Partial<Shape>, columns: Column[], asked: Partial<Shape>): Partial<Shape> {
  const typed = new Map(columns.filter(({ kinds }) => kinds).map(column => [column.name, column]))
  const pending = Object.entries(settings.columnTypes ?? {}).filter(([name]) => !typed.has(name))
  const chosen = columns.filter(column => column.chosen).map(({ name, type }) => [name, type])
  return {
    ...settings,
    unixTimestamps: settings.unixTimestamps ?? likelyUnixMode(columns, asked.unixTimestamps),
    columnTypes: Object.fromEntries([...pending, ...chosen]),
  }
}

/** Whether any of some columns may have values at a path. */
function mayHold(columns: Column[], path: string): boolean {
  return written(columns).some(column => {
    const name = sourceNameOf(column)
    const isWithin = path.startsWith(name) && /^($|\.|\[])/.test(path.slice(name.length))
    return isWithin || ((column.role === 'extra' || column.role === 'payload') && Boolean(column.kinds))
  })
}

/** Fails if a redaction is new to a dataset that may have taken its values already. */
export function checkNotLate(
  rules: Redactions | undefined,
  { settings, schema }: Pick<TableView, 'settings' | 'schema'>,
  place: string,
): void {
  const known = namesIn(settings.redactions)
  const late = namesIn(rules).filter(name => !known.includes(name) && mayHold(schema, name))
  if (late.length > 0) throw tooLate(late, place)
}

/** The shape for a run on a dataset, which it must agree with. */
export function shapeFor(
  remembered: Remembered,
  columns: Column[],
  wanted: Required<Remembered>,
  place: string,
): Shape {
  const settings = rememberedShape(remembered.settings ?? {}, columns, wanted.settings)
  checkAgreement({ source: remembered.source, settings }, wanted, place)
  const redactions = withRemembered(wanted.settings.redactions, settings.redactions, place)
  checkNotLate(redactions, { settings, schema: columns }, place)
  return fullShape({ ...wanted.settings, redactions }, settings)
}
