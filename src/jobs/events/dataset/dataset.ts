import { explain, type ExportError } from '../../../common/errors.js'
import type { IdSet } from '../../../common/id-set.js'
import type { StagedRows } from '../../../run/files.js'
import { type Column, withRole, written } from '../../../schema/column.js'
import type { ConflictRule } from '../../../schema/validate.js'
import { eventIdOf, type EventLine, type Origin, typeLabel } from '../../../sources/json/event-line.js'
import type { LineMap } from '../../../sources/json/input/line-map.js'
import { causesOf } from '../../../spool/causes.js'
import { ENVELOPE_COLUMNS, idOf, overflowOf, planColumns, reportOf, withPlaceholder } from '../../../spool/columns.js'
import { Spool, type Spools } from '../../../spool/spool.js'
import { SpooledRows } from '../../../spool/spooled-rows.js'
import { type EventSettings, hasDigestIds, LINES } from '../../../stored/events.js'
import { autoCompact, refreshTable } from '../../../table/compaction.js'
import { asExcluded } from '../../../table/exclusions.js'
import { nextStamp } from '../../../table/layouts.js'
import { stampOf } from '../../../table/names.js'
import { Key } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { OutputReport, TypeChange } from '../options.js'
import { spoolOptionsFor } from '../run.js'
import { FIRST_SHRINK } from '../sizes.js'
import type { Buckets } from './buckets.js'
import { EqualRecords } from './equal-records.js'
import { IdLookup } from './id-lookup.js'
import { originKey, packIdOf } from './ids.js'
import type { InputState } from './input-state.js'
import type { KnownIds } from './known-ids.js'
import { partitionDigits } from '../layout.js'
import type { LookAlikes } from '../look-alikes.js'
import type { OpenDataset } from './open.js'
import { keepRules } from './remembered.js'
import { Repeats } from './repeats.js'
import { Roll } from './roll.js'
import { readSpooledContents } from './stored-contents.js'
import { typeChanges } from './type-changes.js'

const ROLL_EVENTS = 3_000_000

/** What the datasets of one run share. */
export interface DatasetContext {
  spools: Spools
  ids: KnownIds
  lookAlikes: LookAlikes
  fileBytes: number
  /** Set if the input is files. */
  lines?: Pick<LineMap, 'placeOf' | 'readAt'>
  inputs?: InputState
  /** Fails if the spooled events must not be published. */
  beforeCommit?(): Promise<void>
  /** If set, a value that its column refuses goes to `_exact`, and this is told the error that it would have caused. */
  onCastFailure?(error: ExportError): void
}

export interface Published {
  files: StagedRows[]
  rowsByType: [string, number][]
  rescued: number
  /** How many earlier files were written again. */
  rewritten: number
  keptOut: number
  /** How many rows had keys past the limit on columns. */
  overflowed: number
  retyped: TypeChange[]
  /** How many of the rows have taken the place of an earlier one. */
  replaced: number
}

/** A roll's rows with their columns, and what giving those to the dataset has changed. */
interface Plan {
  spooled: SpooledRows
  retyped: TypeChange[]
  conformed: Transaction['conformed']
}

/** A table of events that holds each one once. Calls must not overlap. */
export class Dataset {
  /** Whether the first catch-up has finished. */
  caughtUp: boolean
  readonly repeats: Repeats
  /** Set if records get their ids from their text. */
  private readonly equalRecords?: EqualRecords
  /** Set if the records of files have ids and no time. */
  private readonly lookup?: IdLookup
  /** Set when an event could not be compared with the one that is stored under its id. */
  private needsContents: boolean = false
  /** Set once the events that were spooled while the run compared bytes have their checksums. */
  private hasDigestedRoll: boolean = false
  private readonly keys: WeakMap<Origin, string> = new WeakMap()
  private roll: Roll

