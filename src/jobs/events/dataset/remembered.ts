// What a dataset remembers of the runs that wrote it, and whether a later run agrees.
import { ExportError, listed, quoted, UsageError } from '../../../common/errors.js'
import { type Column, sourceNameOf, withRole } from '../../../schema/column.js'
import { takesUnixTimes, UNIX_TIMESTAMPS, type UnixTimestamps, unixUnitOf } from '../../../schema/infer.js'
import { isUnixTime } from '../../../schema/join.js'
import { Kind } from '../../../schema/kinds.js'
import { keyCheck, withRemembered } from '../../../schema/redactions.js'
import { isExcludedType } from '../../../sources/flowcore/stream-url.js'
import { withReading } from '../../../sources/json/input/reading.js'
import { type EventSettings, hasDigestIds, LINES } from '../../../stored/events.js'
import { Key } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'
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
    const other = settings.split ? 'folder with -o' : 'name with --filename or -o'
    throw new ExportError(`The dataset ${table.locate()} ${difference}, or choose another ${other}.`)
  }
  const differs = (key: keyof EventSettings): boolean =>
    asked[key] !== undefined && (asked[key] ?? undefined) !== settings[key]
  if (source === undefined) return
  if (source !== wantedSource)
    refuse(
      `holds events from ${source === LINES ? 'JSON Lines or the library' : `another stream, ${quoted(source)}`}. Give that source`,
    )
  if (differs('payloadOnly')) refuse('was started without -p. Do the same')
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
  const [carry, askedCarry] = [settings.reading?.carry, asked.reading?.carry]
  // every record would get another text, and so count as new
  if (hasDigestIds(settings) && askedCarry && String(askedCarry) !== String(carry))
    refuse(`was started ${carry ? `with --carry ${listed(carry)}` : 'without --carry'}. Do the same`)
  const [dialect, askedDialect] = [settings.reading?.dialect, asked.reading?.dialect]
  // the files that have been read would keep their wrapped values, or come a second time
  if (settings.fields && askedDialect && askedDialect !== dialect)
    refuse(`was started ${dialect ? `with --dialect ${dialect}` : 'without --dialect'}. Do the same`)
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
  const chosen = columns.filter(column => column.chosen && !column.isDeclared).map(({ name, type }) => [name, type])
  return {
    ...settings,
    unixTimestamps: settings.unixTimestamps ?? likelyUnixMode(columns, asked.unixTimestamps),
    columnTypes: Object.fromEntries([...pending, ...chosen]),
  }
}

/** What a run asks for, with those of a dataset's settings that apply before events reach it. */
export function withInputSettings(
  asked: Partial<EventSettings>,
  table: TableView<EventSettings>,
): Partial<EventSettings> {
  const {
    redactions,
    plainColumns = [],
    idRedactions,
    idKey,
    fields,
    reading,
    unpacksArrays,
    onRepeat,
  } = table.settings
  return {
    ...asked,
    redactions: withRemembered(asked.redactions, redactions, table.locate()),
    plainColumns: [...new Set([...plainColumns, ...(asked.plainColumns ?? [])])],
    idRedactions: asked.idRedactions ?? idRedactions,
    idKey: asked.idKey ?? idKey,
    onRepeat: asked.onRepeat ?? onRepeat,
    fields: asked.fields ?? fields,
    reading: fields && reading ? withReading(asked.reading, reading) : asked.reading,
    // a dataset that may have arrays as rows goes on taking them so
    unpacksArrays: unpacksArrays || (asked.unpacksArrays && !withRole(table.schema, 'payload')) || undefined,
  }
}

/**
 * The settings for an output's first dataset. Records that differ only in a dropped value need ids of their own, and a
 * plain digest of that value would confirm a guess.
 */
export function withKeyedIds(asked: Partial<EventSettings>): Partial<EventSettings> {
  if (!hasDigestIds(asked) || !asked.redactions?.drop.length) return asked
  if (!process.env.EXPORT_HASH_KEY)
    throw new UsageError(
      'A dataset with --drop-column needs --id-field or a key in EXPORT_HASH_KEY, to tell apart the records that differ only in a dropped value.',
    )
  return { ...asked, idRedactions: { drop: [], hash: [] }, idKey: keyCheck() }
}

/** The entries of a stream's `--exclude` that some datasets record, apart from those that one of them has taken in since. */
export function excludedTypesIn(tables: TableView<EventSettings>[]): string[] {
  const types = tables.flatMap(({ descriptor }) => descriptor?.eventType ?? [])
  const all = tables.flatMap(({ settings, excluded }) =>
    excluded.length > 0 ? excluded.map(({ name }) => name) : (settings.excludedTypes ?? []),
  )
  return all.filter(entry => !types.some(type => isExcludedType(type, [entry])))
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
  return withDefaults(merged, remembered)
}

/** Records the rules about personal data where no row has been written yet, so that they hold for the first. */
export function keepRules(
  transaction: Transaction,
  { redactions, plainColumns, idRedactions, idKey }: Partial<EventSettings>,
): void {
  if (redactions) transaction.set(Key.settings, { redactions, plainColumns, idRedactions, idKey })
}
