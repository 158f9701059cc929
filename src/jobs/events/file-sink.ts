import { posix } from 'node:path'

import { UsageError } from '../../common/errors.js'
import { groupBy, mapSettled } from '../../common/tasks.js'
import { shownScan } from '../../parquet/sql.js'
import type { StagedRows } from '../../run/files.js'
import { type EventLine, typeLabel, type TypeName } from '../../sources/json/event-line.js'
import type { PlaceOf } from '../../sources/json/line-events.js'
import { causesOf } from '../../spool/causes.js'
import { finalColumns, overflowOf, reportOf } from '../../spool/columns.js'
import { Spool } from '../../spool/spool.js'
import { SpooledRows } from '../../spool/spooled-rows.js'
import { joinKey, parentOf, STATE_FOLDER } from '../../store/store.js'
import { DEFAULT_TABLE_NAME, type EventSettings } from '../../stored/events.js'
import { fileStamp } from '../../table/names.js'
import { earlierFiles, type OneOff, publishOneOffs } from './one-off.js'
import { emptyResult, type EventResult, type OutputReport, withDefaults } from './options.js'
import { type Budget, type EventRun, type EventSink, pathOfType, spoolOptionsFor } from './run.js'

/** A one-off export: one file, or one for each event type, all published at the end. */
export class FileSink implements EventSink {
  readonly settings: EventSettings
  readonly isDataset: boolean = false
  /** By the file's key without its extension. */
  private readonly spools: Map<string, Spool> = new Map()
  private readonly byType: Map<string, Map<string, Spool>> = new Map()
  private readonly labels: Map<string, string> = new Map()
  private readonly only?: Spool

  /** `types` are the event types known to be in the stream. They get a file even if they have no events. */
  constructor(
    private readonly run: EventRun,
    asked: Partial<EventSettings>,
    private readonly types?: TypeName[],
  ) {
    const { name = `events_${fileStamp(Date.now())}`, split } = run.settings
    this.settings = withDefaults(asked)
    if (split) for (const type of types ?? []) this.spoolOf(type)
    else this.only = this.open(joinKey(run.runtime.root, name))
  }

  /** Fails if the name of one of the files so far is taken, so that a refusal comes before the input is read. */
  async checkNames(): Promise<void> {
    const { runtime, settings } = this.run
    await Promise.all([
      this.checkNoDataset(),
      settings.overwrites || earlierFiles(runtime, [...this.spools.keys()], false),
    ])
  }

  /** Fails if a dataset has the name of one of the files so far, since a reader of the folder would get its events twice. */
  async checkNoDataset(): Promise<void> {
    const { runtime, settings } = this.run
    const folders = settings.split
      ? [...this.spools.keys()]
      : [joinKey(runtime.root, settings.name ?? DEFAULT_TABLE_NAME)]
    const hasState = async (folder: string): Promise<boolean> =>
      (await runtime.store.list(joinKey(folder, STATE_FOLDER), 'shallow')).length > 0
    for (const [parent, own] of groupBy(folders, parentOf)) {
      const present = own.length > 1 ? new Set(await runtime.store.folders(parent)) : undefined
      for (const folder of own) {
        if (!(present?.has(posix.basename(folder)) ?? (await hasState(folder)))) continue
        const { readTable } = await import('../../table/open.js')
        if ((await readTable(runtime, folder)).descriptor?.kind === 'dataset')
          throw new UsageError(
            `${runtime.store.locate(folder)} is a dataset. Did you mean --resume, which adds to it? For a file of its own, choose another ${settings.split ? '-o' : '--filename or -o'}.`,
          )
      }
    }
  }

  /** Not for `--split`. */
  spoolForLines(placeOf: PlaceOf): Spool {
    this.only!.placeOf = placeOf
    return this.only!
  }

