// Reads one shard's share, and writes it to files that no reader sees.
import { randomUUID } from 'node:crypto'
import { devNull } from 'node:os'

import { checkRowCount, ExportError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { DEFAULT_FILE_BYTES } from '../../../common/units.js'
import { type FileSource, sumOfRows } from '../../../run/files.js'
import { type Column, withoutCounts } from '../../../schema/column.js'
import type { InputReport } from '../../../sources/json/input/report.js'
import type { ColumnId } from '../../../sources/json/scan/task.js'
import { isNeverAbsentIn } from '../../../spool/columns.js'
import { Spool, type SpoolFile } from '../../../spool/spool.js'
import { SpooledRows } from '../../../spool/spooled-rows.js'
import { joinKey } from '../../../store/store.js'
import { FORMATS } from '../../../table/open.js'
import type { TableFooter } from '../../../table/state/entries.js'
import { partitionDigits } from '../layout.js'
import { writePartitions } from '../partition-files.js'
import { spoolOptionsFor } from '../run.js'
import type { Findings } from './columns.js'
import { ShareErasures } from './erasures.js'
import { type Backfill, descriptorOf } from './plan.js'
import { readResult, recordResult, type ShareFile, type ShareFindings, type ShareResult } from './result.js'
import { ShareSink } from './share-sink.js'

const SAMPLE = { rows: 10_000, items: 16 }

/** A share's records in the temporary folder. */
export interface Scanned {
  spool: Spool
  found: ShareFindings
  input?: InputReport
}

/** Runs a task on the records of a share. `keys` are those that have a column for sure, and `rejects` is as the option. */
export async function withShare<T>(
  backfill: Backfill,
  { shard, keys, rejects }: { shard: number; keys?: ColumnId[]; rejects?: string },
  task: (scanned: Scanned) => Promise<T>,
): Promise<T> {
  const { run, work, plan, shares } = backfill
  const [{ settings }, share] = [plan, shares[shard]]
  const own = run.withOwnSpools()
  const { spools } = own
  const digits = partitionDigits(descriptorOf(backfill))
  const options = { ...spoolOptionsFor(settings), withEventColumns: !settings.payloadOnly, partitionDigits: digits }
  const spool = new Spool(spools, options, keys)
  try {
    const sink = new ShareSink(spools, spool, settings, await ShareErasures.of(backfill, share))
    const { input, matched } = share.length > 0 ? await work.read(own, share, sink, rejects) : {}
    await spool.settle()
    own.warnOfRepeatedKeys()
    const { rows, events, observed } = spool
    const found = {
      rows,
      events,
      observed,
      digits: spools.digits,
      redacted: spools.redacted,
      matched,
      keptOut: sink.keptOut,
    }
    return await task({ spool, found, input })
  } finally {
    await spool.discard()
  }
}

/** The option `rejects` for records that their own shard reads too, and keeps if they are malformed. */
export const rejectsOfOthers = ({ plan }: Backfill): string | undefined =>
  plan.asked['--rejects'] ? devNull : undefined

/**
 * The findings of the input's first records. Shards that start from those mostly have the table's columns, types and order,
 * which spares the commit their files.
 */
export async function sampleOf(backfill: Backfill): Promise<Findings> {
  const { run, runs, plan, shares } = backfill
  const key = joinKey(runs.folderOf(plan), 'sample.json')
  const known = await readResult<Findings>(runs, key)
  if (known) return known
  const first = { ...backfill, run: run.within({ max: SAMPLE.rows }), shares: [shares.flat().slice(0, SAMPLE.items)] }
  const found = await withShare(first, { shard: 0, rejects: rejectsOfOthers(backfill) }, async each => each.found)
  await recordResult(runs, key, found)
  return found
}

/** Cuts a spool's files into groups that each make a file of about a size. */
function batchesOf({ files }: Spool, fileBytes: number): SpoolFile[][] {
  const batches: SpoolFile[][] = []
  let bytes = Infinity
  for (const file of files) {
    if (bytes >= fileBytes) {
      batches.push([])
      bytes = 0
    }
    batches.at(-1)!.push(file)
    bytes += file.segments.at(-1)!.end
  }
  return batches
}

/**
 * Writes a share's files with some columns, and records them at a key unless another attempt has been quicker. `whole` is
 * what all the table's records are taken to be like. It returns the result that counts.
 */
export async function stageShare(
  backfill: Backfill,
  { spool, found }: Scanned,
  { key, planned, whole }: { key: string; planned: Column[]; whole: Findings },
): Promise<ShareResult> {
  const { run, runs, plan } = backfill
  const [{ runtime }, { settings, source }] = [run, plan]
  const [{ store }, folder, attempt] = [runtime, runs.folderOf(plan), randomUUID()]
  const isPortable = FORMATS[plan.tableFormat].substitutesTypes || undefined
  const listsNulls = (id: ColumnId): boolean => Boolean(isPortable) || !isNeverAbsentIn(whole, id)
  const spooled = await SpooledRows.of(spool, planned, settings.onConflict, runtime, listsNulls)
  const [columns, { nullKeys, rescued }] = [spooled.columns.map(withoutCounts), spooled]
  const footer: TableFooter = { columns, descriptor: descriptorOf(backfill), source, settings, isPortable, nullKeys }
  const names: string[] = []
  const discard = (): Promise<unknown> => mapSettled(names, 16, name => store.remove(joinKey(folder, name)))
  const stage = async (batch: number, partition: string, from: FileSource): Promise<ShareFile> => {
    const name = names[names.push(`${attempt}-${names.length}.part`) - 1]
    const staged = await runtime.stage(joinKey(folder, name), from, folder)
    if ((await store.publish([staged])).length > 0)
      throw new ExportError(`${store.locate(staged.key)} was removed while it was written. Run again.`)
    const { revision } = (await store.stat(staged.key)) ?? {}
    return { name, batch, partition, rows: staged.rows, bytes: staged.bytes, crc32: staged.crc32!, revision }
  }
  const files: ShareFile[] = []
  try {
    for (const [batch, some] of batchesOf(spool, run.settings.fileBytes ?? DEFAULT_FILE_BYTES).entries())
      files.push(...(await writePartitions(runtime, spooled, some, footer, (...file) => stage(batch, ...file))))
    checkRowCount(spool.rows, sumOfRows(files))
  } catch (error) {
    await discard().catch(() => {})
    throw error
  }
  const result: ShareResult = { ...found, rescued, columns, nullKeys, files }
  if (await recordResult(runs, key, result)) return result
  await discard()
  return (await readResult(runs, key)) ?? result
}
