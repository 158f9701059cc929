// Merges a table's small files, and follows other engines that have done so.
import { DamageError, ExportError } from '../common/errors.js'
import { partitionOf } from '../common/partitions.js'
import { mapSettled } from '../common/tasks.js'
import { formatCount } from '../common/units.js'
import { fixedSchema, identifier, readParquet } from '../parquet/sql.js'
import { copyOf, sumOfRows } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { type Column, sourceNameOf, withExact, withRole, written } from '../schema/column.js'
import { addToExact } from '../schema/exact.js'
import { idsPath, withIdsOf } from './event-ids.js'
import { checkIntact, type OpenFile, openFiles, rowsOfFiles } from './files.js'
import type { ExternalCompaction, StagedFile } from './formats/format.js'
import { rowTime } from './identity.js'
import { LAYOUTS } from './layouts.js'
import { quietGroups } from './merge-plan.js'
import { stampOf, statusOf, statusSuffix } from './names.js'
import { readPurgeLog, unfoldedPaths } from './purge-log.js'
import type { FileHistory } from './state/entries.js'
import type { Table } from './table.js'
import { Transaction } from './transaction.js'

const TAIL_BYTES = 1 << 15

/** What merging has done. */
export interface Merged {
  /** The files that were merged, and their size. */
  files: number
  bytes: number
  written: StagedFile[]
}

/** The history of a file that has the rows of some others. */
function mergedHistory(table: Table, paths: string[]): FileHistory {
  const files = paths.map(path => table.file(path)!)
  const stamps = paths.flatMap((path, index) => [stampOf(path), ...(files[index].covers ?? [])]).sort((a, b) => a - b)
  const shared = <K extends keyof FileHistory>(key: K): FileHistory[K] =>
    files.every(each => each[key] === files[0][key]) ? files[0][key] : undefined
  return {
    tier: files.reduce((most, { tier = 0 }) => Math.max(most, tier), 0) + 1,
    sourcePartition: shared('sourcePartition'),
    shard: shared('shard'),
    covers: table.descriptor!.kind === 'dataset' ? [stamps[0], stamps.at(-1)!] : undefined,
    isUnindexed: files.some(({ isUnindexed }) => isUnindexed) || undefined,
  }
}

/** The query for the rows of some files. NULL stands for null only where a file's footer says so, so those nulls go to `_exact`. */
function unionOf(files: OpenFile[], paths: string[], schema: Column[], nullsDiffer: boolean): string {
  const columns = written(schema)
  if (!nullsDiffer && files.every(file => file.columns.length === columns.length)) return `FROM ${readParquet(paths)}`
  const cell = (column: Column): string => (columns.includes(column) ? `c${columns.indexOf(column)}` : 'NULL')
  const whole = withRole(columns, 'payload')
  const entries = schema.flatMap((column): [string, string][] => {
    const listing = [...files.keys()].filter(
      index => !column.role && files[index].footer!.nullKeys?.includes(sourceNameOf(column)),
    )
    const isNull = `file_index IN (${listing}) AND ${cell(column)} IS NULL${whole ? ` AND ${cell(whole)} IS NULL` : ''}`
    return nullsDiffer && listing.length > 0 ? [[column.name, `CASE WHEN ${isNull} THEN 'null' END`]] : []
  })
  const list = columns.map(
    column =>
      `${column.role === 'exact' ? addToExact(cell(column), entries) : cell(column)} AS ${identifier(column.name)}`,
  )
  return `SELECT ${list.join(', ')} FROM ${readParquet(paths, fixedSchema(columns.map(column => ({ ...column, as: cell(column) }))))}`
}

/**
 * Opens those of some files that the user has not removed. Parsing thousands of footers is slow, so a file that has our
 * part of the footer in common with the one before is taken to be like that one.
 */
