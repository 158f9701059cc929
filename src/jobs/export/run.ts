import { listed } from '../../common/errors.js'
import { formatCount, MIB } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { Output } from '../../parquet/output.js'
import { checkAccess } from '../../store/open.js'
import { joinKey, safeName } from '../../store/store.js'
import type { EventLine, TypeName } from '../../sources/json/event-line.js'
import { type EventResult, type WriteOptions, type WriteSettings, writeSettings } from './options.js'
import { BLOCK_BYTES, Scanner } from '../../sources/json/scan/scanner.js'

/** The most that all of a run's files and datasets buffer together. */
const BUFFERED_BYTES = 48 * MIB

/** The events that may still be taken under `--max`. Sinks count it down. */
export interface Budget {
  left: number
}

/** Where events go: one-off files or datasets. */
export interface EventSink {
  /** Takes the events that it does not hold yet, and returns how many it took. */
  add(events: EventLine[], budget: Budget): Promise<number>
  /** Publishes what it holds. */
  finish(): Promise<EventResult>
}

interface Buffering {
  readonly bufferedBytes: number
  flush(refill: boolean): Promise<void>
}

/** A time as it stands in file names. */
export function fileStamp(ms: number): string {
  return new Date(ms).toISOString().replace(/[:.]/g, '-')
}

/** The time in a name that ends in `_<stamp>.parquet`, or NaN. */
export function stampOf(key: string): number {
  const [, day, hour, minute, second, ms] = /_(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)-(\d{3})Z\.parquet$/.exec(key) ?? []
  return day ? Date.parse(`${day}T${hour}:${minute}:${second}.${ms}Z`) : NaN
}

/** What the files and datasets of one event export share. */
export class EventRun {
  readonly scanner: Scanner = new Scanner()
  /** The stagings that have events in memory. */
  readonly buffering: Set<Buffering> = new Set()
  loneSurrogates: number = 0
  repeatedKeys: number = 0

  private constructor(
    readonly output: Output,
    public settings: WriteSettings,
  ) {}

  /** Checks the options and that the output can be written. `inputBytes` is the size of the input, if known. */
  static async open(options: WriteOptions, log: Logger, inputBytes?: number): Promise<EventRun> {
    const settings = writeSettings(options)
    const run = new EventRun(await Output.open(options, 'events', log), settings)
    if (inputBytes !== undefined) run.scanner.expect(inputBytes)
    run.output.warmUp(settings.partitionBy ? 1 : undefined)
    await checkAccess(run.output.store, run.output.root).catch(async error => {
      await run.close()
      throw error
    })
    return run
  }

  /** The key of an event type's file or dataset under `--split`, without an extension. */
  keyOfType({ flowType, eventType }: TypeName): string {
    return joinKey(this.output.root, safeName(flowType), safeName(eventType))
  }

  /** Passes on the buffers that are full and, while all together hold too much, the largest others. */
  async relieve(): Promise<void> {
    let total = 0
    for (const staging of [...this.buffering].sort((a, b) => a.bufferedBytes - b.bufferedBytes)) {
      total += staging.bufferedBytes
      const full = staging.bufferedBytes >= BLOCK_BYTES
      if (full || total > BUFFERED_BYTES) await staging.flush(full)
    }
  }

  /** Warns of the values that could not be kept as they came, since the last call. */
  warnOfChanges(): void {
    const { log } = this.output
    if (this.loneSurrogates > 0) {
      log.warn(
        `Replaced ${formatCount(this.loneSurrogates, 'lone surrogate')} with U+FFFD, since UTF-8 cannot hold half a surrogate pair.`,
      )
    }
    if (this.repeatedKeys > 0)
      log.warn(`Kept the last value of ${formatCount(this.repeatedKeys, 'key')} repeated within one object.`)
    this.loneSurrogates = this.repeatedKeys = 0
  }

  /** Warns of a `--column-type` that met no column. */
  warnOfUnusedTypes({ outputs }: EventResult): void {
    const names = new Set(outputs.flatMap(({ columns }) => columns.map(({ name }) => name)))
    const unused = [...this.settings.rules.asked.keys()].filter(name => !names.has(name))
    if (unused.length > 0)
      this.output.log.warn(
        `--column-type names ${listed(unused)}, which no event has. The columns are ${listed([...names])}.`,
      )
  }

  async close(): Promise<void> {
    await this.scanner.close()
    await this.output.close()
  }
}
