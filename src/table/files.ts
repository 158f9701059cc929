// Opens stored files, and checks them against what is on record.
import { statSync } from 'node:fs'
import { copyFile } from 'node:fs/promises'
import { isDeepStrictEqual } from 'node:util'

import { checksumOf } from '../common/checksum.js'
import { DamageError, ExportError, messageOf } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { removePath } from '../common/temp-folder.js'
import { formatCount, MIB } from '../common/units.js'
import { type FileFacts, readFacts } from '../parquet/footer.js'
import { sealOf } from '../parquet/seal.js'
import { fixedSchema, helperName, identifier, readParquet } from '../parquet/sql.js'
import { compressionOf } from '../run/copy.js'
import type { Compression } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { type Column, UNTYPED, written } from '../schema/column.js'
import type { DeletedRows, ListedFile } from './formats/format.js'
import type { TableFile, TableFooter, TableSettings } from './state/entries.js'
import { footerOf } from './state/format-1.js'
import type { TableView } from './table.js'

const ROW = helperName('position')
const BATCH_FILES = 256
const BATCH_BYTES = 256 * MIB

/** A file with what its footer and its table say of it. */
export interface OpenFile extends ListedFile {
  /** Without those that are marked as deleted. */
  rows: number
  deleted?: DeletedRows
  /** Set to get copies that hold only the deleted rows, instead of only the others. */
  onlyDeleted?: boolean
  plainBytes: number
  groupStarts: number[]
  hasRequired: boolean
  /** Another tool's file has no footer. */
  footer?: TableFooter
  /** Set if the footer is not its own, since another engine has written it for a table. */
  isExternal?: boolean
  /** Kept only for a file that is opened alone. */
  footerText?: string
  columns: Column[]
  compression?: Compression
  recorded?: TableFile
  /** Set if readers go by field ids, and those give its columns other names than it has. These are the names by id. */
  fieldNames?: ReadonlyMap<number, string>
}

/** With those that are marked as deleted. */
export const storedRowsOf = ({ rows, deleted }: OpenFile): number => rows + (deleted?.count ?? 0)

/** A file is not the one that was listed, since a writer has replaced or removed it. */
class ChangedError extends ExportError {
  constructor(place: string) {
    super(
      `${place} was replaced or removed while it was read, or is damaged. Run again and, if this repeats, run verify.`,
    )
  }
}

async function columnsOfForeign(runtime: Runtime, { key }: ListedFile): Promise<Column[]> {
  const engine = await runtime.engine()
  return runtime.withFiles([key], async paths => {
    if (paths.length === 0) throw new ChangedError(runtime.store.locate(key))
    const [names, types] = await engine.columns(`DESCRIBE FROM ${readParquet(paths)}`, 0, 1).catch(error => {
      runtime.signal.throwIfAborted()
      throw damaged(runtime.store.locate(key), messageOf(error).replace(/\.$/, ''))
    })
    return names.map((name, index) => ({
      name: String(name),
      type: String(types[index]).replaceAll('TIMESTAMP WITH TIME ZONE', 'TIMESTAMPTZ'),
    }))
  })
}

/** A file that another engine has merged holds the rows of its table, with those of its columns that it names. */
function footerFor({ fields }: FileFacts, table: TableView | undefined): TableFooter | undefined {
  if (!table?.format.hasLog || table.schema.length === 0) return undefined
  const own = fields.filter(({ isColumn }) => isColumn)
  const names = new Set(own.map(({ name, id }) => (table.fieldNames?.get(id!) ?? name).toLowerCase()))
  return {
    columns: written(table.schema).filter(({ name }) => names.has(name.toLowerCase())),
    settings: table.settings,
  }
}

/** Other engines spell names in their own way in a file, such as `a_x20b` for `a b`. */
function fieldNamesFor({ fields }: FileFacts, table: TableView | undefined): OpenFile['fieldNames'] {
  const names = table?.fieldNames
  return names && fields.some(({ name, id }) => names.get(id!)?.toLowerCase() !== name.toLowerCase())
    ? names
    : undefined
}