  constructor(
    private readonly opened: OpenDataset,
    private readonly context: DatasetContext,
  ) {
    this.caughtUp = opened.table.position('caughtUp') ?? false
    this.roll = this.newRoll()
    const [{ ids, lines, inputs }, { fields }] = [context, opened.settings]
    if (lines && fields?.id && !fields.time) this.lookup = new IdLookup(opened)
    // a lookup brings the checksums of the stored events with it
    this.repeats = new Repeats(
      opened,
      this.lookup ? { comparesBytes: false, hasContents: () => true } : ids,
      lines?.placeOf,
    )
    if (hasDigestIds(opened.settings))
      this.equalRecords = new EqualRecords(opened.buckets, inputs?.ledger.id, line => lines?.readAt(line))
  }

  get table(): TableView {
    return this.opened.table
  }

  get buckets(): Buckets {
    return this.opened.buckets
  }

  /** Whether the roll is likely to make a file of the threshold's size, or has as many ids as memory should hold. */
  get isDue(): boolean {
    const { spool, rows } = this.roll
    const shrink = this.opened.table.position<number>('shrink') ?? FIRST_SHRINK
    const holdsMuch =
      (this.lookup?.size ?? rows) >= ROLL_EVENTS || this.repeats.holdsMuch || this.equalRecords?.holdsMuch
    return holdsMuch || spool.inputBytes * shrink >= this.context.fileBytes
  }

  /** Spools up to `limit` of the events that the dataset does not hold yet, and returns how many. */
  async add(events: EventLine[], limit: number): Promise<number> {
    const { equalRecords } = this
    const needed = new Set<string>()
    for (const event of events) {
      const key = this.keyOf(event.origin)
      if (!needed.has(key) && (equalRecords?.needsIds(event, key) ?? true)) needed.add(key)
    }
    const sets = await (this.lookup?.of(events, [...needed], ({ origin }) => this.keyOf(origin)) ?? this.idsOf(needed))
    const changed = new Set<string>()
    let taken = 0
    for (let index = 0; index < events.length && taken < limit; index++) {
      const key = this.keyOf(events[index].origin)
      const isTaken =
        this.spoolIfNew(events[index], key, sets.get(key)) ??
        (await this.loadContents(key).then(() => this.spoolIfNew(events[index], key, sets.get(key))))
      if (!isTaken) continue
      changed.add(key)
      taken++
    }
    for (const key of this.caughtUp ? changed : []) this.buckets.update(key, { changedMs: Date.now() })
    return taken
  }

  /** Takes one event if what it must be compared with is in memory, and says whether it was. A refusal changes nothing. */
  addAtOnce(event: EventLine): boolean {
    const key = this.keyOf(event.origin)
    const ids = this.context.ids.atOnce(key, () => this.idKeys(key))
    if (!ids) return false
    return !(this.needsContents = this.spoolIfNew(event, key, ids) === undefined)
  }

  /** Brings the ids of a bucket into memory. */
  async loadIds(origin: Origin): Promise<void> {
    await this.idsOf([this.keyOf(origin)])
    if (this.needsContents) await this.loadContents(this.keyOf(origin))
    this.needsContents = false
  }

  /** Waits until the spooled events have been scanned, and returns their number. */
  async settle(): Promise<number> {
    await this.roll.spool.settle()
    return this.roll.rows
  }

  /**
   * Publishes the spooled events, if any, and records the state. `isLast` says that it has been given every record
   * which has been read. After a failure the dataset must be opened again.
   */
  async publish(isLast: boolean): Promise<Published[]> {
    const [{ table }, { replacements }] = [this.opened, this.repeats]
    const published: Published[] = []
    let plan: Plan | undefined
    await refreshTable(table)
    if (replacements.size > 0) {
      // the earlier versions may be among the new events, so those come first
      published.push(await this.commit(false))
      for (const [key, event] of replacements.values()) this.roll.add(event, key)
      await this.context.beforeCommit?.()
      // a file cannot be written again for its columns and for its rows in one commit
      plan = await Transaction.run(table, transaction => this.evolve(transaction))
    }
    published.push(await this.commit(isLast, this.repeats, plan))
    if (this.lookup && (isLast || this.lookup.size >= ROLL_EVENTS)) this.lookup.clear(isLast)
    return published
  }

