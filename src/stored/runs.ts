// What the shards of a backfill share, in `_runs` beside its table. Each run has a numbered plan, a list of its work, and a
// folder for its shards' files and results.
import { DamageError, ExportError, joinFirst, quoted } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { sumOfRows } from '../run/files.js'
import type { InputFile } from '../sources/json/input/file.js'
import { TimeRange } from '../sources/json/time-range.js'
import { createOnce, joinKey, pathIn, type Store } from '../store/store.js'
import { RUNS_FOLDER } from '../table/formats/folders.js'
import type { FormatName } from '../table/formats/options.js'
import { FORMAT } from '../table/state/records.js'
import type { TableView } from '../table/table.js'
import { type EventSettings, LINES } from './events.js'

/** The key of the position that lists the ids of the earlier runs that were committed. */
export const FINISHED_RUNS = 'finished runs'
/** The key of the position that tells how many records each shard of the table's run has read, erased ones included. */
export const RECORDS_READ = 'records read'
export const NEW_RUN_ADVICE = 'Start a run with another --run-id and --overwrite.'

/** An input file by its whole path or URL, or a bucket of a stream. */
export interface WorkItem {
  name: string
  bytes?: number
  version?: string
}

/** What the first shard of a run fixes for all. */
export interface RunPlan {
  /** Runs are numbered in the order in which they began. Each closes those before it. */
  number: number
  id: string
  /** Random, so that the work of a plan that has been deleted never passes for that of the next with its number. */
  token: string
  shards: number
  /** The stream URL, or `LINES`. */
  source: string
  /** The options that every shard must be given alike, by name. */
  asked: Record<string, unknown>
  settings: EventSettings
  tableFormat: FormatName
  /** When the run began. A stream goes on, and all shards read it up to that moment. */
  startedMs: number
  /** That of `-s` and `-e`. Null stands for an open end. */
  range: [startMs: number | null, endMs: number | null]
  /** The paths of the table's erasures, whose rows the shards keep out. */
  erasures: string[]
}

/** A run that has not been committed. */
export interface UnfinishedRun {
  id: string
  shards: number
  /** The shards that have not recorded their work. */
  missing: number[]
  /** Why it never can be, if so. */
  failure?: string
}

export const rangeOf = ({ range: [start, end] }: RunPlan): TimeRange =>
  new TimeRange(start ?? -Infinity, end ?? Infinity)

/** The range that all its shards read. A stream goes on, so its range ends when the run began. */
export function rangeRead(plan: RunPlan): TimeRange {
  const { startMs, endMs } = rangeOf(plan)
  return new TimeRange(startMs, plan.source === LINES ? endMs : Math.min(endMs, plan.startedMs))
}

export const runIdOf = ({ settings }: TableView): string | undefined => (settings as Partial<EventSettings>).runId

export const isCommitted = (table: TableView, id: string): boolean =>
  runIdOf(table) === id || Boolean(table.position<string[]>(FINISHED_RUNS)?.includes(id))

/** What remains to be done, as a sentence. */
export function unfinishedMessage({ id, shards, missing, failure }: UnfinishedRun): string {
  if (failure) return `The run ${quoted(id)} has failed. ${failure} ${NEW_RUN_ADVICE}`
  const left = `${missing.length > 1 ? 'shards' : 'shard'} ${joinFirst(missing.map(String))} of ${shards}`
  return `The run ${quoted(id)} lacks ${missing.length > 0 ? left : 'its commit, which running any shard again makes'}.`
}

const padded = (number: number): string => String(number).padStart(6, '0')

export class Runs {
  private readonly root: string

  /** `folder` is the table's. */
  constructor(
    private readonly store: Store,
    folder: string,
  ) {
    this.root = joinKey(folder, RUNS_FOLDER)
  }

  /** The plan of the last run, or of the last with an id. */
  async last(id?: string): Promise<RunPlan | undefined> {
    const entries = await this.store.list(this.root, 'shallow')
    for (const { key } of entries.filter(each => /\/\d{6}\.json$/.test(each.key)).reverse()) {
      const plan = await this.read<RunPlan>(key)
      if (plan && (id ?? plan.id) === plan.id) return plan
    }
    return undefined
  }

  /** Begins a run with the work of each shard, unless another has taken its number. */
  async begin(plan: RunPlan, shares: WorkItem[][]): Promise<void> {
    const [key, work] = [this.planKey(plan), `${this.folderOf(plan)}.work`]
    await this.record(work, { shares })
    if (await this.record(key, plan)) await this.store.checkCreate(key, (await this.store.read(key))!)
    else await this.store.remove(work)
  }

  /** The work of each shard, in the order of the input. */
  async sharesOf(plan: RunPlan): Promise<WorkItem[][]> {
    const key = `${this.folderOf(plan)}.work`
    const work = await this.read<{ shares: WorkItem[][] }>(key)
    if (work) return work.shares
    throw new DamageError(`${this.store.locate(key)} is missing, which lists the work of a run. ${NEW_RUN_ADVICE}`)
  }

