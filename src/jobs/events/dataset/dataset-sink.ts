import { isDeepStrictEqual } from 'node:util'

import pLimit, { type LimitFunction } from 'p-limit'

import { EventError, explain, ExportError, LeaseError, listed, OutageError } from '../../../common/errors.js'
import type { IdSet } from '../../../common/id-set.js'
import { groupBy, mapSettled } from '../../../common/tasks.js'
import { DEFAULT_FILE_BYTES } from '../../../common/units.js'
import { namesIn } from '../../../schema/redactions.js'
import { type EventLine, type Origin, typeLabel, type TypeName } from '../../../sources/json/event-line.js'
import { joinKey, safeName } from '../../../store/store.js'
import { DEFAULT_TABLE_NAME, type EventSettings, hasDigestIds, LINES } from '../../../stored/events.js'
import { INPUTS_FOLDER } from '../../../stored/ledgers.js'
import type { IdTaker } from '../../../table/event-ids.js'
import { markErased } from '../../../table/lost-erasures.js'
import { modelAmong, readTable, tableFolder } from '../../../table/open.js'
import type { TableView } from '../../../table/table.js'
import type { EventResult } from '../options.js'
import { type Budget, type EventRun, type EventSink, pathOfType } from '../run.js'
import { CHECK_SHARE } from '../sizes.js'
import type { BucketState } from './buckets.js'
import { Dataset, type DatasetContext } from './dataset.js'
import { countingTaker } from './equal-records.js'
import { originKey } from './ids.js'
import { InputState, inputsFolderOf } from './input-state.js'
import { KnownIds } from './known-ids.js'
import { LookAlikes } from '../look-alikes.js'
import { applyLateRules, checkNoSplit, openDataset, type OpenDataset, splitDatasets } from './open.js'
import { checkStillExcluded } from '../still-excluded.js'
import { excludedTypesIn, withInputSettings, withKeyedIds } from './remembered.js'
import { Tally } from './tally.js'

/** A partition is quiet once this many rolls have passed it by. */
const QUIET_ROLLS = 12

export interface DatasetSinkOptions extends Pick<DatasetContext, 'lines' | 'onCastFailure'> {
  isLive?: boolean
  /** Set to forget which files have been read, and what `--exclude` has left out. */
  scan?: boolean
  /** Aborts when a live export is told to end. */
  stop?: AbortSignal
  tally?: Tally
}

/** Opens the one dataset of a run or, under `--split`, that of an event type. */
async function openFor(
  { runtime, source, settings }: EventRun,
  asked: Partial<EventSettings>,
  split?: { type: TypeName; others: TableView[] },
): Promise<OpenDataset> {
  const { name = DEFAULT_TABLE_NAME, format, retainMs, catalog } = settings
  const wanted = { source, asked, format, retainMs, catalog }
  if (!split) return openDataset(runtime, joinKey(runtime.root, name), wanted)
  const { type, others } = split
  return openDataset(runtime, await tableFolder(runtime, pathOfType(type, asked), format), {
    ...wanted,
    eventType: typeLabel(type),
    // Flowcore's names have dots, which many catalogs refuse
    name: (asked.fields ? type.eventType : `${type.flowType}_${type.eventType}`).replace(/[^\p{L}\p{N}_]/gu, '_'),
    model: async () => modelAmong(others),
  })
}

/** The datasets of a run: one, or one for each event type. Calls may overlap; they take turns. */
export class DatasetSink implements EventSink {
  readonly isDataset: boolean = true
  /** By `pathOf` their event type. */
  private readonly datasets: Map<string, Dataset> = new Map()
  private readonly types: Map<string, TypeName> = new Map()
  private byOrigin: WeakMap<Origin, Dataset> = new WeakMap()
  private readonly turn: LimitFunction = pLimit(1)
  private readonly context: DatasetContext
  private readonly tally: Tally
  private caughtUp: boolean = false
  private failure?: unknown
  /** Set while its datasets are another run's to change. */
  private hasYielded: boolean = false

  private constructor(
    private readonly run: EventRun,
    readonly settings: Partial<EventSettings>,
    private readonly options: DatasetSinkOptions,
    /** The datasets that the output had when the run began. */
    private readonly earlier: TableView[],
    lookAlikes: LookAlikes,
    inputs: InputState | undefined,
  ) {
    const { runtime, spools } = run
    const { isLive = false, lines, onCastFailure, tally = new Tally() } = options
    const areCounted = hasDigestIds(settings)
    const counting = (set: IdSet, key: string): IdTaker => countingTaker(set, key, inputs?.ledger.id)
    const ids = new KnownIds(runtime, isLive && !areCounted, areCounted ? counting : undefined)
    const fileBytes = run.settings.fileBytes ?? DEFAULT_FILE_BYTES
    this.context = {
      spools,
      ids,
      lookAlikes,
      fileBytes,
      lines,
      inputs,
      onCastFailure,
      beforeCommit: () => this.checkRules(),
    }
    this.tally = tally
  }

