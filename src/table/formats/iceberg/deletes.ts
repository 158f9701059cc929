// Files of position deletes, which name the rows that readers are to pass over. Each of ours has all those of one file of rows.
import { checksumOf } from '../../../common/checksum.js'
import { DamageError } from '../../../common/errors.js'
import { groupBy, mapSettled } from '../../../common/tasks.js'
import { setFieldIds } from '../../../parquet/field-ids.js'
import { literal, readParquet } from '../../../parquet/sql.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey } from '../../../store/store.js'
import type { DeletedRows } from '../format.js'
import { upload } from '../stored-files.js'
import { Content, type DataFile, type LiveFile } from './manifests.js'
import { checksumInName, deletesName } from './names.js'

const [PATH, POSITION] = [
  { id: 2_147_483_546, name: 'file_path', children: [] },
  { id: 2_147_483_545, name: 'pos', children: [] },
]

/** A table's position deletes. Files are named by their paths below its folder of data. */
export interface Deletes {
  /** Each file of deletes, with the files of rows that it is for. */
  files: Map<string, LiveFile & { targets: string[] }>
  rows: Map<string, DeletedRows & { sources: string[] }>
}

/** The file of rows that a file of deletes is for, by its URL, if its entry names just one. */
function targetOf({
  referenced_data_file: named,
  lower_bounds: lower,
  upper_bounds: upper,
}: DataFile): string | undefined {
  const [least, most] = [lower, upper].map(bounds => bounds?.find(({ key }) => key === PATH.id)?.value.toString())
  return named ?? (least === most ? least : undefined)
}

/** The entry for a file that deletes some rows of another. */
function entryOf(url: string, { file_path: target, partition }: DataFile, count: number, bytes: number): DataFile {
  // equal bounds are how older readers tell that it is for one file
  const bounds = [{ key: PATH.id, value: Buffer.from(target) }]
  return {
    content: Content.positionDeletes,
    file_path: url,
    file_format: 'PARQUET',
    partition,
    record_count: BigInt(count),
    file_size_in_bytes: BigInt(bytes),
    lower_bounds: bounds,
    upper_bounds: bounds,
    referenced_data_file: target,
  }
}

/** An entry that names no file, for deletes that are lost. Readers then fail, where with no entry they would show deleted rows. */
export const lostDeletes = (url: string, target: DataFile, count: number): DataFile =>
  entryOf(`${url}/${deletesName(0)}`, target, count, 1)

/** Writes the deletes for a file of rows. `folder` is the key of the place that `url` names, and `waiting` as for `upload`. */
export async function writeDeletes(
  runtime: Runtime,
  { folder, url, waiting }: { folder: string; url: string; waiting: string },
  target: DataFile,
  positions: Uint32Array,
): Promise<DataFile> {
  const local = await runtime.withLines(positions, lines =>
    runtime.toLocal({
      select: `SELECT ${literal(target.file_path)} AS ${PATH.name}, line::BIGINT AS ${POSITION.name} FROM (${lines})`,
      footer: { columns: [] },
      mode: 'streaming',
      compression: 'zstd',
    }),
  )
  setFieldIds(local.file, [PATH, POSITION])
  const name = deletesName(checksumOf(local.file))
  const { bytes } = await upload(runtime, joinKey(folder, name), local, waiting)
  return entryOf(`${url}/${name}`, target, positions.length, bytes)
}

/** The positions in a file of deletes, by the URL of the file of rows that they are in. */
async function readDeletes(runtime: Runtime, key: string, stored: string): Promise<Map<string, Int32Array>> {
  return runtime.withFiles([key], async ([path]) => {
    const crc32 = checksumInName(stored)
    if (!path || (crc32 !== undefined && crc32 !== checksumOf(path)))
      throw new DamageError(
        `The position deletes in ${runtime.store.locate(key)} are missing or damaged. Restore them, or delete that file and run the mirror.`,
      )
    const [engine, from] = [await runtime.engine(), `FROM ${readParquet([path])}`]
    const [targets] = await engine.columns(`SELECT DISTINCT ${PATH.name} ${from}`, 0)
    const found = new Map<string, Int32Array>()
    for (const target of targets.map(String)) {
      const [positions] = await engine.integers(
        `SELECT ${POSITION.name}::INTEGER ${from} WHERE ${PATH.name} = ${literal(target)}`,
      )
      found.set(target, positions)
    }
    return found
  })
}

/** Works out which rows some files of deletes name. Only another engine's must be read for that, and several for one file. */
export async function resolveDeletes(
  runtime: Runtime,
  folder: string,
  live: [stored: string, LiveFile][],
  storedOf: (url: string) => string | undefined,
): Promise<Deletes> {
  const read = (stored: string): Promise<Map<string, Int32Array>> =>
    readDeletes(runtime, joinKey(folder, stored), stored)
  const deletes: Deletes = { files: new Map(), rows: new Map() }
  const parts = await mapSettled(live, 2, async ([source, each]) => {
    const url = targetOf(each.file)
    const own = url
      ? [{ url, count: Number(each.file.record_count), positions: async () => (await read(source)).get(url) ?? [] }]
      : [...(await read(source))].map(([named, all]) => ({ url: named, count: all.length, positions: async () => all }))
    const inside = own.flatMap(part => (storedOf(part.url) ? { ...part, source, target: storedOf(part.url)! } : []))
    deletes.files.set(source, { ...each, targets: inside.map(({ target }) => target) })
    return inside
  })
  for (const [target, own] of groupBy(parts.flat(), part => part.target)) {
    const union = async (): Promise<Uint32Array> => {
      const lists = await mapSettled(own, 2, async part => [...(await part.positions())])
      return Uint32Array.from(lists.flat())
        .sort()
        .filter((position, index, all) => position !== all[index - 1])
    }
    const count = own.length > 1 ? (await union()).length : own[0].count
    const positions = async (): Promise<Uint32Array> => {
      const found = await union()
      if (found.length === count) return found
      throw new DamageError(
        `${runtime.store.locate(joinKey(folder, own[0].source))} has other position deletes than its manifest says. Restore it, or delete that file and run the mirror.`,
      )
    }
    deletes.rows.set(target, { count, positions, sources: own.map(({ source }) => source) })
  }
  return deletes
}
