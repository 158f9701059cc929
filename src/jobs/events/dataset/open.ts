import { posix } from 'node:path'

import { ExportError, UsageError } from '../../../common/errors.js'
import { partitionKeysFor } from '../../../common/partitions.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey, STATE_FOLDER } from '../../../store/store.js'
import type { EventSettings } from '../../../stored/events.js'
import { ErasedEvents } from '../../../table/erasures.js'
import { idKeysOf, readIds } from '../../../table/event-ids.js'
import { EXCLUSIONS } from '../../../table/exclusions.js'
import type { ListedFile } from '../../../table/formats/format.js'
import type { FormatSettings } from '../../../table/formats/options.js'
import { stampOf } from '../../../table/names.js'
import { type OpenOptions, openTable, readTable } from '../../../table/open.js'
import type { Descriptor } from '../../../table/state/entries.js'
import type { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { EventRun } from '../run.js'
import { Buckets } from './buckets.js'
import { LateRules } from './late-rules.js'
import { settingsFor, withInputSettings } from './remembered.js'

/** What a run wants of a dataset. */
export interface WantedDataset extends FormatSettings, Pick<OpenOptions, 'name' | 'model'> {
  /** The stream URL, or `LINES`. */
  source: string
  asked: Partial<EventSettings>
  /** Under `--split`, the event type that it takes. */
  eventType?: string
}

/** A dataset's table, whose buckets cover every file in it. */
export interface OpenDataset {
  table: Table<EventSettings>
  descriptor: Descriptor
  buckets: Buckets
  erased: ErasedEvents
  source: string
  /** What this run asks for, over what the dataset remembers. */
  settings: EventSettings
}

/** Finds the buckets of the files that the table has adopted, which is all of them when the state has been lost. */
async function indexAdopted(table: Table, buckets: Buckets, intact: ListedFile[]): Promise<void> {
  const adopted = intact.filter(({ path }) => table.file(path)!.isUnindexed).map(({ path }) => path)
  if (adopted.length === 0) return
  const known = buckets.rolls()
  const unlisted = adopted.filter(path => !table.file(path)!.foreign && !known.has(stampOf(path)))
  for (const path of unlisted) {
    const [keys, origins] = [idKeysOf(table, path), [] as string[]]
    await readIds(table.runtime, keys, origin => void origins.push(origin))
    if (origins.length === 0)
      throw new ExportError(
        `${table.runtime.store.locate(keys[0])} is missing, and without it the events of ${table.locate(path)} would be repeated. Restore it, or start a new dataset.`,
      )
    for (const origin of origins) {
      buckets.addRoll(origin, stampOf(path))
      buckets.update(origin, { ledger: undefined })
    }
  }
  await Transaction.run(table, async transaction => {
    buckets.release(transaction)
    for (const path of adopted) transaction.markIndexed(path)
  })
  const lost = unlisted.filter(path => known.size === 0 || !table.file(path)!.covers)
  if (lost.length > 0)
    table.runtime.log.warn(
      `The state of ${table.locate()} did not cover ${formatCount(lost.length, 'file')}, so it was rebuilt from them.`,
    )
}

/** Opens a dataset for a run that agrees with it. */
export async function openDataset(runtime: Runtime, folder: string, wanted: WantedDataset): Promise<OpenDataset> {
  const { source, asked, eventType, ...opening } = wanted
  const options = { ...opening, kind: 'dataset', newColumns: asked.newColumns } as const
  const table = await openTable<EventSettings>(runtime, folder, options)
  const { intact, damaged } = await table.list()
  if (damaged.length > 0) throw table.damage(damaged[0])
  const settings = settingsFor(table, source, asked)
  const buckets = new Buckets(table)
  await indexAdopted(table, buckets, intact)
  const descriptor: Descriptor = {
    kind: 'dataset',
    time: [],
    partitions: partitionKeysFor(settings.partitionBy),
    prefix: table.descriptor?.prefix ?? posix.basename(folder),
    hasIdFiles: settings.payloadOnly || undefined,
    eventType: table.descriptor?.eventType ?? eventType,
  }
  return { table, descriptor, buckets, erased: await ErasedEvents.of([table]), source, settings }
}

/** Rewrites those of an output's datasets that hold values which the wanted rules name, and returns them. None changes if one refuses. */
export async function applyLateRules(
  tables: TableView<EventSettings>[],
  { redactions, idRedactions }: Partial<EventSettings>,
  mayRewrite: boolean,
): Promise<Table<EventSettings>[]> {
  const checked = await mapSettled(tables, 1, table => LateRules.check(table, redactions, mayRewrite))
  const due = tables.filter((_, index) => checked[index])
  const earlier = tables.reduce(withInputSettings, {}).redactions ?? { drop: [], hash: [] }
  return mapSettled(due, 1, async ({ runtime, folder }) => {
    const table = await openTable<EventSettings>(runtime, folder, { kind: 'dataset' })
    // another run may have written to it before this one took it over
    await (await LateRules.check(table, redactions, mayRewrite))?.apply(table, idRedactions ?? earlier)
    return table
  })
}

/** The datasets that `--split` has made of a source. They lie one or two folders below the output. */
export async function splitDatasets(runtime: Runtime, source: string): Promise<TableView<EventSettings>[]> {
  const within = async (folder: string, depth: number): Promise<TableView<EventSettings>[]> => {
    const names = await runtime.store.folders(folder)
    const isTable =
      depth > 0 && (names.includes(STATE_FOLDER) || (await runtime.store.stat(joinKey(folder, EXCLUSIONS))))
    if (isTable) return [await readTable<EventSettings>(runtime, folder, { isKnownTable: true })]
    const inner = depth < 2 ? names.filter(name => !/^[._]/.test(name)) : []
    return (await mapSettled(inner, 8, name => within(joinKey(folder, name), depth + 1))).flat()
  }
  return (await within(runtime.root, 0)).filter(table => table.source === source && table.settings.split)
}

/**
 * Fails if a dataset that has no name would start beside those that `--split` has made of its source, without their rules.
 * `folders` are some that those would have in the output.
 */
export async function checkNoSplit({ runtime, source, settings }: EventRun, folders: string[]): Promise<void> {
  if (settings.split || settings.name !== undefined) return
  const present = await runtime.store.folders(runtime.root)
  if (!folders.some(name => present.includes(name)) || (await splitDatasets(runtime, source)).length === 0) return
  throw new UsageError(
    `${runtime.store.locate(runtime.root)} has a dataset for each event type. Pass --split to add to those, or name a new one with --filename.`,
  )
}
