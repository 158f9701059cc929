import { EventError, explain, type ExportError, quoted } from '../../../common/errors.js'
import { type IdSet, NO_LINE } from '../../../common/id-set.js'
import type { StagedRows } from '../../../run/files.js'
import { type Column, withRole, written } from '../../../schema/column.js'
import type { ConflictRule } from '../../../schema/validate.js'
import { eventIdOf, type EventLine, type Origin, typeLabel } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { causesOf } from '../../../spool/causes.js'
import { ENVELOPE_COLUMNS, idOf, overflowOf, planColumns, reportOf, withPlaceholder } from '../../../spool/columns.js'
import { Spool, type Spools } from '../../../spool/spool.js'
import { SpooledRows } from '../../../spool/spooled-rows.js'
import type { EventSettings } from '../../../stored/events.js'
import { autoCompact, refreshTable } from '../../../table/compaction.js'
import { nextStamp } from '../../../table/layouts.js'
import { stampOf } from '../../../table/names.js'
import { Key } from '../../../table/state/entries.js'
import { Transaction } from '../../../table/transaction.js'
import { FIRST_SHRINK } from '../one-off.js'
import type { OutputReport } from '../options.js'
import { spoolOptionsFor } from '../run.js'
import type { Buckets } from './buckets.js'
import { numberRepeat, originKey, packIdOf } from './ids.js'
import type { KnownIds } from './known-ids.js'
import { partitionDigits } from './layout.js'
import type { LookAlikes } from './look-alikes.js'
import type { OpenDataset } from './open.js'
import { Roll } from './roll.js'

const ROLL_EVENTS = 3_000_000

/** What the datasets of one run share. */
export interface DatasetContext {
  spools: Spools
  ids: KnownIds
  lookAlikes: LookAlikes
  fileBytes: number
  /** Set if the input has lines. */
  placeOf?: PlaceOf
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
}

/** A table of events that holds each one once. Calls must not overlap. */
export class Dataset {
  /** Whether the first catch-up has finished. */
  caughtUp: boolean
  /** How many lines have repeated an earlier line's event. */
  repeats: number = 0
  private readonly keys: WeakMap<Origin, string> = new WeakMap()
  private roll: Roll

  constructor(
    private readonly opened: OpenDataset,
    private readonly context: DatasetContext,
  ) {
    this.caughtUp = opened.table.position('caughtUp') ?? false
    this.roll = this.newRoll()
  }

  get buckets(): Buckets {
    return this.opened.buckets
  }

  /** Whether the roll is likely to make a file of the threshold's size, or has as many ids as memory should hold. */
  get isDue(): boolean {
    const { spool, rows } = this.roll
    const shrink = this.opened.table.position<number>('shrink') ?? FIRST_SHRINK
    return spool.inputBytes * shrink >= this.context.fileBytes || rows >= ROLL_EVENTS
  }

  /** Spools up to `limit` of the events that the dataset does not hold yet, and returns how many. */
  async add(events: EventLine[], limit: number): Promise<number> {
    const { roll, context } = this
    const keys = new Map<Origin, string>()
    for (const { origin } of events) if (!keys.has(origin)) keys.set(origin, originKey(origin))
    const sets = await this.idsOf(keys)
    const byOrigin = new Map([...keys].map(([origin, key]) => [origin, { key, ids: sets.get(key)!, rows: 0 }]))
    let taken = 0
    for (const event of events) {
      if (taken >= limit) break
      const bucket = byOrigin.get(event.origin)!
      if (!this.spoolIfNew(event, bucket.ids)) continue
      bucket.rows++
      taken++
    }
    for (const [origin, { key, rows }] of byOrigin) {
      if (rows === 0) continue
      roll.count(key, origin, rows)
      context.ids.hold(key)
      if (this.caughtUp) this.buckets.update(key, { changedMs: Date.now() })
    }
    return taken
  }

  /** Takes one event if the ids of its bucket are in memory, and says whether they were. A refusal changes nothing. */
  addAtOnce(event: EventLine): boolean {
    const { roll, context, keys } = this
    const { origin } = event
    const key = keys.get(origin) ?? keys.set(origin, originKey(origin)).get(origin)!
    const ids = context.ids.atOnce(key, () => this.buckets.idKeys(key))
    if (!ids) return false
    if (!this.spoolIfNew(event, ids)) return true
    if (!roll.counts.has(key)) context.ids.hold(key)
    roll.count(key, origin, 1)
    return true
  }

  /** Brings the ids of a bucket into memory. */
  async loadIds(origin: Origin): Promise<void> {
    await this.idsOf(new Map([[origin, originKey(origin)]]))
  }

  /** Waits until the spooled events have been scanned, and returns their number. */
  async settle(): Promise<number> {
    await this.roll.spool.settle()
    return this.roll.rows
  }