async function openGroup(table: Table, paths: string[]): Promise<OpenFile[]> {
  const { runtime } = table
  let last: { file: OpenFile; text: Buffer } | undefined
  const files = await mapSettled(paths, 16, async (path): Promise<OpenFile | undefined> => {
    const [listed, recorded] = [table.listed(path), table.file(path)!]
    const { bytes, rows } = recorded
    const tail = await runtime.store.read(listed.key, { start: Math.max(bytes - TAIL_BYTES, 0), end: bytes })
    if (!tail) return undefined
    const deleted = table.deletedRowsOf(listed)
    if (last && tail.includes(last.text))
      return {
        ...last.file,
        ...listed,
        rows,
        deleted,
        recorded,
        plainBytes: (last.file.plainBytes * bytes) / last.file.bytes,
      }
    const [file] = await openFiles(runtime, [listed], table)
    last = file.footerText === undefined ? last : { file, text: Buffer.from(file.footerText) }
    return file
  })
  return files.filter(file => file !== undefined)
}

/** Whether rows are in order of time already, as most are. Finding that out takes far less than sorting them. */
async function isSorted(runtime: Runtime, rows: string, time: string): Promise<boolean> {
  const steps = `SELECT ${time} AS own, lag(${time}) OVER () AS before FROM ${rows}`
  const engine = await runtime.engine()
  return !(await engine.firstRow(['true'], `FROM (${steps}) WHERE own IS NULL OR own < before`))[0]
}

/** Gives a merged file a file of ids, and removes those that no other file needs. */
async function mergeIds(transaction: Transaction, files: OpenFile[], path: string): Promise<void> {
  await withIdsOf(transaction.table, files, select =>
    transaction.addDocument(idsPath(stampOf(path)), { select, footer: { columns: [] }, mode: 'streaming' }),
  )
  const needed = new Set(transaction.paths().flatMap(each => transaction.file(each)!.idStamps ?? stampOf(each)))
  for (const stamp of files.map(file => stampOf(file.path)))
    if (!needed.has(stamp)) transaction.removeDocument(idsPath(stamp))
}

/** Merges some files into one, in one transaction. Files that hold no row just go. */
async function merge(table: Table, files: OpenFile[]): Promise<StagedFile | undefined> {
  const paths = files.map(({ path }) => path)
  const nullsDiffer = new Set(files.map(({ footer }) => JSON.stringify(footer!.nullKeys?.toSorted() ?? []))).size > 1
  if (nullsDiffer && !withRole(table.schema, 'exact')) {
    await Transaction.run(table, transaction => transaction.evolve(withExact(table.schema)))
    return merge(table, await openGroup(table, paths))
  }
  return Transaction.run(table, async transaction => {
    const { kind, hasIdFiles } = table.descriptor!
    const [count, time] = [sumOfRows(files), rowTime(table)]
    const path = LAYOUTS[kind].mergedPath(table, transaction, paths)
    const footer = transaction.footer({
      nullKeys: nullsDiffer ? undefined : files[0].footer!.nullKeys,
      hasOldRows: files.some(file => file.footer!.hasOldRows) || undefined,
    })
    const rowBytes = files.reduce((sum, file) => sum + file.plainBytes, 1) / Math.max(count, 1)
    const staged = await transaction.rewrite(
      files,
      async local => {
        const rows = `(${unionOf(files, local, table.schema, nullsDiffer)})`
        const order = time && !(await isSorted(table.runtime, rows, time)) ? ` ORDER BY ${time}` : ''
        return { select: `FROM ${rows}${order}`, footer, count, rowBytes }
      },
      { path, history: mergedHistory(table, paths) },
    )
    if (hasIdFiles) await mergeIds(transaction, files, path)
    transaction.changesRows = false
    return staged
  })
}

/** Merges each of some groups of paths. Files that the user has removed are left out. */
export async function mergeGroups(
  table: Table,
  groups: string[][],
  onMerged?: (rows: number) => void,
): Promise<Merged> {
  const done: Merged = { files: 0, bytes: 0, written: [] }
  for (const group of groups) {
    const files = await openGroup(table, group)
    if (files.length < 2) continue
    const staged = await merge(table, files)
    done.files += files.length
    done.bytes += files.reduce((sum, { bytes }) => sum + bytes, 0)
    if (staged) done.written.push(staged)
    onMerged?.(sumOfRows(files))
  }
  return done
}

/** Writes each file again that has rows which are marked as deleted, and adds that to what has been `done`. */
export async function rewriteMarked(table: Table, done: Merged): Promise<void> {
  const marked = [...table.files()].flatMap(([, file]) => (file.marks ? file : []))
  await Transaction.run(table, async transaction => {
    done.written.push(...(await transaction.rewriteMarked()))
    transaction.changesRows = false
  })
  done.files += marked.length
  done.bytes += marked.reduce((sum, { bytes }) => sum + bytes, 0)
}

