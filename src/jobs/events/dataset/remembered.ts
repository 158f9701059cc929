// What a dataset remembers of the runs that wrote it, and whether a later run agrees.
import { ExportError, quoted } from '../../../common/errors.js'
import { type Column, sourceNameOf, written } from '../../../schema/column.js'
import { takesUnixTimes, UNIX_TIMESTAMPS, type UnixTimestamps, unixUnitOf } from '../../../schema/infer.js'
import { isUnixTime } from '../../../schema/join.js'
import { Kind } from '../../../schema/kinds.js'
import { namesIn, type Redactions, tooLate, withRemembered } from '../../../schema/redactions.js'
import { type EventSettings, LINES } from '../../../stored/events.js'
import type { TableView } from '../../../table/table.js'
import { withDefaults } from '../options.js'

const FIELDS = ['time', 'id', 'type'] as const

/** The mode of a dataset that has none on record, as far as its columns show it. */
function likelyUnixMode(columns: Column[], asked: UnixTimestamps | undefined): UnixTimestamps | undefined {
  const telling = columns.filter(({ kinds = 0, chosen }) => !chosen && !(kinds & Kind.fraction) && unixUnitOf(kinds))
  const possible = UNIX_TIMESTAMPS.filter(mode =>
    telling.every(column => takesUnixTimes(sourceNameOf(column), mode) === isUnixTime(column)),
  )
  return possible.find(mode => mode === asked) ?? possible[0]
}

/** Fails if a run asks for something that cannot change once a dataset has files. */
function checkAgreement(
  table: TableView,
  settings: Partial<EventSettings>,
  wantedSource: string,
  asked: Partial<EventSettings>,
): void {
  const { source } = table
  const refuse = (difference: string): never => {
    throw new ExportError(`The dataset ${table.locate()} ${difference}, or choose another name with --filename or -o.`)
  }
  const differs = (key: keyof EventSettings): boolean => asked[key] !== undefined && asked[key] !== settings[key]
  if (source === undefined) return
  if (source !== wantedSource)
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
function rememberedSettings(
  settings: Partial<EventSettings>,
  columns: Column[],
  asked: Partial<EventSettings>,
): Partial<EventSettings> {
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
export function checkNotLate(rules: Redactions | undefined, table: TableView): void {
  const known = namesIn(table.settings.redactions)
  const late = namesIn(rules).filter(name => !known.includes(name) && mayHold(table.schema, name))
  if (late.length > 0) throw tooLate(late, table.locate())
}

/** What a run asks for, with those of a dataset's settings that apply before events reach it. */
export function withInputSettings(
  asked: Partial<EventSettings>,
  table: TableView<EventSettings>,
): Partial<EventSettings> {
  const { redactions, fields, reading } = table.settings
  return {
    ...asked,
    redactions: withRemembered(asked.redactions, redactions, table.locate()),
    fields: asked.fields ?? fields,
    reading: asked.reading ?? (fields && reading),
  }
}

/** The settings for a run on a dataset, which it must agree with. */
export function settingsFor(
  table: TableView<EventSettings>,
  source: string,
  asked: Partial<EventSettings>,
): EventSettings {
  const remembered = rememberedSettings(table.settings, table.schema, asked)
  checkAgreement(table, remembered, source, asked)
  const merged = withInputSettings(asked, table)
  checkNotLate(merged.redactions, table)
  return withDefaults(merged, remembered)
}
