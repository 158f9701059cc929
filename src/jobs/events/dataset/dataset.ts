import { EventError, type ExportError, explain, quoted } from '../../../common/errors.js'
import type { StagedRows } from '../../../run/runtime.js'
import { literal } from '../../../parquet/sql.js'
import { type Column, withRole, written } from '../../../schema/column.js'
import type { ConflictRule } from '../../../schema/validate.js'
import { causesOf } from '../../../spool/causes.js'
import { ENVELOPE_COLUMNS, idOf, overflowOf, planColumns, reportOf, withPlaceholder } from '../../../spool/columns.js'
import { type EventLine, eventIdOf, type Origin, typeLabel } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { Spool, type Spools } from '../../../spool/spool.js'
import { SpooledRows } from '../../../spool/spooled-rows.js'
import { Transaction } from '../../../table/transaction.js'
import { compactQuiet } from '../../compact/merge.js'
import { FIRST_SHRINK } from '../one-off.js'
import type { OutputReport, Shape } from '../options.js'
import { spoolOptionsFor } from '../run.js'
import { stampOf, stampsAfter } from '../stamps.js'
import { type IdSet, NO_LINE, numberRepeat, originKey, packIdOf } from './id-set.js'
import type { KnownIds } from './known-ids.js'
import type { Ledger } from './ledger.js'
import { openDataset, type OpenDataset } from './open.js'
import { Roll } from './roll.js'
import { tidiedDataset } from './tidied.js'

const ROLL_EVENTS = 3_000_000
/** The position that lists the redactions that have met a value. */
export const REDACTED = 'redacted'
/** The positions with the value that gave a column its type. */
export const CAUSE = 'cause '

/** What the datasets of one run share. */
export interface DatasetContext {
  spools: Spools
  ids: KnownIds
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
  private nextStamp: () => number

  constructor(
    private opened: OpenDataset,
    private readonly context: DatasetContext,
  ) {
    const { table } = opened
    this.caughtUp = table.position('caughtUp') ?? false
    this.nextStamp = stampsAfter(table)
    this.roll = this.newRoll()
  }

  get ledger(): Ledger {
    return this.opened.ledger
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
    const buckets = new Map([...keys].map(([origin, key]) => [origin, { key, ids: sets.get(key)!, rows: 0 }]))
    let taken = 0
    for (const event of events) {
      if (taken >= limit) break
      const bucket = buckets.get(event.origin)!
      if (!this.spoolIfNew(event, bucket.ids)) continue
      bucket.rows++
      taken++
    }
    for (const [origin, { key, rows }] of buckets) {
      if (rows === 0) continue
      roll.count(key, origin, rows)
      context.ids.hold(key)
      if (this.caughtUp) this.ledger.update(key, { changedMs: Date.now() })
    }
    return taken
  }

  /** Takes one event if the ids of its bucket are in memory, and says whether they were. A refusal changes nothing. */
  addAtOnce(event: EventLine): boolean {
    const { roll, context, keys } = this
    const { origin } = event
    const key = keys.get(origin) ?? keys.set(origin, originKey(origin)).get(origin)!
    const ids = context.ids.atOnce(key, () => this.filesOf(origin))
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
    await this.refresh()
    const { opened } = this
    const { files, rescued, levelled } = await Transaction.run(opened.table, async transaction => {
      // a dataset takes no shape before it has rows
      const isShaped = roll.rows > 0 || transaction.source !== undefined
      const { files, rescued } = isShaped ? await this.write(transaction) : { files: [], rescued: 0 }
      if (this.caughtUp) transaction.setPosition('caughtUp', true)
      const { redacted } = this.context.spools
      if (redacted.size > 0) transaction.setPosition(REDACTED, [...redacted].sort())
      this.ledger.release(transaction)
      return { files, rescued, levelled: transaction.levelled }
    })
    this.context.ids.published(roll.counts.keys())
    await this.discard()
    return {
      files,
      rescued,
      rewritten: levelled.files,
      overflowed: roll.spool.observed.get('extra')?.values ?? 0,
      rowsByType: [...roll.counts.values()].map(({ origin, rows }) => [typeLabel(origin), rows]),
    }
  }

  /** Merges small files, if that is asked for or the table is a Delta table. Call it right after `publish`. */
  async compact(isAsked: boolean, quietMs: number): Promise<void> {
    if (!isAsked && this.opened.table.format !== 'delta') return
    const tidied = tidiedDataset(this.opened, this.nextStamp)
    await compactQuiet(tidied, this.context.fileBytes, path => stampOf(path) < Date.now() - quietMs)
  }

  /** Drops the spooled events. */
  async discard(): Promise<void> {
    const { spool } = this.roll
    this.roll = this.newRoll()
    await spool.discard()
  }

