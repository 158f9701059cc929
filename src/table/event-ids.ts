// Finds the ids of a dataset's events: in the envelopes or, where the rows have none, in files of ids beside the state.
// Such a file has the ids of all files with its stamp, in the order of their rows.
import { ExportError, listed } from '../common/errors.js'
import { groupBy } from '../common/tasks.js'
import { fixedSchema, literal, readParquet } from '../parquet/sql.js'
import { sumOfRows } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { ROLE_NAMES } from '../schema/column.js'
import { joinKey, STATE_FOLDER } from '../store/store.js'
import { fileStamp, stampedName, stampOf } from './names.js'
import { partitionOf } from './partitions.js'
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

/**
 * Reads files of one kind, passing over those that are gone. `idsOf` is called once for each bucket of each file, with
 * the bucket's key, and returns the function that takes its ids.
 */
export async function readIds(
  runtime: Runtime,
  keys: string[],
  idsOf: (origin: string, key: string) => ((id: string) => void) | undefined,
): Promise<void> {
  const holdsIds = keys[0].endsWith(IDS_ENDING)
  const takersOf = (origin: string, key: string): ((id: string) => void)[] => {
    const names = JSON.parse(origin) as string[]
    const spellings = new Set([names, holdsIds ? withUnnamedTypes(names) : names].map(each => JSON.stringify(each)))
    return [...spellings].flatMap(spelling => idsOf(spelling, key) ?? [])
  }
  const engine = await runtime.engine('single')
  await runtime.withFiles(keys, async (paths, found) => {
    if (paths.length === 0) return
    const takers = found.map(() => new Map<string, ((id: string) => void)[]>())
    const [list, from] = idSource(keys, paths)
    await engine.use(async connection => {
      let count = 0
      for await (const chunk of await connection.stream(`SELECT ${list}, file_index::INTEGER ${from}`)) {
        const [origins, ids, files] = chunk.getColumns() as [string[], string[], number[]]
        for (const [index, origin] of origins.entries()) {
          const ofFile = takers[files[index]]
          if (!ofFile.has(origin)) ofFile.set(origin, takersOf(origin, found[files[index]]))
          for (const take of ofFile.get(origin)!) take(ids[index])
        }
        count += ids.length
      }
      // a stream that fails half-way just ends, and missing ids would mean repeated events
      const [[rows]] = (await connection.runAndReadAll(`SELECT count(*) ${from}`)).getRows()
      if (Number(rows) === count) return
      const places = listed(found.map(key => runtime.store.locate(key)))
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

/** Those of some ids that files of one kind have, each after its bucket's key. It passes over the files that are gone. */
export async function findIds(runtime: Runtime, keys: string[], ids: string[]): Promise<[string, string][]> {
  const engine = await runtime.engine()
  const wanted = ids.map(id => Buffer.from(id).toString('hex'))
  return runtime.withFiles(keys, async paths => {
    if (paths.length === 0) return []
    const [origins = [], found] = await runtime.withLines(wanted, lines =>
      engine.columns(
        `FROM (SELECT ${idSource(keys, paths).join(' ')}) WHERE id IN (SELECT decode(unhex(line)) FROM (${lines}))`,
        0,
        1,
      ),
    )
    return origins.map((origin, index) => [JSON.stringify(JSON.parse(origin as string)), found[index] as string])
  })
}
