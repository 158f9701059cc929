import { listed, quoted, shortened } from '../common/errors.js'
import { formatBytes, formatCount } from '../common/units.js'
import type { MirrorResult } from '../jobs/database/mirror/mirror.js'
import type { SyncResult } from '../jobs/database/result.js'
import type { SnapshotResult } from '../jobs/database/snapshot/snapshot.js'
import { noticesOf } from '../jobs/events/notices.js'
import type { EventResult, OutputReport } from '../jobs/events/options.js'
import type { WrittenFile } from '../run/files.js'
import { unfinishedMessage } from '../stored/runs.js'
import { type NextStep, verifyStep } from './next-step.js'

/** The flags by which a user leaves something out, and which the proof must be told too. */
interface ScopeFlags {
  'output-dir': string
  exclude?: string[]
  shard?: string
}
type EventFlags = ScopeFlags & { start?: string; end?: string; max?: number; split?: boolean }
type TableFlags = ScopeFlags & { schema?: string | string[]; table?: string[]; 'allow-row-security'?: boolean }

const SHOWN_FILES = 20
const SHOWN_COLUMNS = 200

/** The files written, or the first of many, and their total. */
function fileLines({ rows, files }: { rows: number; files: WrittenFile[] }, isDry: boolean): string[] {
  const verb = isDry ? 'Would write' : 'Wrote'
  const lines = files
    .slice(0, SHOWN_FILES)
    .map(file => `${verb} ${file.path}: ${formatCount(file.rows, 'row')}, ${formatBytes(file.bytes)}`)
  if (files.length === 1) return lines
  if (files.length === 0) return ['No new rows.']
  const bytes = files.reduce((sum, file) => sum + file.bytes, 0)
  return [
    ...lines,
    ...(files.length > SHOWN_FILES ? ['...'] : []),
    `In all ${formatCount(rows, 'row')} in ${formatCount(files.length, 'file')}, ${formatBytes(bytes)}`,
  ]
}

/** The words for a flag with each of its values. */
const repeated = (name: string, values: string | string[] = []): string[] =>
  [values].flat().flatMap(value => (value.startsWith('-') ? `--${name}=${value}` : [`--${name}`, value]))

/** The step after an export of events. Standard input cannot be read again, and some flags leave out what `verify` cannot. */
export function eventStep(
  { outputs, input, run }: EventResult,
  source: string[],
  flags: EventFlags,
): NextStep | undefined {
  if (outputs.length === 0) return undefined
  // the table remembers its range
  if (run)
    return input?.rejected ? verifyStep(run.path) : verifyStep(run.path, source, repeated('exclude', flags.exclude))
  const isDataset = outputs[0].query !== undefined
  const isOne = outputs.length === 1 && !(isDataset && flags.split)
  const path = isOne ? outputs[0].path.replace(/\.part-\*(?=\.parquet$)/, '') : flags['output-dir']
  if (source.includes('-') || input?.rejected || (isDataset && flags.max)) return verifyStep(path)
  // a one-off file remembers its range
  const names = [...(isDataset ? (['start', 'end'] as const) : []), 'exclude', 'shard'] as const
  return verifyStep(
    path,
    source,
    names.flatMap(name => repeated(name, flags[name])),
  )
}

/** The step after an export of tables, from the database at a URL or that of the environment. */
export function tableStep(
  { tables }: Pick<SyncResult, 'tables'>,
  flags: TableFlags,
  url: string = 'postgres',
): NextStep | undefined {
  const scope = (['schema', 'table', 'exclude', 'shard'] as const).flatMap(name => repeated(name, flags[name]))
  const security = flags['allow-row-security'] ? ['--allow-row-security'] : []
  return tables.length > 0 ? verifyStep(flags['output-dir'], [url], [...scope, ...security]) : undefined
}

function skippedLines({ skipped }: Pick<SyncResult, 'skipped'>): string[] {
  return [
    ...skipped.slice(0, SHOWN_FILES).map(({ table, reason }) => `Skipped ${table}: ${reason}.`),
    ...(skipped.length > SHOWN_FILES ? [`Skipped ${skipped.length - SHOWN_FILES} more; --json lists them.`] : []),
  ]
}

/** After a dry run there is nothing to read. */
const withoutQueries = (outputs: OutputReport[]): OutputReport[] => outputs.map(each => ({ ...each, query: undefined }))

/** What an export of events did, with what is least expected first. */
export function eventLines(result: EventResult, isDry: boolean): string[] {
  const { run } = result
  if (run?.state === 'finished') return [`The run ${quoted(run.id)} has finished, so there is nothing to do.`]
  if (run?.state === 'staged')
    return [
      ...noticesOf(result),
      `Staged ${formatCount(run.stagedRows!, 'row')} for ${run.path}.`,
      `${unfinishedMessage(run)} The last to finish commits the table.`,
    ]
  const outputs = isDry
    ? withoutQueries(result.outputs.map(each => withTreatments(each, result.redacted)))
    : result.outputs
  return [
    ...noticesOf(result, isDry),
    ...(run && result.rows === 0 ? [`Committed ${run.path} without rows.`] : fileLines(result, isDry)),
    ...columnLines(outputs, isDry && Boolean(result.redacted)),
  ]
}