  /** Publishes the spooled events, if any, and records the state. After a failure the dataset must be opened again. */
  async publish(): Promise<Published> {
    const { roll } = this
    await roll.spool.settle()
    const { opened } = this
    await refreshTable(opened.table)
    const { files, rescued, conformed } = await Transaction.run(opened.table, async transaction => {
      // a dataset commits to no settings before it has rows
      const isStarted = roll.rows > 0 || transaction.source !== undefined
      const { files, rescued } = isStarted ? await this.write(transaction) : { files: [], rescued: 0 }
      if (this.caughtUp) transaction.setPosition('caughtUp', true)
      const { rules } = this.context.spools.redacted
      if (rules.size > 0) transaction.set(Key.matchedRules, [...rules].sort())
      this.buckets.release(transaction)
      return { files, rescued, conformed: transaction.conformed }
    })
    this.context.ids.published(roll.counts.keys())
    await this.discard()
    return {
      files,
      rescued,
      rewritten: conformed.files,
      keptOut: roll.keptOut,
      overflowed: roll.spool.observed.get('extra')?.values ?? 0,
      rowsByType: [...roll.counts.values()].map(({ origin, rows }) => [typeLabel(origin), rows]),
    }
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

  private async idsOf(keys: Map<Origin, string>): Promise<Map<string, IdSet>> {
    const { ids } = this.context
    const files = new Map([...keys.values()].map(key => [key, () => this.buckets.idKeys(key)]))
    // a file that another engine has merged and deleted would pass for one that the user has removed
    if ([...files].some(([key, idKeys]) => !ids.atOnce(key, idKeys))) await refreshTable(this.opened.table)
    return ids.of(files)
  }

  private spoolIfNew(event: EventLine, ids: IdSet): boolean {
    const id = packIdOf(event)
    const { fields } = this.opened.settings
    const isCounted = fields !== undefined && fields.id === undefined
    let firstLine = ids.add(id, event.line, isCounted ? 0 : event.checksum)
    if (isCounted && firstLine !== undefined && firstLine !== NO_LINE)
      firstLine = ids.add(numberRepeat(event, id, ids.countRepeat(id)), event.line)
    if (firstLine === undefined) {
      const { erased } = this.opened
      const isErased = !erased.isEmpty && erased.has(event.origin, eventIdOf(event))
      if (isErased) this.roll.keptOut++
      else this.roll.spool.add(event)
      return !isErased
    }
    if (firstLine === NO_LINE) return false
    if (ids.checksumOf(id) !== event.checksum) throw this.sharedId(firstLine, event)
    this.repeats++
    return false
  }

  private async spooledAs(planned: Column[]): Promise<SpooledRows> {
    const { table, settings } = this.opened
    const { onCastFailure } = this.context
    const under = (rule: ConflictRule): Promise<SpooledRows> =>
      SpooledRows.of(this.roll.spool, planned, rule, table.runtime, table.format.substitutesTypes)
    return under(settings.onConflict).catch(async error => {
      if (!onCastFailure) throw error
      const rows = await under('rescue')
      if (rows.rescued > 0) onCastFailure(explain(error))
      return rows
    })
  }

  private async write(transaction: Transaction<EventSettings>): Promise<Pick<Published, 'files' | 'rescued'>> {
    const { roll } = this
    const { table, descriptor, source, settings } = this.opened
    const planned = withPlaceholder(planColumns(this.columns, roll.spool.observed, settings, descriptor.partitions))
    const spooled = await this.spooledAs(planned)
    for (const [name, value] of causesOf(this.columns, planned, roll.spool.observed, settings))
      transaction.set(Key.cause + name, value)
    transaction.set(Key.descriptor, descriptor)
    transaction.set(Key.source, source)
    const plainColumns = [...new Set([...(settings.plainColumns ?? []), ...this.context.lookAlikes.passed])]
    transaction.setSettings({ ...settings, plainColumns: settings.redactions && plainColumns })
    await transaction.evolve(spooled.columns)
    const rescued = spooled.rescued + transaction.conformed.rescued
    if (roll.rows === 0) return { files: [], rescued }
    const stampMs = nextStamp(table)
    const files = await roll.write(transaction, spooled, stampMs)
    for (const key of roll.counts.keys()) this.buckets.addRoll(key, stampMs)
    // a tiny file is mostly footer, which says nothing about the next
    transaction.setPosition(
      'shrink',
      Math.min(files.reduce((sum, file) => sum + file.bytes, 0) / roll.spool.inputBytes, 1),
    )
    return { files, rescued }
  }

  private sharedId(firstLine: number, event: EventLine): EventError {
    const { placeOf } = this.context
    const events = placeOf
      ? `The events on ${placeOf(firstLine)} and ${placeOf(event.line)}`
      : 'This event and an earlier one'
    return new EventError(
      `${events} have the same eventId, ${quoted(eventIdOf(event).slice(0, 80))}, but differ in payload or metadata. A dataset holds each id once. Give each event its own id${placeOf ? ', or leave out --resume and --partition-by' : ''}.`,
    )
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
    return new Roll(new Spool(this.context.spools, options, keys), descriptor)
  }
}
