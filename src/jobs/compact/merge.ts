// Merges a table's small files.
import { posix } from 'node:path'

import { groupBy, mapSettled } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Runtime, StagedRows } from '../../run/runtime.js'
import { fixedSchema, identifier, readParquet } from '../../parquet/sql.js'
import { type Column, sourceNameOf, withExact, withRole, written } from '../../schema/column.js'
import { addToExact } from '../../schema/exact.js'
import type { TableFile } from '../../table/state/entries.js'
import { Transaction } from '../../table/transaction.js'
import { type OpenFile, openFiles, withCopies } from '../../table/files.js'
import type { Tidied } from './tidied.js'

/** While a partition still gains files, this many of one tier are merged. So a row is written again only a few times. */
const TIER_FILES = 16
/** Bounds the files that one query reads. */
const MOST_FILES = 10_000
/** What a file takes besides its rows, for each column. A merged file has that only once. */
const FOOTER_BYTES = 200
const TAIL_BYTES = 1 << 15

type Entry = [path: string, file: TableFile]

/** What merging has done. */
export interface Merged {
  /** The files that were merged, and their size. */
  files: number
  bytes: number
  written: StagedRows[]
}

/** The files that may be merged, by partition and in order. */
export function partitionsOf(
  files: Iterable<Entry>,
  { rank, needsOrder }: Pick<Tidied, 'rank' | 'needsOrder'>,
): Entry[][] {
  const own = [...files].filter(
    ([, { foreign, removed, isReordered }]) => !foreign && !removed && !(needsOrder && isReordered),
  )
  const sorted = own
    .map(entry => ({ entry, rank: rank(entry[0]) }))
    .sort((a, b) => a.rank - b.rank || (a.entry[0] < b.entry[0] ? -1 : 1))
  return [
    ...groupBy(
      sorted.map(({ entry }) => entry),
      ([path]) => posix.dirname(path),
    ).values(),
  ]
}

/** Runs of a partition's files that fit in one. A file of half that size or more stays as it is. */
export function groupsOf(files: Entry[], fileBytes: number, columns: number): Entry[][] {
  const groups: Entry[][] = [[]]
  let total = 0
  for (const entry of files.filter(([, { bytes }]) => bytes < fileBytes / 2)) {
    const { bytes } = entry[1]
    const share = Math.max(bytes - columns * FOOTER_BYTES, bytes / 4)
    if (total + share > fileBytes || groups.at(-1)!.length === MOST_FILES) {
      groups.push([])
      total = 0
    }
    groups.at(-1)!.push(entry)
    total += share
  }
  return groups.filter(group => group.length > 1)
}

/** The query for the rows of some files. NULL stands for null only where a file's footer says so, so those nulls go to `_exact`. */
function rowsIn(files: OpenFile[], paths: string[], schema: Column[], tellsNulls: boolean): string {
  const columns = written(schema)
  const isLevel = files.every(file => file.columns.length === columns.length)
  if (isLevel && !tellsNulls) return `FROM ${readParquet(paths)}`
  const cell = (column: Column): string => (columns.includes(column) ? `c${columns.indexOf(column)}` : 'NULL')
  const whole = withRole(columns, 'payload')
  const entries = schema.flatMap((column): [string, string][] => {
    const listing = [...files.keys()].filter(
      index => !column.role && files[index].footer!.nullKeys?.includes(sourceNameOf(column)),
    )
    const isNull = `file_index IN (${listing}) AND ${cell(column)} IS NULL${whole ? ` AND ${cell(whole)} IS NULL` : ''}`
    return tellsNulls && listing.length > 0 ? [[column.name, `CASE WHEN ${isNull} THEN 'null' END`]] : []
  })
  const list = columns.map(
    column =>
      `${column.role === 'exact' ? addToExact(cell(column), entries) : cell(column)} AS ${identifier(column.name)}`,
  )
  return `SELECT ${list.join(', ')} FROM ${readParquet(paths, fixedSchema(columns.map(column => ({ ...column, as: cell(column) }))))}`
}

/** Opens those of some files that the user has not removed. One that has the very footer of the one before is taken to be like it, which spares parsing thousands. */
async function openGroup({ table }: Tidied, paths: string[]): Promise<OpenFile[]> {
  const { runtime } = table
  let last: { file: OpenFile; text: Buffer } | undefined
  const files = await mapSettled(paths, 16, async (path): Promise<OpenFile | undefined> => {
    const [key, recorded] = [table.keyOf(path), table.file(path)!]
    const { bytes, rows } = recorded
    const tail = await runtime.store.read(key, { start: Math.max(bytes - TAIL_BYTES, 0), end: bytes })
    if (!tail) return undefined
    if (last && tail.includes(last.text))
      return {
        ...last.file,
        path,
        key,
        bytes,
        rows,
        recorded,
        plainBytes: (last.file.plainBytes * bytes) / last.file.bytes,
      }
    const [file] = await openFiles(runtime, [{ path, key, bytes }], table)
    last = file.footerText === undefined ? last : { file, text: Buffer.from(file.footerText) }
    return file
  })
  return files.filter(file => file !== undefined)
}

