import { listed, UsageError } from '../../common/errors.js'
import { THREADS } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { Runtime, type OutputOptions, type WriteProfile } from '../../run/runtime.js'
import { hashKey, namesIn, unmatchedMessage, withRemembered } from '../../schema/redactions.js'
import type { EventLine, Origin, TypeName } from '../../sources/json/event-line.js'
import type { RedactionPlan } from '../../sources/json/redactor.js'
import type { SpoolOptions } from '../../sources/json/scan/task.js'
import { Scanner } from '../../sources/json/scan/scanner.js'
import { Spools } from '../../spool/spool.js'
import { joinKey, safeName } from '../../store/store.js'
import { type EventResult, LINES, type OneOffOrigin, type Shape, type WriteSettings } from './options.js'

const PROFILE: WriteProfile = { ordered: true, threads: THREADS, compression: 'zstd', isLazy: true }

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

export function redactionPlan({ redactions }: Partial<Shape>): RedactionPlan | undefined {
  return redactions && { ...redactions, secret: redactions.key && hashKey() }
}

/** What a spool must keep for an output of some shape. */
export function spoolOptionsFor(shape: Shape): Omit<SpoolOptions, 'withEventColumns'> {
  return {
    keepsEnvelope: !shape.payloadOnly,
    withPlaces: Object.keys(shape.columnTypes).length > 0,
    withParts: shape.nested === 'struct',
    unixTimestamps: shape.unixTimestamps,
    hasRecordTimes: Boolean(shape.fields),
    // records are redacted before their fields are copied to an envelope
    redactions: shape.fields ? undefined : redactionPlan(shape),
  }
}

/** What the files and datasets of one event export share. */
export class EventRun {
  /** Where the events come from, for a one-off file's footer. */
  origin: Omit<OneOffOrigin, 'settings'> = { source: LINES }
  /** The redactions that this run was given, until they have been checked for a mistake. */
  private unchecked: string[]

  private constructor(
    readonly runtime: Runtime,
    readonly spools: Spools,
    readonly settings: WriteSettings,
  ) {
    this.unchecked = namesIn(settings.shape.redactions)
  }

  /** Checks that the output can be written. `inputBytes` is the size of the input, if known. */
  static async open(
    place: OutputOptions,
    settings: WriteSettings,
    log: Logger,
    inputBytes: number = NaN,
  ): Promise<EventRun> {
    const scanner = new Scanner()
    if (!Number.isNaN(inputBytes)) scanner.expect(inputBytes)
    const runtime = await Runtime.open(place, PROFILE, log).catch(async error => {
      await scanner.close()
      throw error
    })
    return new EventRun(runtime, new Spools(scanner, runtime.temp), settings)
  }

  /** The key of an event type's file or dataset under `--split`, without an extension. */
  keyOfType({ flowType, eventType }: TypeName): string {
    return joinKey(this.runtime.root, this.settings.shape.fields ? '' : safeName(flowType), safeName(eventType))
  }

  /** Takes on the settings of a dataset that apply before events reach it, and the redactions that have met a value there. */
  remember(earlier: Partial<Shape>, redacted: string[], place: string): void {
    const { shape } = this.settings
    shape.redactions = withRemembered(shape.redactions, earlier.redactions, place)
    shape.fields ??= earlier.fields
    if (earlier.fields) shape.reading ??= earlier.reading
    for (const rule of redacted) this.spools.redacted.add(rule)
  }

  get unmatched(): string[] {
    return this.unchecked.filter(rule => !this.spools.redacted.has(rule))
  }

  /** Fails, or in a live export warns once, if a redaction has met no value. The spools must have settled. */
  checkRedactions(isLive: boolean): void {
    const { unmatched } = this
    if (unmatched.length === 0) return
    if (!isLive) throw new UsageError(`${unmatchedMessage(unmatched)} Nothing was published.`)
    this.runtime.log.warn(unmatchedMessage(unmatched))
    this.unchecked = []
  }

  /** Warns of the keys that were repeated within one object, since the last call. */
  warnOfRepeatedKeys(): void {
    const { spools, runtime } = this
    if (spools.repeatedKeys > 0)
      runtime.log.warn(`Kept the last value of ${formatCount(spools.repeatedKeys, 'key')} repeated within one object.`)
    spools.repeatedKeys = 0
  }

  /** Warns of a `--column-type` that met no column of the payload. */
  warnOfUnusedTypes({ outputs }: EventResult): void {
    const chosen = new Map(Object.entries(this.settings.shape.columnTypes ?? {}))
    const columns = outputs.flatMap(output => output.columns)
    const names = new Set(columns.map(({ name }) => name))
    const fixed = new Set(columns.flatMap(({ name, type }) => ((chosen.get(name) ?? type) === type ? [] : [name])))
    if (fixed.size > 0)
      this.runtime.log.warn(`--column-type does not apply to ${listed([...fixed])}. It is for the payload's columns.`)
    const isPart = (path: string): boolean =>
      columns.some(
        ({ name, type }) => /^STRUCT|]$/.test(type) && /^[.[]/.test(path.slice(name.length)) && path.startsWith(name),
      )
    const unused = [...chosen.keys()].filter(name => !names.has(name) && !isPart(name))
    if (unused.length > 0)
      this.runtime.log.warn(
        `--column-type or --date-format names ${listed(unused)}, which no event has. The columns are ${listed([...names])}.`,
      )
  }

  async close(): Promise<void> {
    await this.spools.scanner.close()
    await this.runtime.close()
  }
}
