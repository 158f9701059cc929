// Checks an output against what it has recorded of itself.

import { checksumOf } from '../../common/checksum.js'
import { ExportError, OutageError } from '../../common/errors.js'
import { ALL_TIME, overlap, type Span } from '../../common/spans.js'
import { mapSettled } from '../../common/tasks.js'
import type { Runtime } from '../../run/runtime.js'
import { type Column, written } from '../../schema/column.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import { STATE_FOLDER } from '../../store/store.js'
import { missingPart } from '../../stored/events.js'
import { readStored, type Stored } from '../../stored/find.js'
import { unfinishedMessage } from '../../stored/runs.js'
import { EXCLUSIONS } from '../../table/exclusions.js'
import { damageOf, type OpenFile, openFiles, withoutDeleted, withStoredCopies } from '../../table/files.js'
import { LAYOUTS } from '../../table/layouts.js'
import { MANIFEST } from '../../table/manifest.js'
import type { Check } from './report.js'
import { wrongStatistic } from './statistics.js'

const TRIES = 5
const SHOWN_FAULTS = 20

export function addFault({ faults }: Check, fault: string): void {
  if (faults.length < SHOWN_FAULTS) faults.push(fault)
}

/** The message of an error that says something of an output or a table. It throws any other, such as an outage. */
export function faultOf(error: unknown, { signal }: Runtime): string {
  if (!(error instanceof ExportError) || error instanceof OutageError || signal.aborted) throw error
  return error.message
}

/** The time that a file's name and folders allow its rows. */
const timeSpan = ({ kind }: Stored, path: string): Span => (kind === 'file' ? ALL_TIME : LAYOUTS[kind].timeSpan(path))

/** A missing file may have been the only copy of its rows. It passes only outside the range that is asked for. */
function checkPresence(stored: Stored, check: Check, range: Span): void {
  const { kind, table, missing, strays } = stored
  for (const path of missing) {
    const span = timeSpan(stored, path)
    // without partitions a name tells only when the file was written, which is after its rows
    const isStamped = span === ALL_TIME && (kind === 'dataset' || kind === 'superseded') && table!.allowsRemovedFiles
    const endMs = isStamped ? LAYOUTS[kind].rank(path) + 1 : span.end
    const advice = Number.isFinite(endMs)
      ? ` Restore it or, if it was meant to expire, pass -s ${new Date(endMs).toISOString()} or later.`
      : ''
    const wayOn =
      kind === 'dataset' && table!.allowsRemovedFiles
        ? ` If --scan has exported its rows again, delete the numbered .json files in ${table!.locate(STATE_FOLDER)} and export once more.`
        : ''
    if (endMs <= range.start) check.removed.push(path)
    else if (overlap(span, range)) addFault(check, `${table!.locate(path)} is missing.${advice}${wayOn}`)
  }
  for (const { key } of strays)
    addFault(
      check,
      `${table!.runtime.store.locate(key)} is not one of the output's files, and a reader would take its rows too.`,
    )
  if (table?.externalChange) addFault(check, table.externalChangeMessage!)
  if (stored.unfinished) addFault(check, unfinishedMessage(stored.unfinished))
  if (table?.fault) addFault(check, table.fault)
  if (table?.isUnfinished)
    addFault(check, 'A run was stopped while it published files. Run it again, which finishes that.')
  if (kind === 'snapshot' && !table!.takenAt) addFault(check, `${table!.locate(MANIFEST)} is missing or damaged.`)
}

async function checkDocuments({ table }: Stored, runtime: Runtime, check: Check): Promise<void> {
  await mapSettled(table?.documents() ?? [], 8, ([path, crc32]) =>
    runtime.withFiles([table!.keyOf(path)], async ([local]) => {
      const advice = path === EXCLUSIONS ? ' Run the export again.' : ''
      if (!local || checksumOf(local) !== crc32)
        addFault(check, `${table!.locate(path)} ${local ? 'fails its checksum' : 'is missing'}.${advice}`)
    }),
  )
}

const signature = (columns: Column[]): string[] => written(columns).map(({ name, type }) => `${name} ${type}`)

