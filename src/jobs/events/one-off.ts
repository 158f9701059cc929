// A one-off export's files have no state beside them. They are staged, and then published with no commit record.
import { statSync } from 'node:fs'
import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { groupBy, mapSettled } from '../../common/tasks.js'
import { removePath } from '../../common/temp-folder.js'
import { HOUR_MS, MIB } from '../../common/units.js'
import { readFacts } from '../../parquet/footer.js'
import { UNSEALED } from '../../parquet/seal.js'
import type { LocalFile, Rows, StagedRows } from '../../run/files.js'
import { QUERIES_AT_ONCE, type Runtime } from '../../run/runtime.js'
import { DirectFiles } from '../../spool/direct-file.js'
import type { SpooledRows } from '../../spool/spooled-rows.js'
import { checkNoLinks } from '../../store/links.js'
import { parentOf } from '../../store/store.js'
import { ONE_OFF_ENDING, type OneOffFooter, type OneOffRecord } from '../../stored/events.js'
import { stampOf } from '../../table/names.js'
import type { WriteSettings } from './options.js'
import { FIRST_SHRINK } from './sizes.js'

/** Many small files are quicker side by side, each on one thread. */
const MANY_FILES = 16
const SMALL_FILE_BYTES = 16 * MIB
/** A part is written again with other rows if its size is off by more than this factor. */
const TOLERANCE = 1.3
const TRIES_FOR_A_PART = 4

/** The rows for one name. `stem` is its key without the extension. */
export interface OneOff {
  stem: string
  rows: SpooledRows
  record: OneOffRecord
}

function footerOf({ rows: { columns, nullKeys }, record }: OneOff, part?: OneOffRecord['part']): OneOffFooter {
  return { columns, nullKeys, export: { ...record, part }, crc32: UNSEALED }
}

function query(each: OneOff, from?: number, to?: number, number?: number): Rows {
  const { rows } = each
  const { spool, columns } = rows
  const footer = footerOf(each, number === undefined ? undefined : { number, isLast: to! >= spool.rows })
  if (from === undefined || to === undefined)
    return { select: rows.select(columns), footer, rowBytes: spool.rowBytes, count: spool.rows }
  const files = spool.files.filter(file => file.firstRow < to && file.firstRow + file.rows > from)
  const select = `${rows.select(columns, files)} WHERE ${rows.position(files)} BETWEEN ${from} AND ${to - 1}`
  return { select, footer, rowBytes: spool.rowBytes, count: to - from }
}

/** Writes rows in their order, as local files of about one size. */
async function* partsOf(
  runtime: Runtime,
  each: OneOff,
  fileBytes: number,
): AsyncGenerator<LocalFile & { isLast: boolean }> {
  const { rows: total, rowBytes } = each.rows.spool
  let count = Math.ceil(fileBytes / rowBytes / FIRST_SHRINK)
  for (let from = 0, tries = 1, number = 1; from < total; tries++) {
    const part = await runtime.toLocal(query(each, from, from + count, number))
    const isLast = from + part.rows === total
    const fill = statSync(part.file).size / fileBytes
    count = Math.ceil(part.rows / fill)
    const isOff = fill > TOLERANCE ? count < part.rows : fill < 1 / TOLERANCE && !isLast
    if (isOff && tries < TRIES_FOR_A_PART) {
      await removePath(part.file)
      continue
    }
    yield { ...part, isLast }
    from += part.rows
    tries = 0
    number++
  }
}

/** Clears the uploads that killed runs left. One under another default name may belong to a living run until it is old. */
async function discardLeftovers(runtime: Runtime, folder: string, stems: Set<string>): Promise<void> {
  const owns = (key: string, ageMs: number): boolean => {
    const stem = key.replace(ONE_OFF_ENDING, '')
    const hasDefaultName = posix.basename(stem).startsWith('events_') && !Number.isNaN(stampOf(`${stem}.parquet`))
    return stem !== key && parentOf(key) === folder && (stems.has(stem) || (hasDefaultName && ageMs > HOUR_MS))
  }
  await runtime.store.discardLeftovers(folder, owns, false)
}

