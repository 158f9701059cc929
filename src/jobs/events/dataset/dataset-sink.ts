import pLimit, { type LimitFunction } from 'p-limit'

import { EventError, explain, LeaseError, OutageError } from '../../../common/errors.js'
import { groupBy, mapSettled } from '../../../common/tasks.js'
import { DEFAULT_FILE_BYTES, formatBytes, formatCount } from '../../../common/units.js'
import type { Status } from '../../../monitor/status.js'
import { LISTED_FILES, type WrittenFile } from '../../../run/runtime.js'
import type { EventLine, Origin, TypeName } from '../../../sources/json/event-line.js'
import { joinKey } from '../../../store/store.js'
import type { TableView } from '../../../table/table.js'
import { type EventResult, LINES, type Shape } from '../options.js'
import type { Budget, EventRun, EventSink } from '../run.js'
import { Dataset, type DatasetContext, REDACTED } from './dataset.js'
import { originKey } from './id-set.js'
import { KnownIds } from './known-ids.js'
import type { BucketState } from './ledger.js'
import { openDataset, splitDatasets } from './open.js'
import { checkNotLate } from './remembered.js'

/** The size threshold is checked after at most this share of it has come in. */
export const CHECK_SHARE = 0.5
/** A partition is quiet once this many rolls have passed it by. */
const QUIET_ROLLS = 12

/** What a run has published so far. It outlasts the sink, which is made anew after an outage. */
export interface Tally {
  rows: number
  rescued: number
  rewritten: number
  /** The rows with keys past the limit on columns, by the dataset's folder. */
  overflowed: Map<string, number>
  files: WrittenFile[]
  status?: Status
}

export const newTally = (status?: Status): Tally => ({
  rows: 0,
  rescued: 0,
  rewritten: 0,
  overflowed: new Map(),
  files: [],
  status,
})

/** Where a sink's events come from. */
export interface Feeder extends Pick<DatasetContext, 'placeOf' | 'onCastFailure'> {
  /** The stream URL, or `LINES`. */
  source: string
  isLive: boolean
  /** Aborts when a live export is told to end. */
  stop?: AbortSignal
}

/** The datasets of a run: one, or one for each event type. Calls may overlap; they take turns. */
export class DatasetSink implements EventSink {
  private readonly datasets: Map<string, Dataset> = new Map()
  private byOrigin: WeakMap<Origin, Dataset> = new WeakMap()
  private readonly turn: LimitFunction = pLimit(1)
  private readonly context: DatasetContext
  private caughtUp: boolean = false
  private failure?: unknown
  private inheriting?: Promise<void>
  /** Set while its datasets are another run's to change. */
  private isAway: boolean = false

  constructor(
    private readonly run: EventRun,
    private readonly feeder: Feeder,
    private readonly tally: Tally,
  ) {
    const { runtime, spools, settings } = run
    const fileBytes = settings.fileBytes ?? DEFAULT_FILE_BYTES
    this.context = {
      spools,
      ids: new KnownIds(
        runtime,
        () => feeder.isLive && (!settings.shape.fields || settings.shape.fields.id !== undefined),
      ),
      fileBytes,
      placeOf: feeder.placeOf,
      onCastFailure: feeder.onCastFailure,
    }
    if (!feeder.isLive) return
    // a failure fails the next call
    runtime.lease.onYieldRequest = () => void this.inTurn(() => this.giveTurn()).catch(() => {})
    if (runtime.lease.mustYield) runtime.lease.onYieldRequest()
  }

  /** The sink for JSON Lines and the library, whose events have no stream URL. */
  static async forLines(run: EventRun, feeder: Omit<Feeder, 'source'>): Promise<DatasetSink> {
    const sink = new DatasetSink(run, { ...feeder, source: LINES }, newTally())
    await sink.prepare([])
    return sink
  }