  /**
   * Reads what the output remembers, so that a refusal comes before any reading of the source. Under `--split`, the
   * dataset of a new event type must not take what the others of that source leave out.
   */
  static async open(run: EventRun, asked: Partial<EventSettings>, options: DatasetSinkOptions): Promise<DatasetSink> {
    const { runtime, source, settings } = run
    const only = settings.split ? undefined : await openFor(run, asked)
    const tables = only ? [only.table] : await splitDatasets(runtime, source)
    if (!options.scan && source !== LINES) checkStillExcluded(excludedTypesIn(tables), asked.excludedTypes)
    const isNew = tables.every(table => table.source === undefined)
    if (isNew && options.lines) await checkNoSplit(run, [INPUTS_FOLDER])
    const ledger = !only && isNew && options.lines ? [await readTable<EventSettings>(runtime, inputsFolderOf(run))] : []
    const wanted = [...tables, ...ledger].reduce(withInputSettings, isNew ? withKeyedIds(asked) : asked)
    const lookAlikes = new LookAlikes(tables, wanted.plainColumns)
    const own = tables.filter(({ descriptor }) => !descriptor?.eventType || settings.inShard(descriptor.eventType))
    // a dataset of `--split` is opened only once its type has an event
    await mapSettled(only ? [] : own, 8, markErased)
    const rewritten = await applyLateRules(own, wanted, settings.rewritesHistory)
    const applied = rewritten.reduce(withInputSettings, wanted)
    const reopened = only && (rewritten.length > 0 || (isNew && wanted.idKey)) ? await openFor(run, applied) : only
    const inputs =
      options.lines && (await InputState.open(run, reopened ? [reopened.table] : own, applied, Boolean(options.scan)))
    const sink = new DatasetSink(run, applied, options, tables, lookAlikes, inputs)
    for (const table of [...tables, ...rewritten]) sink.noteRedacted(table)
    if (reopened) sink.register('', reopened)
    if (!options.isLive) return sink
    // a failure fails the next call
    runtime.lease.onYieldRequest = () => void sink.inTurn(() => sink.yieldToMaintenance()).catch(() => {})
    if (runtime.lease.mustYield) runtime.lease.onYieldRequest()
    return sink
  }

  /** What it remembers of its input files, if it is fed with such. */
  get inputs(): InputState | undefined {
    return this.context.inputs
  }

  /** Opens the datasets that these event types go to. */
  async prepare(types: TypeName[]): Promise<void> {
    if (this.earlier.every(table => table.source === undefined))
      await checkNoSplit(
        this.run,
        types.map(({ flowType }) => safeName(flowType)),
      )
    await this.inTurn(() => mapSettled(new Set(types.map(type => this.pathOf(type))), 8, path => this.open(path)))
  }

  /** The state of a bucket of a prepared event type. */
  stateOf(origin: Origin): BucketState | undefined {
    return this.datasets.get(this.pathOf(origin))?.buckets.get(originKey(origin))
  }

  /** Records that a bucket of a prepared event type has been read to its end, and all its events added. */
  async markRead(origin: Origin, read: Pick<BucketState, 'checkedMs' | 'digest' | 'partial'>): Promise<void> {
    await this.inTurn(async () => this.datasets.get(this.pathOf(origin))!.buckets.update(originKey(origin), read))
  }

  markCaughtUp(): void {
    this.caughtUp = true
    for (const dataset of this.datasets.values()) dataset.caughtUp = true
  }

  async add(events: EventLine[], budget: Budget): Promise<number> {
    if (events.length === 0) return 0
    const { split } = this.run.settings
    const { fileBytes } = this.context
    const paths = new Map<Origin, string>()
    const pathOf = ({ origin }: EventLine): string =>
      paths.get(origin) ?? paths.set(origin, this.pathOf(origin)).get(origin)!
    return this.inTurn(async () => {
      let taken = 0
      for (const [path, group] of split ? groupBy(events, pathOf) : [['', events] as const]) {
        const dataset = await this.open(path)
        const step = Math.ceil((fileBytes * CHECK_SHARE) / (group[0].end - group[0].start))
        for (let from = 0; from < group.length; from += step) {
          const count = await dataset.add(group.slice(from, from + step), budget.left)
          budget.left -= count
          taken += count
          if (dataset.isDue) await this.publish([path])
        }
      }
      await this.run.spools.flushFull()
      return taken
    })
  }

  addAtOnce(event: EventLine): boolean {
    if (this.hasYielded) return false
    const { origin } = event
    let dataset = this.byOrigin.get(origin)
    if (!dataset && (dataset = this.datasets.get(this.pathOf(origin)))) this.byOrigin.set(origin, dataset)
    return dataset?.addAtOnce(event) ?? false
  }