const nullsOf = ({ footer }: OpenFile): string => JSON.stringify(footer!.nullKeys?.toSorted() ?? [])

/** Whether rows are in order of time already, as most are. Finding that out takes far less than sorting them. */
async function isSorted(runtime: Runtime, rows: string, time: string): Promise<boolean> {
  const steps = `SELECT ${time} AS own, lag(${time}) OVER () AS before FROM ${rows}`
  const engine = await runtime.engine()
  return !(await engine.firstRow(['true'], `FROM (${steps}) WHERE own IS NULL OR own < before`))[0]
}

/** Merges some files into one, in one transaction. */
async function merge(tidied: Tidied, files: OpenFile[]): Promise<StagedRows> {
  const { table } = tidied
  const { runtime } = table
  const tellsNulls = new Set(files.map(nullsOf)).size > 1
  if (tellsNulls && !withRole(table.schema, 'exact')) {
    await Transaction.run(table, transaction => transaction.evolve(withExact(table.schema)))
    files = await openGroup(
      tidied,
      files.map(({ path }) => path),
    )
  }
  const columns = written(table.schema)
  return Transaction.run(table, transaction =>
    withCopies(runtime, files, true, async local => {
      const rows = `(${rowsIn(files, local, table.schema, tellsNulls)})`
      const time = tidied.timeOf(columns)
      const count = files.reduce((sum, file) => sum + file.rows, 0)
      const footer = transaction.footer({
        nullKeys: tellsNulls ? undefined : files[0].footer!.nullKeys,
        hasOldRows: files.some(file => file.footer!.hasOldRows) || undefined,
      })
      const staged = await transaction.add(
        await tidied.merged(transaction, files),
        {
          select: `FROM ${rows}${time && !(await isSorted(runtime, rows, time)) ? ` ORDER BY ${time}` : ''}`,
          footer,
          count,
          rowBytes: files.reduce((sum, file) => sum + file.plainBytes, 1) / Math.max(count, 1),
          compression: files[0].compression,
        },
        { tier: Math.max(...files.map(({ recorded }) => recorded!.tier ?? 0)) + 1 },
      )
      for (const { path } of files) transaction.remove(path)
      transaction.keepRows()
      await tidied.changed?.(transaction)
      return staged
    }),
  )
}

/** Merges each of some groups. Files that the user has removed are left out. */
export async function mergeAll(tidied: Tidied, groups: Entry[][], onMerged?: (rows: number) => void): Promise<Merged> {
  const done: Merged = { files: 0, bytes: 0, written: [] }
  for (const group of groups) {
    const files = await openGroup(
      tidied,
      group.map(([path]) => path),
    )
    if (files.length < 2) continue
    const staged = await merge(tidied, files)
    done.files += files.length
    done.bytes += files.reduce((sum, { bytes }) => sum + bytes, 0)
    done.written.push(staged)
    onMerged?.(staged.rows)
  }
  return done
}

/** What a running export does by itself: it merges each partition whose files are all quiet. Without partitions, and in a Delta table, it merges by tier too. */
export async function compactQuiet(
  tidied: Tidied,
  fileBytes: number,
  isQuiet: (path: string) => boolean,
): Promise<void> {
  const { table } = tidied
  const most = Math.min(fileBytes, tidied.mostBytes ?? Infinity)
  for (;;) {
    const groups = partitionsOf(table.files(), tidied).flatMap(files => {
      const isPartition = files[0][0].includes('/')
      if (isPartition && files.every(([path]) => isQuiet(path))) return groupsOf(files, most, table.schema.length)
      if (isPartition && table.format !== 'delta') return []
      const small = files.filter(([, { bytes }]) => bytes < most / 2)
      const full = [...groupBy(small, ([, { tier }]) => tier).values()].filter(tier => tier.length >= TIER_FILES)
      return full.flatMap(tier => groupsOf(tier, most, table.schema.length))
    })
    const { files, written } = await mergeAll(tidied, groups)
    if (files === 0) return
    table.runtime.log[table.format === 'delta' ? 'debug' : 'info'](
      `Merged ${formatCount(files, 'file')} in ${table.locate()} into ${formatCount(written.length)}.`,
    )
  }
}
