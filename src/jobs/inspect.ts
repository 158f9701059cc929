import { posix } from 'node:path'

import { checkChoice } from '../common/choices.js'
import { mapSettled } from '../common/tasks.js'
import { DEFAULT_FILE_BYTES } from '../common/units.js'
import type { Logger } from '../monitor/logger.js'
import { readMetadata } from '../parquet/footer.js'
import type { Runtime } from '../run/runtime.js'
import { type Column, sourceNameOf, withRole, written } from '../schema/column.js'
import { holdsEvents } from '../schema/event-columns.js'
import { joinSchemas } from '../schema/join.js'
import { databaseIn } from '../sources/postgres/database-id.js'
import { reportOf } from '../spool/columns.js'
import { LINES, type OneOffFooter } from '../stored/events.js'
import { type PathOptions, type Stored, withStored } from '../stored/find.js'
import { versioningOf } from '../stored/latest.js'
import { openFiles } from '../table/files.js'
import type { UnfinishedRun } from '../stored/runs.js'
import { DDL_DIALECTS, type DdlDialect, type DdlTable } from '../table/formats/ddl.js'
import type { FormatName } from '../table/formats/options.js'
import { timeColumns } from '../table/identity.js'
import { groupsToMerge } from '../table/merge-plan.js'
import { type RowStatus, statusOf, statusSuffix } from '../table/names.js'
import { FORMATS } from '../table/open.js'
import { readPurgeLog, unfoldedPaths, withStatuses } from '../table/purge-log.js'
import { footerOf } from '../table/state/format-1.js'

/** Compaction pays if it spares this many files, and at least half of them. */
const WORTHWHILE_FILES = 10

export interface InspectOptions extends PathOptions {
  ddl?: DdlDialect
}

export interface InspectedColumn {
  name: string
  type: string
  /** From 0 to 1, if the footers tell it. They do not for a STRUCT or a LIST. */
  nullShare?: number
  bytes: number
  /** Why it has its type, where that is not plain to see, and the JSON of the value that gave it that. */
  reason?: string
  cause?: string
}

export interface Inspected {
  path: string
  kind: Stored['kind']
  format: FormatName
  source?: string
  /** The first and last time of its rows. */
  times?: { column: string; from: string; to: string }
  rows: number
  /** The rows that are marked as deleted. They count in `times`, `bytes` and `columns`. */
  deletedRows?: number
  /** Of an archive's rows, those that a purge has deleted from the database, and those that a stopped run has left in doubt. */
  purgedRows?: number
  unsettledRows?: number
  files: number
  bytes: number
  fileBytes: { least: number; median: number; most: number }
  columns: InspectedColumn[]
  /** Set if compaction would pay: how many files there would be. */
  filesIfCompacted?: number
  ddl?: string
  /** Set if a run of shards has begun, and has not been committed. The other fields are of the table before it. */
  unfinishedRun?: UnfinishedRun
}

export interface InspectResult {
  outputs: Inspected[]
}

/** What the footers say of one column. */
interface Totals {
  bytes: number
  /** NaN if any does not tell. */
  values: number
  least: number
  most: number
}

function sourceOf({ table }: Stored, footer: OneOffFooter | undefined): string | undefined {
  const source = table?.source ?? footer?.source ?? footer?.export?.source
  if (source === undefined) return table?.sourceTable && 'PostgreSQL'
  const database = databaseIn(source)
  if (!database) return source === LINES ? 'JSON files or the library' : source
  const at = table?.takenAt ? `, at ${table.takenAt.snapshot.takenAt}` : ''
  return `the PostgreSQL database ${JSON.stringify(database.name)}${at}`
}

function ddlTable({ place, table }: Stored, columns: Column[]): DdlTable {
  const name = posix.basename(place).replace(/^table=|^public\.|(\.part-\*)?\.parquet$/g, '')
  return {
    name: name.replace(/[^\p{L}\d]+/gu, '_'),
    folder: table ? place : place.replace(/\/[^/]*$/, ''),
    catalog: table?.catalog,
    file: table ? undefined : place,
    columns,
    partitions: table?.descriptor?.partitions ?? [],
    mayLackColumns: table?.mayLackColumns ?? false,
    hasDeletionVectors: table?.settings.deletionVectors,
    versioning: table && versioningOf(table),
  }
}

function reasonFor(column: Column, isEvent: boolean): string | undefined {
  const { type, sourceType, readAs, chosen } = column
  if (isEvent) return reportOf(column).reason
  if (chosen) return 'from --column-type'
  if (readAs) return `${sourceType} now, but rows that are gone have values that ${readAs} cannot keep`
  if (!type.startsWith('VARCHAR') || !sourceType || /^(text|character)/.test(sourceType)) return sourceType
  return sourceType.startsWith('numeric') ? `${sourceType}, with NaN or more than 38 digits` : `${sourceType}, as text`
}