/** What a running export does after a commit, if it `isAsked` to or if the table's readers take a merge for no change. */
export async function autoCompact(
  table: Table,
  { fileBytes, isAsked, isQuiet }: { fileBytes: number; isAsked?: boolean; isQuiet(path: string): boolean },
): Promise<void> {
  const due = (): string[][] => quietGroups(table, fileBytes, isQuiet)
  while ((isAsked || table.format.hasLog) && due().length > 0) {
    await refreshTable(table)
    const { files, written } = await mergeGroups(table, due())
    if (files === 0) return
    table.runtime.log[table.format.hasLog ? 'debug' : 'info'](
      `Merged ${formatCount(files, 'file')} in ${table.locate()} into ${formatCount(written.length)}.`,
    )
  }
}

/** Follows what other engines have done to a table that has been open for a while. */
export async function refreshTable(table: Table): Promise<void> {
  table.keepListing(undefined)
  if (await table.writer.refresh()) await takeInExternalCompactions(table)
}

/** Puts files back that another engine has merged, for where the merged ones would not tell which rows were purged, or their folder. */
async function undoCompaction(table: Table, { replaced, files }: ExternalCompaction): Promise<void> {
  await Transaction.run(table, async transaction => {
    await mapSettled(replaced, 4, path =>
      table.runtime.withFiles([table.keyOf(path)], async ([local]) => {
        if (!local)
          throw new DamageError(
            `Another engine has merged rows of ${table.locate()} that differ in status or folder, and deleted ${table.locate(path)}, which told them apart. Restore that file.`,
          )
        checkIntact(table, path, local)
        await transaction.add(path, copyOf(local, table.file(path)!.rows))
      }),
    )
    transaction.removeExternal(files)
    transaction.changesRows = false
  })
  table.runtime.log.warn(
    `Undid another engine's merge in ${table.locate()}, which had mixed rows of different status or folder.`,
  )
}

/** Writes the files that another engine has merged once more, so that they have our footers, checksums and names. */
export async function takeInExternalCompactions(table: Table): Promise<void> {
  const { runtime } = table
  const columns = written(table.schema)
  const list = columns.map(({ name, type }) => `${identifier(name)}::${type} AS ${identifier(name)}`)
  for (const compaction of table.externalCompactions()) {
    const { replaced, files: listed } = compaction
    const files = await openFiles(runtime, listed, table)
    if (replaced.length === 0 || sumOfRows(files) !== sumOfRows(replaced.map(path => table.file(path)!)))
      throw new ExportError(
        `${table.locate()} has files of another engine whose rows are not known here. Export to another output.`,
      )
    const unfolded = unfoldedPaths(table, await readPurgeLog(table))
    const groups = new Set(replaced.map(path => `${partitionOf(path)} ${statusSuffix(statusOf(path))}`))
    if (groups.size > 1 || replaced.some(path => unfolded.includes(path))) {
      await undoCompaction(table, compaction)
      continue
    }
    const { kind, hasIdFiles } = table.descriptor!
    const { rank, mergedPath } = LAYOUTS[kind]
    const paths = replaced.sort((a, b) => rank(a) - rank(b))
    // the rows no longer tell which id is whose, so the files of ids stay as they are
    const idStamps = hasIdFiles ? paths.flatMap(path => table.file(path)!.idStamps ?? stampOf(path)) : undefined
    const history = { ...mergedHistory(table, paths), isReordered: true, idStamps }
    await Transaction.run(table, async transaction => {
      for (const file of files)
        await transaction.rewrite(
          [file],
          async local => ({
            select: `SELECT ${list.join(', ')} FROM ${rowsOfFiles(local, file.columns, columns)}`,
            footer: transaction.footer(),
            mode: 'streaming',
          }),
          { path: mergedPath(table, transaction, paths), history },
        )
      for (const path of paths) transaction.remove(path)
      transaction.removeExternal(listed)
      transaction.changesRows = false
    })
    runtime.log.info(
      `Took in ${formatCount(files.length, 'file')} that another engine has merged in ${table.locate()}.`,
    )
  }
}
