// Of the versions of a key, readers take the one with the highest time. So when a row's time goes back, the versions
// with later times are marked as outdated.
import { END_MS, overlap, type Span, UNDATED } from '../../../common/spans.js'
import { mapSettled } from '../../../common/tasks.js'
import { helperName } from '../../../parquet/sql.js'
import type { Timing } from '../../../sources/postgres/changes/window-queries.js'
import { batchesOf, type OpenFile, openFiles, withStoredCopies } from '../../../table/files.js'
import { isPurged, statusOf } from '../../../table/names.js'
import { type FilePart, partsOf, writeParts } from '../../../table/row-status.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import {
  type ArchiveFile,
  filesOf,
  filesWithGoneRows,
  filesWithin,
  healthOf,
  intactFiles,
  unpurged,
} from './archive.js'
import type { Evolved } from './columns.js'
import type { Due } from './due.js'
import type { Fetched } from './fetch.js'
import type { Matched } from './reconcile.js'
import { comparable, ROW_BITS, sideRows } from './rows.js'

let serial = 0

/** What a cycle has fetched. */
interface FetchedWork extends Pick<Due, 'stretches' | 'unfetched'> {
  evolved: Evolved[]
  timing: Timing
  isWhole: boolean
  fetched: Fetched[]
}

/** Whether a fetched file may have a key, or a time of one, that the table lacked at the last check. */
const hasGained = ({ windows }: Fetched): boolean =>
  windows.some(({ window, fingerprint }) => window?.checked?.sum !== fingerprint.sum)

/** The files that may hold a version which comes before a row in some fetched files, though that is the present one. */
function suspectsOf(table: Table, { stretches, unfetched }: FetchedWork, gained: Fetched[]): ArchiveFile[] {
  const files = filesOf(table)
  const changed = [...stretches, ...unfetched.map(([window]) => window)].sort((a, b) => a.start - b.start)
  const own = unpurged(files)
  const suspects = new Set([...files.filter(isPurged), ...filesWithGoneRows(table, own), ...filesWithin(own, changed)])
  // an undated row comes last, whatever the others' times
  const later: Span = { start: gained.at(-1)!.end > END_MS ? -Infinity : gained[0].start, end: UNDATED.end }
  return [...suspects].filter(file => overlap(file, later))
}

/** The SQL for the `key` of an archived row or a fetched one, its `own` time and the `time` that dates it. Undefined without such. */
export function versionColumns(
  { evolved, timing }: Pick<FetchedWork, 'evolved' | 'timing'>,
  side: 0 | 1,
): string | undefined {
  const key = [...evolved.keys()].filter(index => evolved[index].plan?.source.inPrimaryKey)
  const times = [timing.timestamp, timing.fallback].flatMap(source =>
    source ? evolved.findIndex(({ plan }) => plan?.source === source) : [],
  )
  const isKnown = (index: number): boolean => Boolean(evolved[index].old)
  if (key.length === 0 || times.length === 0 || !key.every(isKnown)) return undefined
  const texts = key.map(index => {
    const { old, column, retyped } = evolved[index]
    return comparable(`c${index}`, old!.type, column.type, Boolean(retyped))[side]
  })
  const cells = times.map(index => (side === 1 || isKnown(index) ? `TRY_CAST(c${index} AS TIMESTAMP)` : 'NULL'))
  return `[${texts}] AS key, ${cells[0]} AS own, coalesce(${cells}) AS time`
}

/** The rows of some files whose mark must change. `present` is a table of DuckDB with the versions that were fetched. */
async function partsToChange(
  table: Table,
  cycle: FetchedWork,
  batch: OpenFile[],
  present: string,
  matched?: Matched,
): Promise<FilePart[]> {
  const { runtime } = table
  const engine = await runtime.engine('streaming')
  const isIn = (test: (file: { path: string }) => unknown): string =>
    `(a.id >> ${ROW_BITS}) IN (${[-1, ...[...batch.keys()].filter(number => test(batch[number]))]})`
  const comesFirst = `coalesce(a.time > f.time OR a.time = f.time AND a.own IS NOT NULL AND f.own IS NULL, a.time IS NOT NULL)`
  // after a change of the time's type, only the comparison knows which version has become the present one
  const isPresent = matched
    ? `a.id IN (${matched.pairedIn(batch.map(({ path }) => path))})`
    : `a.own IS NOT DISTINCT FROM f.own AND NOT ${isIn(isPurged)}`
  const [numbers, positions] = await withStoredCopies(runtime, batch, false, paths =>
    engine.integers(`SELECT DISTINCT (a.id >> ${ROW_BITS})::INTEGER, (a.id % ${2 ** ROW_BITS})::INTEGER
      FROM (SELECT id, ${versionColumns(cycle, 0)} FROM ${sideRows({ paths, columns: cycle.evolved.map(({ old }) => old) })}) a
      JOIN ${present} f USING (key)
      WHERE CASE WHEN ${isIn(({ path }) => statusOf(path).isOutdated)} THEN ${isPresent} ELSE ${comesFirst} AND NOT (${isPresent}) END
      ORDER BY ALL`),
  )
  return [...new Set(numbers)].flatMap(number => {
    const status = statusOf(batch[number].path)
    const own = Uint32Array.from(positions.subarray(numbers.indexOf(number), numbers.lastIndexOf(number) + 1))
    return partsOf(batch[number], [{ positions: own, status: { ...status, isOutdated: !status.isOutdated } }])
  })
}

/**
 * Commits the marks for the versions that a cycle's rows outdate, and takes them off those that are present again. It says
 * whether any has changed. A comparison of all files gives `matched`, which spares reading them again.
 */
export async function markOutdated(table: Table, cycle: FetchedWork, matched?: Matched): Promise<boolean> {
  const { runtime } = table
  const gained = cycle.fetched.filter(file => cycle.isWhole || hasGained(file))
  const list = versionColumns(cycle, 1)
  if (runtime.isDry || gained.length === 0 || !list) return false
  const suspects = matched
    ? filesOf(table).filter(({ path }) => matched.withGone.has(path) || statusOf(path).isOutdated)
    : suspectsOf(table, cycle, gained)
  const listed = intactFiles(suspects, await healthOf(table, suspects)).map(({ path }) => table.listed(path))
  if (listed.length === 0) return false
  const [engine, own] = [await runtime.engine('streaming'), helperName(`present${++serial}`)]
  try {
    const columns = cycle.evolved.map(({ column }) => column)
    if (!matched?.fetchedRows)
      await engine.run(
        `CREATE TABLE ${own} AS SELECT ${list} FROM ${sideRows({ paths: gained.map(({ file }) => file), columns })}`,
      )
    const batches = batchesOf(await openFiles(runtime, listed, table))
    const found = await mapSettled(batches, 1, batch =>
      partsToChange(table, cycle, batch, matched?.fetchedRows ?? own, matched),
    )
    const parts = found.flat()
    if (parts.length > 0) await Transaction.run(table, transaction => writeParts(transaction, parts))
    return parts.length > 0
  } finally {
    await engine.run(`DROP TABLE IF EXISTS ${own}`).catch(() => {})
  }
}
