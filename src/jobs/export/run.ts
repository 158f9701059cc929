import { listed } from '../../common/errors.js'
import { THREADS } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { Output, type OutputOptions, type WriteProfile } from '../../parquet/output.js'
import type { EventLine, Origin, TypeName } from '../../sources/json/event-line.js'
import { Scanner } from '../../sources/json/scan/scanner.js'
import { Spools } from '../../sources/json/spool.js'
import { joinKey, safeName } from '../../store/store.js'
import type { EventResult, WriteSettings } from './options.js'

const PROFILE: WriteProfile = { ordered: true, threads: THREADS, compression: 'zstd' }

/** The events that may still be taken under `--max`. Sinks count it down. */
export interface Budget {
  left: number
}

/** Where events go: one-off files or datasets. */
export interface EventSink {
  /** Takes the events that it does not hold yet, and returns how many it took. */
  add(events: EventLine[], budget: Budget): Promise<number>
  /** Takes one event if that needs no waiting, and says whether it could. No other call may be under way. */
  addAtOnce(event: EventLine): boolean
  /** Passes on what has piled up, and prepares `addAtOnce` for the events of an origin. */
  makeRoom(origin: Origin): Promise<void>
  /** Publishes what it holds. */
  finish(): Promise<EventResult>
}

/** What the files and datasets of one event export share. */
export class EventRun {
  private constructor(
    readonly output: Output,
    readonly spools: Spools,
    readonly settings: WriteSettings,
  ) {}

  /** Checks that the output can be written. `inputBytes` is the size of the input, if known. */
  static async open(
    place: OutputOptions,
    settings: WriteSettings,
    log: Logger,
    inputBytes?: number,
  ): Promise<EventRun> {
    const scanner = new Scanner()
    if (inputBytes !== undefined) scanner.expect(inputBytes)
    const output = await Output.open(place, PROFILE, log).catch(async error => {
      await scanner.close()
      throw error
    })
    return new EventRun(output, new Spools(scanner, output.temp), settings)
  }

  /** The key of an event type's file or dataset under `--split`, without an extension. */
  keyOfType({ flowType, eventType }: TypeName): string {
    return joinKey(this.output.root, safeName(flowType), safeName(eventType))
  }

  /** Warns of the keys that were repeated within one object, since the last call. */
  warnOfRepeatedKeys(): void {
    const { spools, output } = this
    if (spools.repeatedKeys > 0)
      output.log.warn(`Kept the last value of ${formatCount(spools.repeatedKeys, 'key')} repeated within one object.`)
    spools.repeatedKeys = 0
  }

  /** Warns of a `--column-type` that met no column of the payload. */
  warnOfUnusedTypes({ outputs }: EventResult): void {
    const chosen = new Map(Object.entries(this.settings.shape.columnTypes ?? {}))
    const columns = outputs.flatMap(output => output.columns)
    const names = new Set(columns.map(({ name }) => name))
    const fixed = new Set(columns.flatMap(({ name, type }) => ((chosen.get(name) ?? type) === type ? [] : [name])))
    if (fixed.size > 0)
      this.output.log.warn(`--column-type does not apply to ${listed([...fixed])}. It is for the payload's columns.`)
    const unused = [...chosen.keys()].filter(name => !names.has(name))
    if (unused.length > 0)
      this.output.log.warn(
        `--column-type names ${listed(unused)}, which no event has. The columns are ${listed([...names])}.`,
      )
  }

  async close(): Promise<void> {
    await this.spools.scanner.close()
    await this.output.close()
  }
}
