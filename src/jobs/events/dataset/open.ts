import { posix } from 'node:path'

import { ExportError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey, STATE_FOLDER } from '../../../store/store.js'
import { Table, TableView } from '../../../table/table.js'
import { adopt, type Adopted } from '../../../table/take-over.js'
import { Transaction } from '../../../table/transaction.js'
import { takeInRewrites } from '../../compact/rewrites.js'
import { fullShape, type Shape } from '../options.js'
import { stampOf, stampsAfter } from '../stamps.js'
import { ErasedEvents } from './erased.js'
import { datasetPaths, Layout } from './layout.js'
import { Ledger } from './ledger.js'
import { checkAgreement, type Remembered, rememberedShape, shapeFor } from './remembered.js'
import { readIds } from './stored-ids.js'
import { tidiedDataset } from './tidied.js'

/** A dataset's table, whose state covers every file in it. */
export interface OpenDataset {
  table: Table<Shape>
  ledger: Ledger
  layout: Layout
  erased: ErasedEvents
  source: string
  /** What this run asks for, over what the dataset remembers. */
  shape: Shape
  /** Counts the files that were written again as it was opened. */
  levelled: { files: number }
}

/** Lists the buckets of files that the ledger does not have, which is all of them when the state has been lost. */
async function addToLedger({ table, ledger, layout }: OpenDataset, files: Adopted<Shape>[]): Promise<void> {
  const known = ledger.rolls()
  const unlisted = files.filter(({ path }) => !known.has(stampOf(path)))
  for (const { path, key, footer } of unlisted) {
    const idsPath = footer!.settings!.payloadOnly ? layout.idsPath(stampOf(path), '') : path
    const origins: string[] = []
    await readIds(table.runtime, [idsPath === path ? key : table.keyOf(idsPath)], origin => void origins.push(origin))
    if (origins.length === 0) {
      throw new ExportError(
        `${table.locate(idsPath)} is missing, and without it the events of ${table.locate(path)} would be repeated. Restore it, or start a new dataset.`,
      )
    }
    for (const origin of origins) ledger.addRoll(origin, stampOf(path))
  }
  if (unlisted.length > 0)
    table.runtime.log.warn(
      `The state of ${table.locate()} did not cover ${formatCount(unlisted.length, 'file')}, so it was rebuilt from them.`,
    )
}

/**
 * Opens a dataset for a run that agrees with it, and takes in the files that its state does not have. A run that adds no
 * events gives no `asked`, and takes the dataset as it is.
 */
export async function openDataset(
  runtime: Runtime,
  folder: string,
  asked?: Required<Remembered>,
): Promise<OpenDataset> {
  const name = posix.basename(folder)
  const table = await Table.open<Shape>(runtime, folder, datasetPaths(name))
  const { unknown, damaged } = await table.list()
  if (damaged.length > 0) throw table.damage(damaged[0])
  const opened = await Transaction.run(table, async (transaction): Promise<OpenDataset> => {
    const adopted = (await adopt(transaction, unknown)).filter(({ footer }) => footer)
    const { source, settings, schema, levelled } = transaction
    const wanted = asked ?? { source: source!, settings: rememberedShape(settings, schema, {}) }
    const shape = asked ? shapeFor({ source, settings }, schema, asked, table.locate()) : fullShape(wanted.settings)
    const erased = await ErasedEvents.of(asked ? [table] : [])
    const { payloadOnly, partitionBy } = shape
    const layout = new Layout(name, partitionBy, payloadOnly)
    const dataset = { table, ledger: new Ledger(table), layout, erased, source: wanted.source, shape, levelled }
    if (adopted.length === 0) return dataset
    for (const { footer } of adopted)
      checkAgreement(footer!, { source: wanted.source, settings: { payloadOnly, partitionBy } }, table.locate())
    await addToLedger(dataset, adopted)
    dataset.ledger.release(transaction)
    // a newly chosen type counts only from the first roll, which may still refuse it
    transaction.setSettings({ ...shape, columnTypes: rememberedShape(settings, schema, {}).columnTypes })
    return dataset
  })
  await takeInRewrites(tidiedDataset(opened, stampsAfter(table)))
  return opened
}

/** The datasets that `--split` has made of a source. They lie one or two folders below the output. */
export async function splitDatasets(runtime: Runtime, source: string): Promise<TableView<Shape>[]> {
  const within = async (folder: string, depth: number): Promise<TableView<Shape>[]> => {
    const names = await runtime.store.folders(folder)
    if (depth > 0 && names.includes(STATE_FOLDER)) return [await TableView.read<Shape>(runtime, folder)]
    const inner = depth < 2 ? names.filter(name => !/^[._]|=/.test(name)) : []
    return (await mapSettled(inner, 8, name => within(joinKey(folder, name), depth + 1))).flat()
  }
  return (await within(runtime.root, 0)).filter(table => table.source === source && table.settings.split)
}
