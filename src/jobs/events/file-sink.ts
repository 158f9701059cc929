import { mapSettled } from '../../common/tasks.js'
import type { StagedRows } from '../../run/runtime.js'
import { literal } from '../../parquet/sql.js'
import { causesOf } from '../../spool/causes.js'
import {
  ENVELOPE_COLUMNS,
  overflowOf,
  planColumns,
  reportOf,
  typeUntyped,
  withPlaceholder,
} from '../../spool/columns.js'
import { type EventLine, typeLabel, type TypeName } from '../../sources/json/event-line.js'
import type { PlaceOf } from '../../sources/json/line-events.js'
import { Spool } from '../../spool/spool.js'
import { SpooledRows } from '../../spool/spooled-rows.js'
import { joinKey } from '../../store/store.js'
import { type OneOff, publishOneOffs } from './one-off.js'
import { type EventResult, fullShape, type OutputReport, type Shape } from './options.js'
import { type Budget, type EventRun, type EventSink, spoolOptionsFor } from './run.js'
import { fileStamp } from './stamps.js'

/** A one-off export: one file, or one for each event type, all published at the end. */
export class FileSink implements EventSink {
  /** By the file's key without its extension. */
  private readonly spools: Map<string, Spool> = new Map()
  private readonly byType: Map<string, Map<string, Spool>> = new Map()
  private readonly labels: Map<string, string> = new Map()
  private readonly only?: Spool
  private readonly shape: Shape

  /** `types` are the event types known to be in the stream. They get a file even if they have no events. */
  constructor(
    private readonly run: EventRun,
    private readonly types?: TypeName[],
  ) {
    const { name = `events_${fileStamp(Date.now())}`, split, shape } = run.settings
    this.shape = fullShape(shape)
    if (split) for (const type of types ?? []) this.spoolOf(type)
    else this.only = this.open(joinKey(run.runtime.root, name))
  }

  /** The spool, for an input whose blocks go into it as they are, which saves a pass over them. Not for `--split`. */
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
    await this.run.spools.relieve()
    return taken.length
  }

  addAtOnce(event: EventLine): boolean {
    const spool = this.only ?? this.spoolOf(event.origin)
    spool.add(event)
    return true
  }

  async makeRoom(): Promise<void> {
    await this.run.spools.relieve()
  }

  async finish(): Promise<EventResult> {
    const { runtime, spools, settings } = this.run
    await mapSettled(this.spools.values(), 8, spool => spool.settle())
    if ([...this.spools.values()].some(({ rows }) => rows > 0)) this.run.checkRedactions(false)
    const sorted = [...this.spools].sort(([a], [b]) => (`${a}.` < `${b}.` ? -1 : 1))
    const publishing = async (): Promise<[OneOff[], StagedRows[][]]> => {
      const planned = await mapSettled(sorted, 8, each => this.plan(...each))
      return [planned, await publishOneOffs(runtime, planned, settings.fileBytes)]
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
      const query = isInParts ? `SELECT * FROM ${literal(path)}` : undefined
      const overflow = overflowOf(columns, spool.observed.get('extra')?.values)
      return { path, columns: columns.map(reportOf), query, overflow }
    })
    const rescued = all.reduce((sum, each) => sum + each.rows.rescued, 0)
    return { rows, repeats: 0, rescued, rewritten: 0, files, outputs }
  }

  private async plan(stem: string, spool: Spool): Promise<OneOff> {
    const { shape } = this
    const hasEnvelope = !shape.payloadOnly && (spool.events > 0 || this.types !== undefined)
    const planned = planColumns(hasEnvelope ? ENVELOPE_COLUMNS : [], spool.observed, shape)
    const columns = withPlaceholder(typeUntyped(planned, shape))
    const causes = Object.fromEntries(causesOf([], planned, spool.observed, shape))
    const origin = { ...this.run.origin, settings: shape, type: this.labels.get(stem), causes }
    return { stem, origin, rows: await SpooledRows.of(spool, columns, shape.onConflict, this.run.runtime) }
  }

  private spoolOf(type: TypeName): Spool {
    const { flowType, eventType } = type
    const flow = this.byType.get(flowType) ?? this.byType.set(flowType, new Map()).get(flowType)!
    return flow.get(eventType) ?? flow.set(eventType, this.open(this.run.keyOfType(type), type)).get(eventType)!
  }

  private open(stem: string, type?: TypeName): Spool {
    const { shape } = this
    const spool = new Spool(this.run.spools, { ...spoolOptionsFor(shape), withEventColumns: !shape.payloadOnly })
    if (type) this.labels.set(stem, typeLabel(type))
    this.spools.set(stem, spool)
    return spool
  }
}
