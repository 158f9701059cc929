// What the shards of a backfill share, in `_runs` beside its table: the plan of each run, and a folder for its shards' work.
import { DamageError, ExportError, joinFirst, quoted } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { TimeRange } from '../sources/json/time-range.js'
import { joinKey, pathIn, type Store } from '../store/store.js'
import type { FormatName } from '../table/formats/options.js'
import { FORMAT } from '../table/state/records.js'
import type { TableView } from '../table/table.js'
import type { EventSettings } from './events.js'

const RUNS_FOLDER = '_runs'
/** The key of the position that lists the ids of the earlier runs that were committed. */
export const FINISHED_RUNS = 'finished runs'

/** An input file by its whole path or URL, or a bucket of a stream. */
export interface WorkItem {
  name: string
  bytes?: number
  version?: string
}

/** What the first shard of a run fixes for all. */
export interface RunPlan {
  id: string
  /** The stream URL, or `LINES`. */
  source: string
  /** The options that every shard must be given alike, by name. */
  asked: Record<string, unknown>
  settings: EventSettings
  tableFormat: FormatName
  /** Null stands for an open end. */
  range: [startMs: number | null, endMs: number | null]
  /** The paths of the table's erasures, whose rows the shards keep out. */
  erasures: string[]
  /** The work of each shard, in the order of the input. */
  shares: WorkItem[][]
}

/** Runs are numbered in the order in which they began. Each closes those before it. */
export type Run = RunPlan & { number: number }

/** A run that has not been committed. */
export interface UnfinishedRun {
  id: string
  shards: number
  /** The shards that have not recorded their work. */
  missing: number[]
  /** Where its plan lies. The folder of its work has the same name, without the extension. */
  place: string
}

export const rangeOf = ({ range: [start, end] }: RunPlan): TimeRange =>
  new TimeRange(start ?? -Infinity, end ?? Infinity)

export const isCommitted = (table: TableView, id: string): boolean =>
  (table.settings as Partial<EventSettings>).run === id ||
  Boolean(table.position<string[]>(FINISHED_RUNS)?.includes(id))

/** What remains to be done, as a sentence. */
export function unfinishedMessage({ id, shards, missing }: Omit<UnfinishedRun, 'place'>): string {
  const left = `${missing.length > 1 ? 'shards' : 'shard'} ${joinFirst(missing.map(String))} of ${shards}`
  return `The run ${quoted(id)} ${missing.length > 0 ? `lacks ${left}.` : 'lacks its commit, which running any shard again makes.'}`
}

export class Runs {
  private readonly root: string

  /** `folder` is the table's. */
  constructor(
    private readonly store: Store,
    folder: string,
  ) {
    this.root = joinKey(folder, RUNS_FOLDER)
  }

  /** The number of the last run, or 0. */
  async last(): Promise<number> {
    const entries = await this.store.list(this.root, 'shallow')
    return Number(/(\d+)\.json$/.exec(entries.findLast(({ key }) => /\/\d{6}\.json$/.test(key))?.key ?? '')?.[1] ?? 0)
  }

  /** The run with a number, unless its plan has been deleted. */
  async at(number: number): Promise<Run | undefined> {
    const plan = await this.read<RunPlan>(`${this.folderOf(number)}.json`)
    return plan && { ...plan, number }
  }

  /** The run with an id, among those up to a number. */
  async find(id: string, last: number): Promise<Run | undefined> {
    for (let number = last; number > 0; number--) {
      const run = await this.at(number)
      if (run?.id === id) return run
    }
    return undefined
  }

  /** Begins a run, unless another has taken its number. */
  async begin({ number, ...plan }: Run): Promise<void> {
    const [key, body] = [`${this.folderOf(number)}.json`, encode(plan)]
    if (await this.store.create(key, body)) await this.store.checkCreate(key, body)
  }

  /** Where a run's shards keep their files and results until the commit. */
  folderOf(number: number): string {
    return joinKey(this.root, String(number).padStart(6, '0'))
  }

  /** The key of a shard's result or, if its files have been written again for the commit, of the `revised` one. */
  resultKey({ number }: Run, shard: number, stage: 'result' | 'revised' = 'result'): string {
    return joinKey(this.folderOf(number), `${stage}-${shard}.json`)
  }

  /** Writes a file unless its key is taken, and says whether the store now has this one. */
  async record(key: string, value: object): Promise<boolean> {
    const body = encode(value)
    // a request that was retried after its answer got lost finds its own file
    return (await this.store.create(key, body)) || Boolean((await this.store.read(key))?.equals(body))
  }

  async read<T>(key: string): Promise<T | undefined> {
    const file = await this.store.read(key)
    let value
    try {
      value = file && (JSON.parse(file.toString(), revive) as T & { format: number })
    } catch {
      throw new DamageError(`${this.store.locate(key)} is damaged. Delete it, and run the shards again.`)
    }
    if (value && value.format > FORMAT)
      throw new ExportError(`${this.store.locate(key)} was written by a later release. Upgrade export-parquet.`)
    return value
  }

  async missingShards(run: Run): Promise<number[]> {
    const keys = new Set((await this.store.list(this.folderOf(run.number), 'shallow', 'result-')).map(({ key }) => key))
    return [...run.shares.keys()].filter(shard => !keys.has(this.resultKey(run, shard)))
  }

  /** The last run, unless the table has it. */
  async unfinished(table: TableView): Promise<UnfinishedRun | undefined> {
    const last = await this.last()
    const run = last > 0 ? await this.at(last) : undefined
    if (!run || isCommitted(table, run.id)) return undefined
    const place = this.store.locate(`${this.folderOf(last)}.json`)
    return { id: run.id, shards: run.shares.length, missing: await this.missingShards(run), place }
  }

  /** Deletes the files that shards have left in the runs up to a number, or those of them that `isMeant` takes. */
  async clear(last: number, isMeant: (key: string) => boolean = () => true): Promise<void> {
    const { store } = this
    const numberOf = (key: string): number => Number(/^(\d{6})\//.exec(pathIn(this.root, key))?.[1])
    const keys = (await store.list(this.root, 'deep')).map(({ key }) => key)
    await mapSettled(
      keys.filter(key => numberOf(key) <= last && isMeant(key)),
      16,
      key => store.remove(key),
    )
    for (let number = 1; number <= last; number++) await store.discardLeftovers(this.folderOf(number), () => true, true)
  }
}

/** What has been observed in a column has sets, maps and infinity, which JSON lacks. */
function encode(value: object): Buffer {
  const replace = (_: string, each: unknown): unknown =>
    each instanceof Set
      ? { '\0set': [...each] }
      : each instanceof Map
        ? { '\0map': [...each] }
        : each === Infinity
          ? { '\0infinity': true }
          : each
  return Buffer.from(JSON.stringify({ ...value, format: FORMAT }, replace))
}

function revive(_: string, value: Record<string, never> | null): unknown {
  if (value?.['\0set']) return new Set(value['\0set'])
  if (value?.['\0map']) return new Map(value['\0map'])
  return value?.['\0infinity'] ? Infinity : value
}