  planKey({ number }: RunPlan): string {
    return joinKey(this.root, `${padded(number)}.json`)
  }

  /** Where a run's shards keep their files and results until the commit. */
  folderOf({ number, token }: RunPlan): string {
    return joinKey(this.root, `${padded(number)}-${token}`)
  }

  /** The key of a shard's result or, if its files have been written again for the commit, of the `revised` one. */
  resultKey(plan: RunPlan, shard: number, kind: 'result' | 'revised' = 'result'): string {
    return joinKey(this.folderOf(plan), `${kind}-${shard}.json`)
  }

  /** Writes a file unless its key is taken, and says whether the store now has this one. */
  async record(key: string, value: object, replacer?: (key: string, value: unknown) => unknown): Promise<boolean> {
    const body = Buffer.from(JSON.stringify({ ...value, format: FORMAT }, replacer))
    return createOnce(this.store, key, body)
  }

  async read<T>(key: string, reviver?: (key: string, value: never) => unknown): Promise<T | undefined> {
    const [file, place] = [await this.store.read(key), this.store.locate(key)]
    let value
    try {
      value = file && (JSON.parse(file.toString(), reviver as never) as T & { format: number })
    } catch {
      // the shards write their other files again, but a list of work only with a new plan
      const advice = key.endsWith('.work') ? NEW_RUN_ADVICE : 'Delete it, and run all shards again.'
      throw new DamageError(`${place} is damaged. ${advice}`)
    }
    if (value && value.format > FORMAT)
      throw new ExportError(`${place} was written by a later release. Upgrade export-parquet.`)
    return value
  }

  async missingShards(plan: RunPlan): Promise<number[]> {
    const keys = new Set((await this.store.list(this.folderOf(plan), 'shallow', 'result-')).map(({ key }) => key))
    return [...Array(plan.shards).keys()].filter(shard => !keys.has(this.resultKey(plan, shard)))
  }

  /** Records why a run can never be committed. */
  async fail(plan: RunPlan, failure: string): Promise<void> {
    await this.record(`${this.folderOf(plan)}.failed`, { failure })
  }

  async failureOf(plan: RunPlan): Promise<string | undefined> {
    return (await this.read<{ failure: string }>(`${this.folderOf(plan)}.failed`))?.failure
  }

  /** How far the last run has got, unless the table has it. */
  async unfinished(table: TableView, plan: RunPlan | undefined): Promise<UnfinishedRun | undefined> {
    if (!plan || isCommitted(table, plan.id)) return undefined
    const { id, shards } = plan
    return { id, shards, missing: await this.missingShards(plan), failure: await this.failureOf(plan) }
  }

  /**
   * Deletes the files and results of the runs up to a number. With `forGood` a bucket with versioning keeps none of them
   * either, since they may hold values that a rule names.
   */
  async clear(last: number, forGood: boolean = false): Promise<void> {
    const { store, root } = this
    const isMeant = (key: string): boolean => Number(/^(\d{6})-[^/]+\//.exec(pathIn(root, key))?.[1]) <= last
    const keys = (await store.list(root, 'deep')).map(({ key }) => key)
    await mapSettled(keys.filter(isMeant), 16, key => store.remove(key))
    // a folder that has only unfinished uploads is in no listing, but its list of work is
    const folders = keys.flatMap(key => (key.endsWith('.work') ? key.slice(0, -'.work'.length) : []))
    const all = new Set([...folders, ...(await store.folders(root)).map(name => joinKey(root, name))])
    for (const folder of all) if (isMeant(`${folder}/`)) await store.discardLeftovers(folder, () => true, true)
    if (forGood) await store.removeOldVersions(root, '', isMeant)
  }
}

/** How many of the records that the table's run has read, or one shard of it, are erased. Earlier releases did not count them. */
export function erasedCountOf(table: TableView, shard?: number): number | undefined {
  const read = table.position<number[]>(RECORDS_READ)?.filter((_, index) => (shard ?? index) === index)
  const files = [...table.files()].flatMap(([, file]) => ((shard ?? file.shard) === file.shard ? file : []))
  return read && read.reduce((sum, count) => sum + count, 0) - sumOfRows(files)
}

/** The items that a list lacks, or has with another size or version. */
export function notAmong(items: WorkItem[], list: WorkItem[]): WorkItem[] {
  const byName = new Map(list.map(item => [item.name, item]))
  return items.filter(({ name, bytes, version }) => {
    const other = byName.get(name)
    return !other || other.bytes !== bytes || other.version !== version
  })
}

export const itemOfFile = ({ place = '-', entry }: InputFile): WorkItem => ({
  name: place,
  bytes: entry?.bytes,
  version: entry?.revision,
})