async function purgeCounts({ table, files }: Stored): Promise<Pick<Inspected, 'purgedRows' | 'unsettledRows'>> {
  const entries = await readPurgeLog(table!)
  const logged = new Set(unfoldedPaths(table!, entries))
  const marked = files.filter(({ path }) => logged.has(path) || statusSuffix(statusOf(path)))
  const parts = withStatuses(table!, await openFiles(table!.runtime, marked, table), entries)
  const rowsWith = (test: (status: RowStatus) => unknown): number | undefined =>
    parts.reduce((sum, { rows, status }) => sum + (test(status) ? rows : 0), 0) || undefined
  return {
    purgedRows: rowsWith(({ purge, unsettledMs }) => purge && !unsettledMs),
    unsettledRows: rowsWith(({ unsettledMs }) => unsettledMs),
  }
}

async function inspect(runtime: Runtime, stored: Stored, { ddl, progress }: InspectOptions): Promise<Inspected> {
  const { table, files, kind, place, unfinished } = stored
  const format = table?.format ?? FORMATS.parquet
  const totals = new Map<string, Totals>()
  const schemas = new Map<string, Column[]>()
  const shown = progress?.(place, 'file')
  let [rows, deleted, read] = [0, 0, 0]
  let footer: OneOffFooter | undefined
  await mapSettled(files, 16, async file => {
    const { metadata, facts } = await readMetadata(runtime.store, file)
    footer = footerOf(facts) ?? footer
    if (facts.footer && !table) schemas.set(JSON.stringify(footer!.columns), footer!.columns)
    rows += facts.rows
    deleted += table?.deletedRowsOf(file)?.count ?? 0
    for (const { meta_data: chunk } of metadata.row_groups.flatMap(({ columns }) => columns)) {
      const { path_in_schema: path, statistics = {}, num_values: count, total_compressed_size: bytes } = chunk!
      const own =
        totals.get(path[0]) ??
        totals.set(path[0], { bytes: 0, values: 0, least: Infinity, most: -Infinity }).get(path[0])!
      own.bytes += Number(bytes)
      own.values += path.length > 1 ? NaN : Number(count) - Number(statistics.null_count)
      if (typeof statistics.min_value === 'bigint') own.least = Math.min(own.least, Number(statistics.min_value))
      if (typeof statistics.max_value === 'bigint') own.most = Math.max(own.most, Number(statistics.max_value))
    }
    shown?.update(++read, Math.min(read / files.length, 0.99))
  }).finally(() => shown?.stop())
  let columns = written(table?.schema ?? [...schemas.values()].reduce(joinSchemas, []))
  if (columns.length === 0 && files.length > 0) [{ columns }] = await openFiles(runtime, files.slice(0, 1))
  const isEvent = holdsEvents(columns)
  const causes = table?.causes() ?? new Map(Object.entries(footer?.export?.causes ?? {}))
  const [described] = table ? timeColumns(table) : []
  const time =
    withRole(columns, 'eventTime') ?? described ?? columns.find(({ type }) => /^(TIMESTAMP(TZ)?|DATE)$/.test(type))
  const bounds = [totals.get(time?.name ?? '')?.least, totals.get(time?.name ?? '')?.most].map(micros =>
    new Date(Number(micros) / 1000).toJSON(),
  )
  const sizes = files.map(({ bytes }) => bytes).sort((a, b) => a - b)
  const groups = table ? groupsToMerge(table, DEFAULT_FILE_BYTES) : []
  const spared = groups.flat().length - groups.length
  return {
    path: place,
    kind,
    format: format.name,
    source: sourceOf(stored, footer),
    times: time && bounds.every(Boolean) ? { column: sourceNameOf(time), from: bounds[0], to: bounds[1] } : undefined,
    rows: rows - deleted,
    deletedRows: deleted || undefined,
    ...(kind === 'archive' && (await purgeCounts(stored))),
    files: files.length,
    bytes: sizes.reduce((sum, size) => sum + size, 0),
    fileBytes: { least: sizes[0] ?? 0, median: sizes[sizes.length >> 1] ?? 0, most: sizes.at(-1) ?? 0 },
    columns: columns.map(column => {
      const { bytes = 0, values = 0 } = totals.get(column.name) ?? {}
      const nullShare = Number.isNaN(values / rows) ? undefined : 1 - values / rows
      return {
        name: column.name,
        type: column.type,
        nullShare,
        bytes,
        reason: reasonFor(column, isEvent),
        cause: causes.get(column.name),
      }
    }),
    filesIfCompacted: spared >= Math.max(WORTHWHILE_FILES, files.length / 2) ? files.length - spared : undefined,
    unfinishedRun: unfinished,
    ddl: ddl && format.ddl(ddl, ddlTable(stored, columns)),
  }
}

/** Describes the outputs at a PATH, from their state and footers. */
export async function runInspect(path: string, options: InspectOptions, log: Logger): Promise<InspectResult> {
  checkChoice(options.ddl, DDL_DIALECTS, '--ddl')
  return withStored(path, options, log, async (all, runtime) => ({
    outputs: await mapSettled(all, 1, each => inspect(runtime, each, options)),
  }))
}