  /** Opens the datasets that these event types go to, so that a refusal comes before any reading. */
  async prepare(types: TypeName[]): Promise<void> {
    if (this.run.settings.split) await (this.inheriting ??= this.inherit())
    const folders = this.run.settings.split ? new Set(types.map(type => this.folderOf(type))) : [this.folderOf()]
    await this.inTurn(() => mapSettled(folders, 8, folder => this.open(folder)))
  }

  /** The state of a bucket of a prepared event type. */
  stateOf(origin: Origin): BucketState | undefined {
    return this.datasets.get(this.folderOf(origin))?.ledger.get(originKey(origin))
  }

  /** Records that a bucket of a prepared event type has been read to its end, and all its events added. */
  async markRead(origin: Origin, read: Pick<BucketState, 'checkedMs' | 'digest' | 'partial'>): Promise<void> {
    await this.inTurn(async () => this.datasets.get(this.folderOf(origin))!.ledger.update(originKey(origin), read))
  }

  markCaughtUp(): void {
    this.caughtUp = true
    for (const dataset of this.datasets.values()) dataset.caughtUp = true
  }

  async add(events: EventLine[], budget: Budget): Promise<number> {
    if (events.length === 0) return 0
    const { split } = this.run.settings
    const { fileBytes } = this.context
    const folders = new Map<Origin, string>()
    const folderOf = ({ origin }: EventLine): string =>
      folders.get(origin) ?? folders.set(origin, this.folderOf(origin)).get(origin)!
    return this.inTurn(async () => {
      let taken = 0
      for (const [folder, group] of split ? groupBy(events, folderOf) : [[this.folderOf(), events] as const]) {
        const dataset = await this.open(folder)
        const step = Math.ceil((fileBytes * CHECK_SHARE) / (group[0].end - group[0].start))
        for (let from = 0; from < group.length; from += step) {
          const count = await dataset.add(group.slice(from, from + step), budget.left)
          budget.left -= count
          taken += count
          if (dataset.isDue) await this.publish([folder])
        }
      }
      await this.run.spools.relieve()
      return taken
    })
  }

  addAtOnce(event: EventLine): boolean {
    if (this.isAway) return false
    const { origin } = event
    let dataset = this.byOrigin.get(origin)
    if (!dataset && (dataset = this.datasets.get(this.folderOf(origin)))) this.byOrigin.set(origin, dataset)
    return dataset?.addAtOnce(event) ?? false
  }

  async makeRoom(origin: Origin): Promise<void> {
    // under --split an event names its own folder, and one that cannot be opened leaves the others as they are
    const dataset = await this.turn(() => this.open(this.folderOf(origin))).catch(error => {
      const concernsAll = error instanceof OutageError || error instanceof LeaseError || this.run.runtime.signal.aborted
      throw concernsAll ? error : new EventError(explain(error).message)
    })
    await this.inTurn(async () => {
      const due = [...this.datasets].flatMap(([folder, { isDue }]) => (isDue ? folder : []))
      if (due.length > 0) await this.publish(due)
      await this.run.spools.relieve()
      await dataset.loadIds(origin)
    })
  }

  /** Publishes what each dataset holds. */
  async roll(): Promise<void> {
    const { compacts, rollMs } = this.run.settings
    await this.inTurn(async () => {
      await this.publish([...this.datasets.keys()])
      if (!this.isAway)
        for (const dataset of this.datasets.values()) await dataset.compact(compacts, QUIET_ROLLS * rollMs)
    })
  }

  async finish(): Promise<EventResult> {
    await this.roll()
    const { rows, rescued, rewritten, overflowed, files } = this.tally
    const datasets = [...this.datasets]
    const repeats = datasets.reduce((sum, [, dataset]) => sum + dataset.repeats, 0)
    const outputs = datasets.map(([folder, dataset]) => dataset.report(overflowed.get(folder)))
    return { rows, repeats, rescued, rewritten, files, outputs }
  }