  async makeRoom(origin: Origin): Promise<void> {
    // under --split an event names its own folder, and one that cannot be opened leaves the others as they are
    const dataset = await this.turn(() => this.open(this.pathOf(origin))).catch(error => {
      const concernsAll = error instanceof OutageError || error instanceof LeaseError || this.run.runtime.signal.aborted
      throw concernsAll ? error : new EventError(explain(error).message)
    })
    await this.inTurn(async () => {
      const due = [...this.datasets].flatMap(([path, { isDue }]) => (isDue ? path : []))
      if (due.length > 0) await this.publish(due)
      await this.run.spools.flushFull()
      await dataset.loadIds(origin)
    })
  }

  /** Publishes what each dataset holds. */
  async roll(): Promise<void> {
    const { compacts, rollMs } = this.run.settings
    await this.inTurn(async () => {
      await this.publish([...this.datasets.keys()], true)
      if (!this.hasYielded)
        for (const dataset of this.datasets.values()) await dataset.compact(compacts, QUIET_ROLLS * rollMs)
    })
  }

  /** Makes the next events count as those of another run. All must have been published. */
  async forgetIds(): Promise<void> {
    await this.inTurn(async () => this.context.ids.clear())
  }

  async finish(): Promise<EventResult> {
    await this.roll()
    const { rows, rescued, rewritten, keptOut, overflowed, retyped, files } = this.tally
    const datasets = [...this.datasets.values()]
    const [repeats, otherVersions] = (['exact', 'other'] as const).map(count =>
      datasets.reduce((sum, dataset) => sum + dataset.repeats.counts[count], 0),
    )
    const redacted = this.run.treatments(this.settings.redactions)
    const outputs = datasets.map(dataset => dataset.report(overflowed.get(dataset.table.folder)))
    return { rows, repeats, otherVersions, retyped, rescued, rewritten, keptOut, redacted, files, outputs }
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

  /** `isLast` says that the paths are all, and that it has been given every record which has been read. */
  private async publish(paths: string[], isLast: boolean = false): Promise<void> {
    const { inputs } = this.context
    if (this.hasYielded) return
    const started = Date.now()
    await this.checkRules()
    await inputs?.beforeCommits()
    await mapSettled(paths, 4, async path => {
      const dataset = this.datasets.get(path)!
      for (const published of await dataset.publish(isLast)) this.tally.count(dataset.table, published)
    })
    if (isLast) await inputs?.afterCommits([...this.datasets.values()].map(({ table }) => table))
    this.tally.status?.exported(started)
    this.run.warnOfRepeatedKeys()
  }

  /** Fails if a rule has met nothing, or if a new key looks like a ruled one. */
  private async checkRules(): Promise<void> {
    const { run, options, context } = this
    if (!this.settings.redactions) return
    const rows = await mapSettled(this.datasets.values(), 4, dataset => dataset.settle())
    if (!rows.some(Boolean)) return
    run.checkRedactions(Boolean(options.isLive))
    const { lookAlikes } = run.spools.redacted
    run.warnOfPlain(context.lookAlikes.admit(lookAlikes))
    lookAlikes.clear()
    if (options.isLive) context.lookAlikes.settle(this.settings.redactions)
  }

  /** Publishes what it holds, lets another run compact or erase, and takes the datasets up again. */
  private async yieldToMaintenance(): Promise<void> {
    const { stop } = this.options
    const publishing = this.publish([...this.datasets.keys()])
    this.hasYielded = true
    await publishing
    await this.run.runtime.lease.yieldToMaintenance(stop).catch(error => stop?.aborted || Promise.reject(error))
    if (stop?.aborted) return
    for (const path of this.datasets.keys()) this.register(path, await this.openAt(path))
    this.byOrigin = new WeakMap()
    this.hasYielded = false
  }

  /** A redaction that has met a value in an earlier run is known to be no mistake. */
  private noteRedacted(table: TableView): void {
    for (const rule of table.matchedRules) this.run.spools.redacted.rules.add(rule)
  }

  /** Names the dataset of an event type. Without `--split` all have the same. */
  private pathOf(type: TypeName): string {
    if (!this.run.settings.split) return ''
    const path = pathOfType(type, this.settings)
    if (!this.types.has(path)) this.types.set(path, type)
    return path
  }

  private async open(path: string): Promise<Dataset> {
    return this.datasets.get(path) ?? this.register(path, await this.openAt(path))
  }

  private register(path: string, opened: OpenDataset): Dataset {
    const { table, settings } = opened
    // records with fields are redacted before they are shared out, so no dataset can add rules of its own
    if (settings.fields && !isDeepStrictEqual(settings.redactions, this.settings.redactions))
      throw new ExportError(
        `${table.locate()} leaves out ${listed(namesIn(settings.redactions))}. Pass the same --drop-column and --hash-column.`,
      )
    this.noteRedacted(table)
    const dataset = new Dataset(opened, this.context)
    this.tally.rewritten += table.conformedFiles
    Object.assign(dataset.repeats.counts, this.datasets.get(path)?.repeats.counts)
    dataset.caughtUp ||= this.caughtUp
    this.datasets.set(path, dataset)
    return dataset
  }

  private async openAt(path: string): Promise<OpenDataset> {
    const type = this.types.get(path)
    return openFor(this.run, this.settings, type && { type, others: this.earlier })
  }
}
