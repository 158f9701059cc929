// Finds the ids of a dataset's events: in the envelopes or, where the rows have none, in files of ids beside the state.
// Such a file has the ids of all files with its stamp, in the order of their rows.
import { ExportError, listedPaths } from '../common/errors.js'
import { partitionOf } from '../common/partitions.js'
import { groupBy } from '../common/tasks.js'
import { fixedSchema, literal, readParquet } from '../parquet/sql.js'
import { sumOfRows } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { ROLE_NAMES } from '../schema/column.js'
import { joinKey, STATE_FOLDER } from '../store/store.js'
import { fileStamp, stampedName, stampOf } from './names.js'
import { withUnnamedTypes } from './state/format-1.js'
import type { TableView } from './table.js'

export const IDS_FOLDER = joinKey(STATE_FOLDER, 'ids')
export const IDS_ENDING = '.ids'

export const idsPath = (stampMs: number): string => joinKey(IDS_FOLDER, fileStamp(stampMs) + IDS_ENDING)

/** The columns `origin` and `id`, from an envelope. Files of ids hold just these. */
export function idColumns(envelope: string): string {
  // DuckDB works out the repeated call once
  const fields = `json_extract(${envelope}, ['$.flowType', '$.eventType', '$.timeBucket', '$.eventId'])`
  const field = (place: number): string =>
    `CASE WHEN starts_with(${fields}[${place}], '"') THEN ${fields}[${place}] ->> '$' ELSE '' END`
  return `json_array(${[1, 2, 3].map(field)})::VARCHAR AS origin, ${field(4)} AS id`
}

/** The list and the FROM of the query for the ids in the local copies of some files of one kind. */
function idSource(keys: string[], paths: string[]): [list: string, from: string] {
  const holdsIds = keys[0].endsWith(IDS_ENDING)
  const names = holdsIds ? ['origin', 'id'] : [ROLE_NAMES.envelope]
  // without a schema, a payload key named file_index would stand in for DuckDB's
  const from = `FROM ${readParquet(paths, fixedSchema(names.map(name => ({ name }))))}`
  return [holdsIds ? 'origin, id' : idColumns(ROLE_NAMES.envelope), from]
}

/** Takes an id, with the checksum of its event if that has been read. */
export type IdTaker = (id: string, checksum?: number) => void
/** It is called once for each bucket of each file, with the bucket's key, and returns what takes its ids, if anything. */
export type TakerOf = (origin: string, key: string) => IdTaker | undefined

/** For one file: what takes the ids with each value of the column `origin`. */
export function takersIn(key: string, takerOf: TakerOf): (origin: string) => IdTaker[] {
  const takers = new Map<string, IdTaker[]>()
  const find = (names: string[]): IdTaker[] => {
    const spellings = [names, key.endsWith(IDS_ENDING) ? withUnnamedTypes(names) : names]
    return [...new Set(spellings.map(each => JSON.stringify(each)))].flatMap(each => takerOf(each, key) ?? [])
  }
  return origin => takers.get(origin) ?? takers.set(origin, find(JSON.parse(origin) as string[])).get(origin)!
}

/** Reads files of one kind, passing over those that are gone. */
export async function readIds(runtime: Runtime, keys: string[], takerOf: TakerOf): Promise<void> {
  const engine = await runtime.engine('single')
  await runtime.withFiles(keys, async (paths, found) => {
    if (paths.length === 0) return
    const takers = found.map(key => takersIn(key, takerOf))
    const [list, from] = idSource(keys, paths)
    await engine.use(async connection => {
      let count = 0
      for await (const chunk of await connection.stream(`SELECT ${list}, file_index::INTEGER ${from}`)) {
        const [origins, ids, files] = chunk.getColumns() as [string[], string[], number[]]
        for (const [index, id] of ids.entries()) for (const take of takers[files[index]](origins[index])) take(id)
        count += ids.length
      }
      // a stream that fails half-way just ends, and missing ids would mean repeated events
      const [[rows]] = (await connection.runAndReadAll(`SELECT count(*) ${from}`)).getRows()
      if (Number(rows) === count) return
      const places = listedPaths(found.map(key => runtime.store.locate(key)))
      throw new Error(`only ${count} of the ${rows} ids in ${places} can be read`)
    })
  })
}