  async add(events: EventLine[], budget: Budget): Promise<number> {
    const taken = events.length > budget.left ? events.slice(0, budget.left) : events
    budget.left -= taken.length
    let last: TypeName | undefined
    let spool = this.only
    for (const event of taken) {
      if (!this.only && event.origin !== last) spool = this.spoolOf((last = event.origin))
      spool!.add(event)
    }
    await this.run.spools.flushFull()
    return taken.length
  }

  addAtOnce(event: EventLine): boolean {
    const spool = this.only ?? this.spoolOf(event.origin)
    spool.add(event)
    return true
  }

  async makeRoom(): Promise<void> {
    await this.run.spools.flushFull()
  }

  async finish(): Promise<EventResult> {
    const { runtime, spools, settings } = this.run
    await mapSettled(this.spools.values(), 8, spool => spool.settle())
    if ([...this.spools.values()].some(({ rows }) => rows > 0)) this.run.checkRedactions(false)
    this.run.warnOfPlain([...spools.redacted.lookAlikes])
    const sorted = [...this.spools].sort(([a], [b]) => (`${a}.` < `${b}.` ? -1 : 1))
    const publishing = async (): Promise<[OneOff[], StagedRows[][]]> => {
      const planned = await mapSettled(sorted, 8, each => this.plan(...each))
      return [planned, await publishOneOffs(runtime, planned, settings)]
    }
    const [[all, staged]] = await Promise.all([publishing(), spools.scanner.close()])
    const files = staged.flat().map(file => runtime.describe(file))
    const rows = files.reduce((sum, file) => sum + file.rows, 0)
    this.run.warnOfRepeatedKeys()
    if (rows === 0)
      runtime.log.warn(
        `There were no events to export, so ${files.length > 0 ? 'the output has no rows' : 'no file was written'}.`,
      )
    const outputs = all.map(({ stem, rows: { columns, spool } }, index): OutputReport => {
      const isInParts = staged[index].length > 1
      const path = runtime.store.locate(`${stem}${isInParts ? '.part-*' : ''}.parquet`)
      const query = isInParts ? `SELECT * FROM ${shownScan(posix.dirname(path), path)}` : undefined
      const overflow = overflowOf(columns, spool.observed.get('extra')?.values)
      return { path, columns: columns.map(reportOf), query, overflow }
    })
    const rescued = all.reduce((sum, each) => sum + each.rows.rescued, 0)
    const redacted = this.run.treatments(this.settings.redactions)
    return { ...emptyResult(), rows, rescued, redacted, files, outputs }
  }

  private async plan(stem: string, spool: Spool): Promise<OneOff> {
    const { settings } = this
    const hasEnvelope = !settings.payloadOnly && (spool.events > 0 || this.types !== undefined)
    const columns = finalColumns(spool.observed, hasEnvelope, { ...settings, digits: this.run.spools.digits })
    const causes = Object.fromEntries(
      causesOf([], columns, spool.observed, settings).map(({ name, text }) => [name, text]),
    )
    const { source, limits } = this.run
    const [startMs, endMs, max] = [limits.range.startMs, limits.range.endMs, limits.max].map(limit =>
      Number.isFinite(limit) ? limit : undefined,
    )
    const record = { source, startMs, endMs, max, settings, type: this.labels.get(stem), causes }
    return { stem, record, rows: await SpooledRows.of(spool, columns, settings.onConflict, this.run.runtime) }
  }

  private spoolOf(type: TypeName): Spool {
    const { flowType, eventType } = type
    const flow = this.byType.get(flowType) ?? this.byType.set(flowType, new Map()).get(flowType)!
    return (
      flow.get(eventType) ??
      flow
        .set(eventType, this.open(joinKey(this.run.runtime.root, pathOfType(type, this.settings)), type))
        .get(eventType)!
    )
  }

  private open(stem: string, type?: TypeName): Spool {
    const { settings } = this
    const spool = new Spool(this.run.spools, { ...spoolOptionsFor(settings), withEventColumns: !settings.payloadOnly })
    if (type) this.labels.set(stem, typeLabel(type))
    this.spools.set(stem, spool)
    return spool
  }
}