  /** Merges small files, as far as that is due. Call it right after `publish`. */
  async compact(isAsked: boolean, quietMs: number): Promise<void> {
    const isQuiet = (path: string): boolean => stampOf(path) < Date.now() - quietMs
    await autoCompact(this.opened.table, { fileBytes: this.context.fileBytes, isAsked, isQuiet })
  }

  /** Drops the spooled events. */
  async discard(): Promise<void> {
    const { spool } = this.roll
    this.roll = this.newRoll()
    await spool.discard()
  }

  /** `overflowed` is how many of the run's rows had keys past the limit on columns. */
  report(overflowed?: number): OutputReport {
    const { table } = this.opened
    return {
      path: table.locate(),
      columns: written(this.columns).map(reportOf),
      query: table.query,
      overflow: overflowOf(this.columns, overflowed),
    }
  }

  /** The columns that are published or, in a new dataset, those that come before the payload's. */
  private get columns(): Column[] {
    const { table, settings } = this.opened
    return table.source !== undefined || settings.payloadOnly ? table.schema : ENVELOPE_COLUMNS
  }

  private keyOf(origin: Origin): string {
    return this.keys.get(origin) ?? this.keys.set(origin, originKey(origin)).get(origin)!
  }

  private idKeys(key: string): string[] {
    const claims = this.equalRecords?.claimPaths(key) ?? []
    return [...this.buckets.idKeys(key), ...claims.map(path => this.table.keyOf(path))]
  }

  private async idsOf(keys: Iterable<string>): Promise<Map<string, IdSet>> {
    const { ids } = this.context
    const files = new Map([...keys].map(key => [key, () => this.idKeys(key)]))
    // a file that another engine has merged and deleted would pass for one that the user has removed
    if ([...files].some(([key, idKeys]) => !ids.atOnce(key, idKeys))) await refreshTable(this.opened.table)
    return ids.of(files)
  }

  private async loadContents(key: string): Promise<void> {
    const [{ ids }, { table, settings }] = [this.context, this.opened]
    await ids.loadUnpublished(async takerOf => {
      if (this.hasDigestedRoll || this.roll.rows === 0) return
      const spooled = await SpooledRows.of(this.roll.spool, await this.planned(), 'rescue', table.runtime)
      await readSpooledContents(table.runtime, spooled, settings, takerOf)
    })
    this.hasDigestedRoll = true
    await ids.loadContents(key, table, this.buckets.paths(key))
  }

  /** Spools an event if it is new, and says whether it was. It is undefined if the stored events must be read first. */
  private spoolIfNew(event: EventLine, key: string, ids: IdSet | undefined): boolean | undefined {
    const { roll, equalRecords } = this
    const { erased } = this.opened
    if (!erased.isEmpty && erased.has(event.origin, eventIdOf(event))) {
      // a stream's buckets are read many times
      if (equalRecords || ids!.add(packIdOf(event))) roll.keptOut++
      return false
    }
    const { replacements } = this.repeats
    const replacementsBefore = replacements.size
    const isNew = equalRecords ? equalRecords.isNew(event, key, ids) : this.repeats.isNew(event, key, ids!)
    if (isNew) roll.add(event, key)
    if (ids && !this.lookup && (isNew || replacements.size > replacementsBefore)) this.context.ids.hold(key)
    return isNew
  }

  /** Commits the roll, with what some `repeats` hold if they are given. With a `plan` the dataset has its columns already. */
  private async commit(isLast: boolean, repeats?: Repeats, plan?: Plan): Promise<Published> {
    const { roll } = this
    const replaced = repeats?.replacements.size ?? 0
    const files = await Transaction.run(this.opened.table, async transaction => {
      // before it has rows, a dataset commits to no other settings than its rules
      if (roll.rows === 0 && transaction.source === undefined) keepRules(transaction, this.opened.settings)
      else {
        plan ??= await this.evolve(transaction)
        await repeats?.addTo(transaction)
        await this.equalRecords?.addTo(transaction)
        this.context.inputs?.addTo(transaction, isLast)
      }
      const staged = roll.rows > 0 ? await this.write(transaction, plan!.spooled) : []
      if (this.caughtUp) transaction.setPosition('caughtUp', true)
      const { rules } = this.context.spools.redacted
      if (rules.size > 0) transaction.set(Key.matchedRules, [...rules].sort())
      this.buckets.release(transaction)
      return staged
    })
    this.context.ids.published(roll.counts.keys())
    await this.discard()
    return {
      files,
      replaced,
      retyped: plan?.retyped ?? [],
      rescued: plan ? plan.spooled.rescued + plan.conformed.rescued : 0,
      rewritten: plan?.conformed.files ?? 0,
      keptOut: roll.keptOut,
      overflowed: roll.spool.observed.get('extra')?.values ?? 0,
      rowsByType: [...roll.counts.values()].map(({ origin, rows }) => [typeLabel(origin), rows]),
    }
  }