/** The keys of the files that have the ids for one of a dataset's files. */
export function idKeysOf(table: TableView, path: string): string[] {
  if (!table.descriptor!.hasIdFiles) return [table.keyOf(path)]
  return (table.file(path)!.idStamps ?? [stampOf(path)]).map(stamp => table.keyOf(idsPath(stamp)))
}

const indexes = new WeakMap<TableView, { version: number; byPartition: Map<string, string[]> }>()

/** The files of a partition that may hold the rows which were written there under a stamp, and may since have been merged. */
export function filesWithStamp(table: TableView, partition: string, stampMs: number): string[] {
  const own = joinKey(partition, stampedName(table.descriptor!.prefix!, stampMs))
  if (table.file(own)) return [own]
  if (indexes.get(table)?.version !== table.version) {
    const paths = [...table.files()].map(([path]) => path)
    indexes.set(table, { version: table.version, byPartition: groupBy(paths, partitionOf) })
  }
  return (indexes.get(table)!.byPartition.get(partition) ?? []).filter(path => {
    const { covers } = table.file(path)!
    return covers && covers[0] <= stampMs && stampMs <= covers[1] ? true : stampOf(path) === stampMs
  })
}

/** For a dataset with files of ids: runs a task on the query for the ids of some files of one partition, in order. */
export async function withIdsOf<T>(
  table: TableView,
  files: { path: string; rows: number }[],
  task: (select: string) => Promise<T>,
): Promise<T> {
  const { runtime } = table
  const bucketStart = partitionOf(files[0].path).replace(/\D/g, '')
  const keys = files.flatMap(({ path }) => idKeysOf(table, path))
  return runtime.withFiles(keys, async paths => {
    const from = `FROM ${readParquet(paths)} WHERE starts_with(origin ->> 2, ${literal(bucketStart)})`
    const [count] = paths.length < keys.length ? [] : await (await runtime.engine()).firstRow(['count(*)'], from)
    if (Number(count) !== sumOfRows(files))
      throw new ExportError(
        `The ids in ${table.locate(IDS_FOLDER)} do not match ${table.locate(files[0].path)} or a file after it. Restore that folder.`,
      )
    return task(`SELECT origin, id ${from}`)
  })
}

/** Runs a task on the query for the ids of one file's rows, in their order, wherever the dataset keeps them. */
export async function withRowIds<T>(
  table: TableView,
  file: { path: string; rows: number },
  task: (select: string) => Promise<T>,
): Promise<T> {
  if (table.descriptor!.hasIdFiles) return withIdsOf(table, [file], task)
  return table.runtime.withFiles([table.keyOf(file.path)], paths =>
    task(`SELECT ${idColumns(ROLE_NAMES.envelope)} FROM ${readParquet(paths)}`),
  )
}

/** Like `readIds`, for only some ids. */
export async function findIds(runtime: Runtime, keys: string[], wanted: string[], takerOf: TakerOf): Promise<void> {
  const engine = await runtime.engine()
  const hex = wanted.map(id => Buffer.from(id).toString('hex'))
  await runtime.withFiles(keys, async (paths, found) => {
    if (paths.length === 0) return
    const [[list, from], takers] = [idSource(keys, paths), found.map(key => takersIn(key, takerOf))]
    const rows = `FROM (SELECT ${list}, file_index::INTEGER ${from})`
    const [origins, ids = [], files] = (await runtime.withLines(hex, lines =>
      engine.columns(`${rows} WHERE id IN (SELECT decode(unhex(line)) FROM (${lines}))`, 0, 1, 2),
    )) as [string[], string[] | undefined, number[]]
    for (const [index, id] of ids.entries()) for (const take of takers[files[index]](origins[index])) take(id)
  })
}