  /** `overflowed` is how many of the run's rows had keys past the limit on columns. */
  report(overflowed?: number): OutputReport {
    const { table, shape } = this.opened
    const path = table.locate()
    const files = literal(`${path}/**/*.parquet`)
    const plain = shape.newColumns === 'forward' ? `read_parquet(${files}, union_by_name = true)` : files
    const from = table.format === 'delta' ? `delta_scan(${literal(path)})` : plain
    return {
      path,
      columns: written(this.columns).map(reportOf),
      query: `SELECT * FROM ${from}`,
      overflow: overflowOf(this.columns, overflowed),
    }
  }

  /** The columns that are published or, in a new dataset, those that come before the payload's. */
  private get columns(): Column[] {
    const { table, shape } = this.opened
    return table.source !== undefined || shape.payloadOnly ? table.schema : ENVELOPE_COLUMNS
  }

  /** A file that is gone counts as removed by the user, so ids are read only from a table that is known to be as it seems. */
  private async idsOf(keys: Map<Origin, string>): Promise<Map<string, IdSet>> {
    const { ids } = this.context
    if (
      this.opened.table.format === 'delta' &&
      [...keys].some(([origin, key]) => !ids.atOnce(key, () => this.filesOf(origin)))
    )
      await this.refresh()
    return ids.of(new Map([...keys].map(([origin, key]) => [key, () => this.filesOf(origin)])))
  }

  /** Opens the table again if another engine has replaced its files. The spooled events stay. */
  private async refresh(): Promise<void> {
    const { table, ledger, source, shape } = this.opened
    if (!(await table.isStale())) return
    this.opened = await openDataset(table.runtime, table.folder, { source, settings: shape })
    this.opened.ledger.takeOver(ledger)
    this.nextStamp = stampsAfter(this.opened.table)
  }

  private spoolIfNew(event: EventLine, ids: IdSet): boolean {
    const id = packIdOf(event)
    const { fields } = this.opened.shape
    const isCounted = fields !== undefined && fields.id === undefined
    let firstLine = ids.add(id, event.line, isCounted ? 0 : event.checksum)
    if (isCounted && firstLine !== undefined && firstLine !== NO_LINE)
      firstLine = ids.add(numberRepeat(event, id, ids.countRepeat(id)), event.line)
    if (firstLine === undefined) {
      if (this.opened.erased.has(event)) return false
      this.roll.spool.add(event)
      return true
    }
    if (firstLine === NO_LINE) return false
    if (ids.checksumOf(id) !== event.checksum) throw this.sharedId(firstLine, event)
    this.repeats++
    return false
  }

  private async spooledAs(planned: Column[]): Promise<SpooledRows> {
    const { table, shape } = this.opened
    const { onCastFailure } = this.context
    const under = (rule: ConflictRule): Promise<SpooledRows> =>
      SpooledRows.of(this.roll.spool, planned, rule, table.runtime, table.format === 'delta')
    return under(shape.onConflict).catch(async error => {
      if (!onCastFailure) throw error
      const rows = await under('rescue')
      if (rows.rescued > 0) onCastFailure(explain(error))
      return rows
    })
  }

  private async write(transaction: Transaction<Shape>): Promise<Pick<Published, 'files' | 'rescued'>> {
    const { roll } = this
    const { layout, source, shape } = this.opened
    const planned = withPlaceholder(planColumns(this.columns, roll.spool.observed, shape, layout.partitionKeys))
    const spooled = await this.spooledAs(planned)
    for (const [name, value] of causesOf(this.columns, planned, roll.spool.observed, shape))
      transaction.setPosition(CAUSE + name, value)
    transaction.setSource(source)
    transaction.setSettings(shape)
    await transaction.evolve(spooled.columns)
    const rescued = spooled.rescued + transaction.levelled.rescued
    if (roll.rows === 0) return { files: [], rescued }
    const stampMs = this.nextStamp()
    const files = await roll.write(transaction, spooled, stampMs)
    for (const key of roll.counts.keys()) this.ledger.addRoll(key, stampMs)
    // a tiny file is mostly footer, which says nothing about the next
    transaction.setPosition(
      'shrink',
      Math.min(files.reduce((sum, file) => sum + file.bytes, 0) / roll.spool.inputBytes, 1),
    )
    return { files, rescued }
  }

  /** The files that hold the ids of a bucket. */
  private filesOf(origin: Origin): string[] {
    const { table, layout } = this.opened
    return (
      this.ledger.get(originKey(origin))?.rolls.map(stamp => table.keyOf(layout.idsPath(stamp, origin.bucket))) ?? []
    )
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
    const { layout, shape } = this.opened
    const { columns } = this
    const keepsTypes = shape.onConflict !== 'widen'
    const usual = spoolOptionsFor(shape)
    const options = {
      ...usual,
      withIds: true,
      withEventColumns: Boolean(withRole(columns, 'eventTime')),
      withKinds: keepsTypes,
      withPlaces: keepsTypes || usual.withPlaces,
      partitionDigits: layout.partitionDigits,
    }
    const keys = columns.flatMap(column => (column.role ? [] : idOf(column)!))
    return new Roll(new Spool(this.context.spools, options, keys), layout)
  }
}