  private async spooledAs(planned: Column[]): Promise<SpooledRows> {
    const { table, settings } = this.opened
    const { onCastFailure } = this.context
    const under = (rule: ConflictRule): Promise<SpooledRows> =>
      SpooledRows.of(this.roll.spool, planned, rule, table.runtime, () => table.format.substitutesTypes)
    return under(settings.onConflict).catch(async error => {
      if (!onCastFailure) throw error
      const rows = await under('rescue')
      if (rows.rescued > 0) onCastFailure(explain(error))
      return rows
    })
  }

  /** The columns that hold both the dataset's rows and the roll's. */
  private async planned(): Promise<Column[]> {
    const [{ spool }, { descriptor, settings }] = [this.roll, this.opened]
    await spool.settle()
    const options = { ...settings, digits: this.context.spools.digits }
    return withPlaceholder(planColumns(this.columns, spool.observed, options, descriptor.partitions))
  }

  /** Gives the dataset the columns that the roll needs. */
  private async evolve(transaction: Transaction<EventSettings>): Promise<Plan> {
    const { roll, columns } = this
    const { table, descriptor, source, settings } = this.opened
    const planned = await this.planned()
    const spooled = await this.spooledAs(planned)
    const causes = causesOf(columns, planned, roll.spool.observed, settings)
    for (const { name, text } of causes) transaction.set(Key.cause + name, text)
    transaction.set(Key.descriptor, descriptor)
    transaction.set(Key.source, source)
    const plainColumns = [...new Set([...(settings.plainColumns ?? []), ...this.context.lookAlikes.passed])]
    transaction.setSettings({
      ...settings,
      plainColumns: settings.redactions && plainColumns,
      excludedTypes: undefined,
    })
    if (source !== LINES) transaction.set(Key.excluded, asExcluded(settings.excludedTypes))
    await transaction.evolve(spooled.columns)
    const placeOfRow = (row: number): Promise<string> => roll.placeOf(row, spooled, table.runtime)
    const retyped = await typeChanges(table, spooled.columns, causes, placeOfRow)
    return { spooled, retyped, conformed: transaction.conformed }
  }

  private async write(transaction: Transaction, spooled: SpooledRows): Promise<StagedRows[]> {
    const { roll } = this
    const stampMs = nextStamp(this.opened.table)
    const files = await roll.write(transaction, spooled, stampMs)
    for (const key of roll.counts.keys()) this.buckets.addRoll(key, stampMs)
    // a tiny file is mostly footer, which says nothing about the next
    transaction.setPosition(
      'shrink',
      Math.min(files.reduce((sum, file) => sum + file.bytes, 0) / roll.spool.inputBytes, 1),
    )
    return files
  }

  private newRoll(): Roll {
    const { descriptor, settings } = this.opened
    const { columns } = this
    const keepsTypes = settings.onConflict !== 'widen'
    const usual = spoolOptionsFor(settings)
    const options = {
      ...usual,
      withIds: true,
      withEventColumns: Boolean(withRole(columns, 'eventTime')),
      withKinds: keepsTypes,
      withPlaces: keepsTypes || usual.withPlaces,
      partitionDigits: partitionDigits(descriptor),
    }
    const keys = columns.flatMap(column => (column.role ? [] : idOf(column)!))
    return new Roll(new Spool(this.context.spools, options, keys), descriptor, this.context.lines?.placeOf)
  }
}