function checkColumns({ table, kind }: Stored, files: OpenFile[], runtime: Runtime, check: Check): void {
  const own = files.filter(({ footer }) => footer)
  const wanted = new Set(signature(table?.schema ?? own.at(-1)?.columns ?? []))
  const conforms = (columns: Column[]): boolean =>
    (!table || table.hasDrift || signature(columns).every(each => wanted.has(each))) &&
    (Boolean(table?.mayLackColumns) || written(columns).length === wanted.size)
  for (const { key } of own.filter(({ fieldNames, isExternal }) => fieldNames && !isExternal))
    addFault(
      check,
      `${runtime.store.locate(key)} has other field ids than its table, so readers would get other values.`,
    )
  const others = new Set([...new Set(own.map(({ columns }) => columns))].filter(columns => !conforms(columns)))
  for (const { key } of own.filter(({ columns }) => others.has(columns)))
    addFault(check, `${runtime.store.locate(key)} does not have the columns and types of the other files.`)
  for (const { key } of files.filter(
    ({ footer, recorded }) => !footer && (kind === 'file' || (recorded && !recorded.foreign)),
  ))
    addFault(
      check,
      `${runtime.store.locate(key)} has no record of its export, so another tool wrote it or it is damaged.`,
    )
  const part = missingPart(files, runtime.root)
  if (part) addFault(check, `${part} is missing.`)
}

/** Checks all but the files' bytes, and returns those that may have rows in `span`. */
export async function checkRecord(
  runtime: Runtime,
  stored: Stored,
  range: TimeRange,
  check: Check,
  span: Span = range.span,
): Promise<OpenFile[]> {
  checkPresence(stored, check, range.span)
  await checkDocuments(stored, runtime, check)
  const wanted = stored.files.filter(({ path }) => overlap(timeSpan(stored, path), span))
  const onDamage = (error: unknown): void => {
    addFault(check, faultOf(error, runtime))
  }
  const files = await openFiles(runtime, wanted, stored.table, onDamage)
  checkColumns(stored, files, runtime, check)
  check.files += wanted.length
  check.unsummed += files.filter(({ recorded, footer }) => (recorded?.crc32 ?? footer?.crc32) === undefined).length
  return files
}

/** Runs a task on local copies of files if none is damaged or wrongly described in a log, and otherwise notes which are. */
export async function withSoundCopies(
  runtime: Runtime,
  { table }: Stored,
  files: OpenFile[],
  check: Check,
  task: (paths: string[]) => Promise<void>,
): Promise<void> {
  await withStoredCopies(runtime, files, false, async paths => {
    const damages = files.flatMap((file, index) => {
      const damage = damageOf(file, paths[index])
      return damage ? `${runtime.store.locate(file.key)} is damaged: ${damage}.` : []
    })
    for (const damage of damages) addFault(check, damage)
    await mapSettled(damages.length === 0 ? files.entries() : [], 2, async ([index, file]) => {
      const statistics = table?.statisticsOf(file.path)
      const wrong =
        statistics && (await wrongStatistic(await runtime.engine('streaming'), file, paths[index], statistics))
      if (wrong)
        addFault(
          check,
          `The log has a wrong ${wrong} for ${runtime.store.locate(file.key)}, so a reader may skip its rows.`,
        )
    })
    if (check.faults.length === 0) await withoutDeleted(runtime, files, paths, task)
  })
}

/** Runs a task on some outputs, and again on what they then are if it failed and a writer has committed meanwhile. */
export async function besideWriters<T>(
  runtime: Runtime,
  all: Stored[],
  task: (all: Stored[]) => Promise<T>,
  hasFailed: (result: T) => boolean,
): Promise<T> {
  for (let tries = 1; ; tries++) {
    const [outcome] = await Promise.allSettled([task(all)])
    const isDoubtful =
      outcome.status === 'rejected'
        ? outcome.reason instanceof ExportError && outcome.reason.exitCode === 1
        : hasFailed(outcome.value)
    const now =
      isDoubtful && tries < TRIES
        ? await mapSettled(all, 8, async each => (each.table ? readStored(runtime, each.table.folder) : each))
        : all
    if (now.some(({ table }, index) => table?.version !== all[index].table?.version)) all = now
    else if (outcome.status === 'rejected') throw outcome.reason
    else return outcome.value
  }
}