  /** Drops the spooled events, once the calls under way have ended. */
  async discard(): Promise<void> {
    await this.turn(() => Promise.all([...this.datasets.values()].map(dataset => dataset.discard())))
  }

  /** A failed step may have left a dataset half changed in memory, so nothing is done after it. */
  private async inTurn<T>(step: () => Promise<T>): Promise<T> {
    return this.turn(async () => {
      if (this.failure) throw this.failure
      return step().catch(error => {
        throw (this.failure = error)
      })
    })
  }

  private async publish(folders: string[]): Promise<void> {
    const {
      tally,
      run: { runtime },
    } = this
    if (this.isAway) return
    const started = Date.now()
    if (this.run.unmatched.length > 0) {
      const rows = await mapSettled(this.datasets.values(), 4, dataset => dataset.settle())
      if (rows.some(Boolean)) this.run.checkRedactions(this.feeder.isLive)
    }
    await mapSettled(folders, 4, async folder => {
      const { files, rowsByType, rescued, rewritten, overflowed } = await this.datasets.get(folder)!.publish()
      tally.rewritten += rewritten
      tally.overflowed.set(folder, overflowed + (tally.overflowed.get(folder) ?? 0))
      tally.rescued += rescued
      if (tally.status) tally.status.rescued += rescued
      if (files.length === 0) return
      const written = files.map(file => runtime.describe(file))
      const total = (field: 'rows' | 'bytes'): number => written.reduce((sum, file) => sum + file[field], 0)
      tally.rows += total('rows')
      tally.files = tally.files.concat(written).slice(-LISTED_FILES)
      tally.status?.published(rowsByType, files.length)
      const what = written.length === 1 ? written[0].path : formatCount(written.length, 'file')
      runtime.log[tally.status ? 'info' : 'debug'](
        `Published ${what}: ${formatCount(total('rows'), 'row')}, ${formatBytes(total('bytes'))}.`,
      )
    })
    tally.status?.exported(started)
    this.run.warnOfRepeatedKeys()
  }

  /** Publishes what it holds, lets another run compact or erase, and takes the datasets up again. */
  private async giveTurn(): Promise<void> {
    const { stop } = this.feeder
    const publishing = this.publish([...this.datasets.keys()])
    this.isAway = true
    await publishing
    await this.run.runtime.lease.yieldToMaintenance(stop).catch(error => stop?.aborted || Promise.reject(error))
    if (stop?.aborted) return
    for (const [folder, { repeats }] of this.datasets)
      this.datasets.set(folder, Object.assign(await this.load(folder), { repeats }))
    this.byOrigin = new WeakMap()
    this.isAway = false
  }

  /** The dataset of a new event type must not take what those of the same source leave out. */
  private async inherit(): Promise<void> {
    const tables = await splitDatasets(this.run.runtime, this.feeder.source)
    for (const table of tables) checkNotLate(this.run.settings.shape.redactions, table, table.locate())
    for (const table of tables) this.remember(table, table.settings)
  }

  private remember(table: TableView, shape: Partial<Shape>): void {
    this.run.remember(shape, table.position(REDACTED) ?? [], table.locate())
  }

  private folderOf(type?: TypeName): string {
    const {
      settings: { split, name = 'events' },
      runtime,
    } = this.run
    return split ? this.run.keyOfType(type!) : joinKey(runtime.root, name)
  }

  private async open(folder: string): Promise<Dataset> {
    if (!this.datasets.has(folder)) this.datasets.set(folder, await this.load(folder))
    return this.datasets.get(folder)!
  }

  private async load(folder: string): Promise<Dataset> {
    const wanted = { source: this.feeder.source, settings: this.run.settings.shape }
    const opened = await openDataset(this.run.runtime, folder, wanted)
    this.remember(opened.table, opened.shape)
    const dataset = new Dataset(opened, this.context)
    this.tally.rewritten += opened.levelled.files
    dataset.caughtUp ||= this.caughtUp
    return dataset
  }
}