/** After a dry run in an output with rules: each column with what is done to it, and the ruled paths and dropped columns. */
function withTreatments(output: OutputReport, redacted: EventResult['redacted']): OutputReport {
  if (!redacted) return output
  const left = new Map(redacted.map(({ path, treatment }) => [path, treatment]))
  const own = output.columns.map(column => {
    const name = column.key ?? column.name
    const isPartly = redacted.some(({ path }) => path.startsWith(`${name}.`))
    const treatment = left.get(name) ?? (isPartly ? 'partly redacted' : 'plain')
    left.delete(name)
    return { ...column, reason: [treatment, column.reason].filter(Boolean).join('; ') }
  })
  return { ...output, columns: [...own, ...[...left].map(([name, reason]) => ({ name, type: '', reason }))] }
}

/** What an export of tables has left out for the sake of personal data. */
function withheldLines({ tables, keptOut }: Pick<SyncResult, 'tables' | 'keptOut'>): string[] {
  const held = tables.flatMap(({ table, redacted = [] }) =>
    redacted.flatMap(({ path, treatment }) => (treatment === 'held back' ? `${table}.${path}` : [])),
  )
  return [
    ...(held.length > 0
      ? [`Held back ${listed(held)}. Decide with --hash-column, --drop-column or --keep-column.`]
      : []),
    ...(keptOut > 0 ? [`Kept out ${formatCount(keptOut, 'erased row')}.`] : []),
  ]
}

const dryColumnLines = ({ tables }: Pick<SyncResult, 'tables'>): string[] =>
  columnLines(
    withoutQueries(tables.map(table => withTreatments(table, table.redacted))),
    tables.some(({ redacted }) => redacted),
  )

/** The files of an export of tables and, after a dry run, their columns. */
function tableLines(result: SnapshotResult | SyncResult, isDry: boolean): string[] {
  const query = result.tables.find(table => table.query)?.query
  const reading = query ? [`Read a table with: ${query}`] : []
  return [...withheldLines(result), ...fileLines(result, isDry), ...(isDry ? dryColumnLines(result) : reading)]
}

function leftoverLines({ leftovers }: Pick<SnapshotResult, 'leftovers'>, isDry: boolean): string[] {
  return leftovers.map(({ path, pruned }) =>
    pruned
      ? `${isDry ? 'Would remove' : 'Removed'} ${path}, whose table is gone.`
      : `Left over: ${path}, whose table is gone. --prune removes it.`,
  )
}

/** What a snapshot did, with the exports of tables that are gone first. */
export function snapshotLines(result: SnapshotResult, isDry: boolean): string[] {
  return [...skippedLines(result), ...leftoverLines(result, isDry), ...tableLines(result, isDry)]
}

/** What a sync did, with what is least expected first. */
export function syncLines(result: SyncResult, isDry: boolean): string[] {
  const { updated, superseded, rewritten } = result
  const [moved, changed, rewrote] = isDry
    ? ['Would move', 'Would update', 'Would rewrite']
    : ['Moved', 'Updated', 'Rewrote']
  return [
    ...skippedLines(result),
    ...(superseded > 0 ? [`${moved} ${formatCount(superseded, 'old row')} to _superseded.`] : []),
    ...(updated > 0 ? [`${changed} ${formatCount(updated, 'row')}.`] : []),
    ...(rewritten > 0 ? [`${rewrote} ${formatCount(rewritten, 'earlier file')}.`] : []),
    ...tableLines(result, isDry),
  ]
}

export function mirrorLines(result: MirrorResult, isDry: boolean): string[] {
  const changed = result.tables.filter(({ writtenBytes }) => writtenBytes)
  return [
    ...skippedLines(result),
    ...leftoverLines(result, isDry),
    ...withheldLines(result),
    ...changed
      .slice(0, SHOWN_FILES)
      .map(({ path, rows }) => `${isDry ? 'Would update' : 'Updated'} ${path}, reading ${formatCount(rows, 'row')}`),
    `${isDry ? 'Would mirror' : 'Mirrored'} ${formatCount(result.tables.length, 'table')}, reading ${formatCount(result.rows, 'row')}.`,
    ...(isDry ? dryColumnLines(result) : result.tables.slice(0, 1).map(({ query }) => `Read one with: ${query}`)),
  ]
}

/** Each output's columns with their types and the reasons for them. A review of personal data `showsAll`. */
function columnLines(outputs: OutputReport[], showsAll: boolean): string[] {
  const [mostOutputs, mostColumns] = showsAll ? [Infinity, Infinity] : [SHOWN_FILES, SHOWN_COLUMNS]
  const lines = outputs.slice(0, mostOutputs).flatMap(({ path, columns, query, overflow }) => {
    const shown = columns
      .filter(({ name }, index) => index < mostColumns || name === overflow?.column)
      .map(column => ({ ...column, name: shortened(column.name), type: shortened(column.type, 160) }))
    const width = (field: 'name' | 'type'): number =>
      Math.min(Math.max(...shown.map(column => column[field].length)), 40)
    const [nameWidth, typeWidth] = [width('name'), width('type')]
    return [
      ...(outputs.length > 1 ? [`Columns of ${path}:`] : []),
      ...shown.map(({ name, type, key, reason }) => {
        const notes = [key === undefined ? '' : `renamed from ${quoted(shortened(key))}`, reason]
          .filter(Boolean)
          .join('; ')
        return `  ${name.padEnd(nameWidth)}  ${type.padEnd(typeWidth)}  ${notes}`.trimEnd()
      }),
      ...(columns.length > shown.length
        ? [`  and ${formatCount(columns.length - shown.length)} more; --json lists them`]
        : []),
      ...(query ? [`Read it with: ${query}`] : []),
    ]
  })
  return outputs.length > mostOutputs
    ? [...lines, `and ${outputs.length - mostOutputs} more outputs; --json lists them`]
    : lines
}