/** Reads the footers of some files. Those with the same columns share the list. With `onError`, a file that fails is left out. */
export async function openFiles(
  runtime: Runtime,
  files: ListedFile[],
  table?: TableView,
  onError?: (error: unknown) => void,
): Promise<OpenFile[]> {
  const schemas = new Map<string, Column[]>()
  const open = async (file: ListedFile): Promise<OpenFile> => {
    const facts = await readFacts(runtime.store, file)
    const footer = footerOf<TableSettings>(facts) ?? footerFor(facts, table)
    if (footer && !footer.columns?.every?.(({ name, type }) => name && type))
      throw new DamageError(`${runtime.store.locate(file.key)} has a damaged footer. Restore it.`)
    const own = footer?.columns ?? (await columnsOfForeign(runtime, file))
    const text = JSON.stringify(own)
    const columns = schemas.get(text) ?? schemas.set(text, own).get(text)!
    const [compression, deleted] = [compressionOf(facts.codec), table?.deletedRowsOf(file)]
    return {
      ...file,
      rows: facts.rows - (deleted?.count ?? 0),
      deleted,
      plainBytes: facts.plainBytes,
      groupStarts: deleted ? [0] : facts.groupStarts,
      hasRequired: facts.hasRequired,
      footerText: files.length === 1 ? facts.footerText : undefined,
      footer: footer && { ...footer, columns },
      columns,
      compression,
      recorded: table?.file(file.path),
      isExternal: !facts.footer && footer !== undefined,
      fieldNames: fieldNamesFor(facts, table),
    }
  }
  return (await mapSettled(files, 16, file => open(file).catch(onError))).filter(file => file !== undefined)
}

/** Splits files into runs that one query can read: those that follow each other and say the same of their columns. */
export function batchesOf<T extends OpenFile>(files: T[]): T[][] {
  const batches: T[][] = []
  let bytes = 0
  for (const file of files) {
    const batch = batches.at(-1)
    const isAlike =
      isDeepStrictEqual(batch?.[0].columns, file.columns) &&
      isDeepStrictEqual(batch![0].footer?.nullKeys, file.footer?.nullKeys)
    const fits = isAlike && batch!.length < BATCH_FILES && bytes + file.bytes <= BATCH_BYTES
    if (fits) batch!.push(file)
    else batches.push([file])
    bytes = (fits ? bytes : 0) + file.bytes
  }
  return batches
}

/** Why the local copy of a file is not what was written, if it is not. */
export function damageOf(file: OpenFile, path: string): string | undefined {
  const { recorded, footer, rows } = file
  const { size } = statSync(path)
  if (recorded && !recorded.foreign && !recorded.removed) {
    if (recorded.bytes !== size)
      return `it has ${formatCount(size, 'byte')}, and was written with ${formatCount(recorded.bytes)}`
    if (recorded.crc32 !== undefined && recorded.crc32 !== checksumOf(path)) return 'it fails its checksum'
    if (recorded.rows + (recorded.marks?.count ?? 0) !== storedRowsOf(file))
      return `it has ${formatCount(rows, 'row')}, and was written with ${formatCount(recorded.rows)}`
  }
  // a flipped bit can hide the whole footer from a parser, and the file would pass for another tool's
  const isSealed = footer ? (footer.crc32 ?? 'export' in footer) : !recorded && sealOf(path)
  return isSealed && (!footer?.crc32 || footer.crc32 !== sealOf(path)) ? 'it fails its checksum' : undefined
}

const damaged = (place: string, damage: string): DamageError =>
  new DamageError(`${place} is damaged: ${damage}. Restore it or, in a plain folder, move it away.`)

/** Fails if the local copy of a table's file has not the checksum that is on record. */
export function checkIntact(table: TableView, path: string, local: string): void {
  const { crc32 } = table.file(path)!
  if (crc32 !== undefined && crc32 !== checksumOf(local)) throw damaged(table.locate(path), 'it fails its checksum')
}

/** Runs a task on local files, with a new one in place of each in which another engine has given the columns other names. */
async function withOwnNames<T>(
  runtime: Runtime,
  files: OpenFile[],
  paths: string[],
  task: (paths: string[]) => Promise<T>,
): Promise<T> {
  const renamed = files.map(({ fieldNames, isExternal }, index) =>
    fieldNames && isExternal ? runtime.temp.path() : paths[index],
  )
  const made = [...renamed.keys()].filter(index => renamed[index] !== paths[index])
  try {
    for (const index of made) {
      await copyFile(paths[index], renamed[index])
      ;(await import('../parquet/field-ids.js')).setFieldNames(renamed[index], files[index].fieldNames!)
    }
    return await task(renamed)
  } finally {
    await Promise.all(made.map(index => removePath(renamed[index])))
  }
}

