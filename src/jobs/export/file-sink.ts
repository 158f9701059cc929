import { posix } from 'node:path'

import type { ByteSink } from '../../common/byte-sink.js'
import { groupBy, mapSettled } from '../../common/tasks.js'
import { HOUR_MS, MIB } from '../../common/units.js'
import type { Rows } from '../../parquet/output.js'
import { joinKey } from '../../store/store.js'
import { EventColumns } from './columns.js'
import type { EventLine, TypeName } from '../../sources/json/event-line.js'
import type { EventResult, OutputReport } from './options.js'
import { type Budget, type EventRun, type EventSink, fileStamp, stampOf } from './run.js'
import { Staging } from '../../sources/json/spool.js'

/** Many small files are quicker side by side, each on one thread. */
const MANY_FILES = 16
const SMALL_FILE_BYTES = 16 * MIB

interface Target {
  key: string
  columns: EventColumns
  staging: Staging
}

/** A one-off export: one file, or one for each event type, all published at the end. */
export class FileSink implements EventSink {
  private readonly targets: Target[] = []
  private readonly byType: Map<string, Map<string, Target>> = new Map()
  private readonly only?: Target

  /** `types` are the event types known to be in the stream. They get a file even if they have no events. */
  constructor(
    private readonly run: EventRun,
    private readonly types?: TypeName[],
  ) {
    const { name = `events_${fileStamp(Date.now())}`, split } = run.settings
    if (split) for (const type of types ?? []) this.targetOf(type)
    else this.only = this.open(joinKey(run.output.root, name))
  }

  /** The rows of the blocks scanned so far. */
  get scannedRows(): number {
    return this.only?.staging.rows ?? 0
  }

  /** Takes a block of lines as it is, which saves a pass over it. Not for `--split`. */
  async addBlock(block: ByteSink): Promise<void> {
    await this.only!.staging.addBlock(block)
  }

  async add(events: EventLine[], budget: Budget): Promise<number> {
    const taken = events.length > budget.left ? events.slice(0, budget.left) : events
    budget.left -= taken.length
    let last: TypeName | undefined
    let target = this.only
    for (const event of taken) {
      if (!this.only && event.origin !== last) target = this.targetOf((last = event.origin!))
      target!.staging.add(event)
    }
    await this.run.relieve()
    return taken.length
  }

  /** Waits until every row has been scanned. */
  async settle(): Promise<void> {
    await mapSettled(this.targets, 8, ({ staging }) => staging.settle())
  }

  async finish(): Promise<EventResult> {
    const { output, scanner } = this.run
    await Promise.all([this.settle(), output.engine()])
    await Promise.all([scanner.close(), this.discardLeftovers()])
    const planned = this.targets.map(target => this.plan(target))
    const outputs = planned.map(({ report }) => report)
    const files = await output.publishAll(planned)
    const byPath = (a: { path: string }, b: { path: string }): number => (a.path < b.path ? -1 : 1)
    const rows = files.reduce((sum, file) => sum + file.rows, 0)
    this.run.warnOfChanges()
    if (rows === 0)
      output.log.warn(
        `There were no events to export, so ${files.length > 0 ? 'the output has no rows' : 'no file was written'}.`,
      )
    return { rows, files: files.sort(byPath), outputs: outputs.sort(byPath) }
  }

  private plan({ key, columns, staging }: Target): { key: string; rows: Rows; report: OutputReport } {
    const { output, settings } = this.run
    const envelope = !settings.payloadOnly && (staging.events > 0 || this.types !== undefined)
    if (!envelope && columns.all().length === 0) columns.addPlaceholder()
    const all = columns.all()
    return {
      key,
      rows: {
        select: staging.select(all, envelope),
        footer: { columns: all },
        rowBytes: staging.rowBytes,
        count: staging.rows,
        threads: this.targets.length >= MANY_FILES && staging.inputBytes < SMALL_FILE_BYTES ? 1 : undefined,
      },
      report: { path: output.store.locate(key), columns: columns.report(all, envelope) },
    }
  }

  /** Clears what killed runs left. An upload under another default name may belong to a living run until it is old. */
  private async discardLeftovers(): Promise<void> {
    const keys = new Set(this.targets.map(({ key }) => key))
    await mapSettled(groupBy(keys, key => posix.dirname(key).replace(/^\.$/, '')).keys(), 8, folder => {
      const hasDefaultName = (key: string): boolean =>
        !Number.isNaN(stampOf(key)) && key === joinKey(folder, `events_${fileStamp(stampOf(key))}.parquet`)
      return this.run.output.store.discardLeftovers(
        folder,
        (key, ageMs) => keys.has(key) || (hasDefaultName(key) && ageMs > HOUR_MS),
        false,
      )
    })
  }

  private targetOf(type: TypeName): Target {
    const { flowType, eventType } = type
    const flow = this.byType.get(flowType) ?? this.byType.set(flowType, new Map()).get(flowType)!
    return flow.get(eventType) ?? flow.set(eventType, this.open(this.run.keyOfType(type))).get(eventType)!
  }

  private open(stem: string): Target {
    const { rules, payloadOnly } = this.run.settings
    const columns = new EventColumns(rules)
    const target = {
      key: `${stem}.parquet`,
      columns,
      staging: new Staging(this.run, columns, { envelope: !payloadOnly, partitionDigits: 0 }),
    }
    this.targets.push(target)
    return target
  }
}
