// Of the versions of a key, readers take the one with the highest time. So when a row's time goes back, the versions
// with later times are marked as outdated.
import { END_MS, overlap, type Span, UNDATED } from '../../../common/spans.js'
import type { Timing } from '../../../sources/postgres/changes/window-queries.js'
import { batchesOf, openFiles, withStoredCopies } from '../../../table/files.js'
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
import { comparable, ROW_BITS, sideRows } from './rows.js'

/** What a cycle has fetched. */
interface Cycle extends Pick<Due, 'stretches' | 'unfetched'> {
  evolved: Evolved[]
  timing: Timing
  isWhole: boolean
  fetched: Fetched[]
}

/** Whether a fetched file may have a key, or a time of one, that the table lacked at the last check. */
const hasGained = ({ windows }: Fetched): boolean =>
  windows.some(({ window, fingerprint }) => window?.checked?.sum !== fingerprint.sum)

/** The files that may hold a version which comes before a row in some fetched files, though that is the present one. */
function suspectsOf(table: Table, { stretches, unfetched, isWhole }: Cycle, gained: Fetched[]): ArchiveFile[] {
  const files = filesOf(table)
  if (isWhole) return files
  const changed = [...stretches, ...unfetched.map(([window]) => window)].sort((a, b) => a.start - b.start)
  const own = unpurged(files)
  const suspects = new Set([...files.filter(isPurged), ...filesWithGoneRows(table, own), ...filesWithin(own, changed)])
  // an undated row comes last, whatever the others' times
  const later: Span = { start: gained.at(-1)!.end > END_MS ? -Infinity : gained[0].start, end: UNDATED.end }
  return [...suspects].filter(file => overlap(file, later))
}

/** Commits the marks for the versions that a cycle's rows outdate, and takes them off those that are present again. */
export async function markOutdated(table: Table, cycle: Cycle): Promise<void> {
  const { runtime } = table
  const { evolved, timing } = cycle
  const key = [...evolved.keys()].filter(index => evolved[index].plan?.source.inPrimaryKey)
  const times = [timing.timestamp, timing.fallback].flatMap(source =>
    source ? evolved.findIndex(({ plan }) => plan?.source === source) : [],
  )
  const gained = cycle.fetched.filter(file => cycle.isWhole || hasGained(file))
  const isKnown = (index: number): boolean => Boolean(evolved[index].old)
  if (runtime.isDry || gained.length === 0 || key.length === 0 || times.length === 0 || !key.every(isKnown)) return

  const list = (side: 0 | 1): string => {
    const texts = key.map(index => {
      const { old, column, retyped } = evolved[index]
      return comparable(`c${index}`, old!.type, column.type, Boolean(retyped))[side]
    })
    const cells = times.map(index => (side === 1 || isKnown(index) ? `TRY_CAST(c${index} AS TIMESTAMP)` : 'NULL'))
    return `id, [${texts}] AS key, ${cells[0]} AS own, coalesce(${cells}) AS time`
  }
  const present = sideRows({ paths: gained.map(({ file }) => file), columns: evolved.map(({ column }) => column) })
  const suspects = suspectsOf(table, cycle, gained)
  const listed = intactFiles(suspects, await healthOf(table, suspects)).map(({ path }) => table.listed(path))
  const engine = await runtime.engine('streaming')
  const parts: FilePart[] = []
  for (const batch of batchesOf(await openFiles(runtime, listed, table))) {
    const isIn = (test: (file: { path: string }) => unknown): string =>
      `(a.id >> ${ROW_BITS}) IN (${[-1, ...[...batch.keys()].filter(number => test(batch[number]))]})`
    const comesFirst = `coalesce(a.time > f.time OR a.time = f.time AND a.own IS NOT NULL AND f.own IS NULL, a.time IS NOT NULL)`
    const isPresent = `a.own IS NOT DISTINCT FROM f.own AND NOT ${isIn(isPurged)}`
    const [numbers, positions] = await withStoredCopies(runtime, batch, false, paths =>
      engine.integers(`SELECT DISTINCT (a.id >> ${ROW_BITS})::INTEGER, (a.id % ${2 ** ROW_BITS})::INTEGER
        FROM (SELECT ${list(0)} FROM ${sideRows({ paths, columns: evolved.map(({ old }) => old) })}) a
        JOIN (SELECT ${list(1)} FROM ${present}) f USING (key)
        WHERE CASE WHEN ${isIn(({ path }) => statusOf(path).isOutdated)} THEN ${isPresent} ELSE ${comesFirst} AND NOT (${isPresent}) END
        ORDER BY ALL`),
    )
    for (const number of new Set(numbers)) {
      const status = statusOf(batch[number].path)
      const own = Uint32Array.from(positions.subarray(numbers.indexOf(number), numbers.lastIndexOf(number) + 1))
      parts.push(...partsOf(batch[number], [{ positions: own, status: { ...status, isOutdated: !status.isOutdated } }]))
    }
  }
  if (parts.length > 0) await Transaction.run(table, transaction => writeParts(transaction, parts))
}