/** Runs a task on local copies of files as they are stored. With `isChecked` it first fails on one that is damaged. */
export async function withStoredCopies<T>(
  runtime: Runtime,
  files: OpenFile[],
  isChecked: boolean,
  task: (paths: string[]) => Promise<T>,
): Promise<T> {
  const keys = files.map(({ key }) => key)
  return runtime.withFiles(keys, async (paths, found) => {
    const checkSizes = (): void => {
      const changed = files.find(
        ({ key, bytes }, index) =>
          found[index] !== key || statSync(paths[index], { throwIfNoEntry: false })?.size !== bytes,
      )
      if (changed) throw new ChangedError(runtime.store.locate(changed.key))
    }
    checkSizes()
    for (const [index, file] of isChecked ? files.entries() : []) {
      const damage = damageOf(file, paths[index])
      if (damage) throw damaged(runtime.store.locate(file.key), damage)
    }
    // on a disk the copies are links, which lead to whatever has the name now
    return withOwnNames(runtime, files, paths, task).finally(checkSizes)
  })
}

/** Runs a task on those copies, with a new one in place of each that has rows which are marked as deleted. */
export async function withoutDeleted<T>(
  runtime: Runtime,
  files: OpenFile[],
  paths: string[],
  task: (paths: string[]) => Promise<T>,
): Promise<T> {
  const temporary: string[] = []
  const filtered = async ([index, file]: [number, OpenFile]): Promise<string> => {
    const { deleted, onlyDeleted, footer, columns, compression } = file
    if (!deleted) return paths[index]
    const copy = runtime.temp.path()
    temporary.push(copy)
    await runtime.withLines(await deleted.positions(), positions => {
      const select = `SELECT * EXCLUDE (${ROW}) FROM (SELECT *, row_number() OVER () - 1 AS ${ROW} FROM ${readParquet([paths[index]])})
        WHERE ${ROW} ${onlyDeleted ? 'IN' : 'NOT IN'} (SELECT line::BIGINT FROM (${positions}))`
      return runtime.copy({ select, footer: footer ?? { columns }, compression, mode: 'streaming' }, copy)
    })
    return copy
  }
  try {
    return await task(await mapSettled(files.entries(), 2, filtered))
  } finally {
    await Promise.all(temporary.map(removePath))
  }
}

/** Runs a task on local copies of files, with the rows that readers get of them. */
export async function withCopies<T>(
  runtime: Runtime,
  files: OpenFile[],
  isChecked: boolean,
  task: (paths: string[]) => Promise<T>,
): Promise<T> {
  return withStoredCopies(runtime, files, isChecked, paths => withoutDeleted(runtime, files, paths, task))
}

/** What follows FROM for some rows with their `own` columns, and with NULL for those of `all` that they lack. */
export function withNulls(from: string, own: Column[], all: Column[]): string {
  const names = new Set(own.map(({ name }) => name.toLowerCase()))
  const lacking = all.filter(({ name }) => !names.has(name.toLowerCase()))
  const nulls = lacking.map(({ name, type }) => `, NULL::${type === UNTYPED ? 'VARCHAR' : type} AS ${identifier(name)}`)
  return `(SELECT *${nulls.join('')} FROM ${from})`
}

export const rowsOfFiles = (paths: string[], own: Column[], all: Column[] = []): string =>
  withNulls(readParquet(paths), own, all)

/** The columns in which `placedRows` gives the number of a row's file, and its position there. */
export const PLACE = { file: helperName('file'), position: ROW }

/** What follows FROM for some columns of local files, with each row's place. `numbers` has each file's. */
export function placedRows(paths: string[], columns: Column[], numbers: number[]): string {
  // other names, since a column may have that of one of DuckDB's own
  const schema = fixedSchema(columns.map((column, index) => ({ ...column, as: `c${index}` })))
  return `(SELECT ${columns.map(({ name }, index) => `c${index} AS ${identifier(name)}`)},
    [${numbers}][file_index::BIGINT + 1]::INTEGER AS ${PLACE.file}, file_row_number::INTEGER AS ${PLACE.position}
    FROM ${readParquet(paths, schema)})`
}