/** The keys of the files that have the names of some outputs. Without `overwrites` there must be none. */
export async function earlierFiles({ store }: Runtime, stems: string[], overwrites: boolean): Promise<string[]> {
  const found = await mapSettled(groupBy(stems, parentOf), 8, async ([folder, inFolder]) => {
    const own = new Set(inFolder)
    const entries = await store.list(folder, 'shallow', own.size === 1 ? posix.basename(inFolder[0]) : '')
    return entries
      .map(({ key }) => key)
      .filter(key => ONE_OFF_ENDING.test(key) && own.has(key.replace(ONE_OFF_ENDING, '')))
  })
  const keys = found.flat()
  if (keys.length === 0 || overwrites) return keys
  throw new ExportError(
    `${store.locate(keys[0])} already exists, and may be the only copy of its rows. Pass --overwrite to replace it, or choose another name or -o.`,
  )
}

/** Fails if any of some files has rows. An input that was emptied after its export must not take their only copy along. */
async function checkNoRows({ store }: Runtime, keys: string[]): Promise<void> {
  for (const key of keys) {
    const entry = await store.stat(key)
    if (entry && (await readFacts(store, entry)).rows > 0)
      throw new ExportError(
        `The input has no records for ${store.locate(key)}, so nothing was replaced. Check the input, -s and -e, or remove that file.`,
      )
  }
}

/** Writes every output, in parts if a size is given, and then publishes them all. Returns the files of each. */
export async function publishOneOffs(
  runtime: Runtime,
  all: OneOff[],
  { fileBytes, overwrites }: Pick<WriteSettings, 'fileBytes' | 'overwrites'>,
): Promise<StagedRows[][]> {
  const { store } = runtime
  const staged = all.map((): StagedRows[] => [])
  const stems = all.map(({ stem }) => stem)
  const empty = new Set(all.flatMap(({ stem, rows }) => (rows.spool.rows === 0 ? stem : [])))
  await mapSettled(groupBy(stems, parentOf), 8, ([folder, own]) => discardLeftovers(runtime, folder, new Set(own)))
  // publishing several files is not atomic, so it must stay short
  const hold = { holdBytes: all.length > 1 ? MIB : Infinity }
  const stage = async ([index, each]: [number, OneOff]): Promise<void> => {
    const { stem, rows } = each
    if (fileBytes === undefined || rows.spool.rows === 0) {
      const mode = all.length >= MANY_FILES && rows.spool.inputBytes < SMALL_FILE_BYTES ? 'single' : undefined
      const source = DirectFiles.of(runtime, rows, footerOf(each))?.consumingSource() ?? { ...query(each), mode }
      staged[index].push(await runtime.stage(`${stem}.parquet`, source, parentOf(stem), hold))
      return
    }
    for await (const part of partsOf(runtime, each, fileBytes)) {
      const number = staged[index].length + 1
      const ending = number === 1 && part.isLast ? '' : `.part-${String(number).padStart(5, '0')}`
      staged[index].push(await runtime.stage(`${stem}${ending}.parquet`, part, parentOf(stem)))
    }
  }
  let earlier: string[]
  try {
    await mapSettled(all.entries(), QUERIES_AT_ONCE, stage)
    // another export may have taken a name meanwhile
    earlier = await earlierFiles(runtime, stems, overwrites)
    await checkNoRows(
      runtime,
      earlier.filter(key => empty.has(key.replace(ONE_OFF_ENDING, ''))),
    )
    checkNoLinks(store, earlier)
    runtime.signal.throwIfAborted()
    const [lost] = await store.publish(staged.flat())
    if (lost) throw new ExportError(`${store.locate(lost.key)} was removed while it was written. Run again.`)
  } catch (error) {
    await Promise.allSettled(staged.flat().map(file => store.discard(file)))
    throw error
  }
  // an earlier export may have had more parts, or none, and a glob would read its rows too
  const keys = new Set(staged.flat().map(({ key }) => key))
  await mapSettled(
    earlier.filter(key => !keys.has(key)),
    16,
    key => store.remove(key),
  )
  return staged
}
