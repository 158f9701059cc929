import type { ByteSink } from '../../common/byte-sink.js'
import { listed, UsageError } from '../../common/errors.js'
import { ANY_PARTITION_KEY } from '../../common/partitions.js'
import { THREADS } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { Runtime, type RuntimeOptions, type WriteProfile } from '../../run/runtime.js'
import { isPattern } from '../../schema/name-patterns.js'
import { namesIn, plainMessage, type Redactions, unmatchedMessage, withSecret } from '../../schema/redactions.js'
import type { EventLine, Origin, TypeName } from '../../sources/json/event-line.js'
import type { LineMap } from '../../sources/json/input/line-map.js'
import type { PlaceOf } from '../../sources/json/line-events.js'
import { Scanner } from '../../sources/json/scan/scanner.js'
import type { SpoolOptions } from '../../sources/json/scan/task.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { type Spool, Spools } from '../../spool/spool.js'
import { joinKey, safeName, STATE_FOLDER } from '../../store/store.js'
import { type EventSettings, LINES } from '../../stored/events.js'
import type { EventResult, WriteSettings } from './options.js'

const PROFILE: WriteProfile = { ordered: true, threads: THREADS, compression: 'zstd', isLazy: true }
const PARTITION_FOLDERS = new RegExp(`(/${ANY_PARTITION_KEY}=[^/]*)+$`)

/** Which events to take: those of `-s` and `-e`, and no more than `-m`. */
export interface Limits {
  range: TimeRange
  max: number
}

const NO_LIMITS: Limits = { range: new TimeRange(-Infinity, Infinity), max: Infinity }

/** The events that may still be taken under `--max`. Sinks count it down. */
export interface Budget {
  left: number
}

/** What the events of an input are passed to. */
export interface EventTaker {
  /** Those that apply before events reach it, such as the redactions. A dataset adds those that it remembers. */
  readonly settings: Readonly<Partial<EventSettings>>
  /** Whether it holds each event once, for which it needs their ids. */
  readonly isDataset: boolean
  /** Set by a feeder of files, so that the place of a record can be told from its line. */
  lines?: LineMap
  /** The spool for whole blocks of lines, if it can take those without a look at each event, which saves a pass. */
  spoolForLines?(placeOf: PlaceOf): Spool
  /** Takes the records that must not be exported out of a block for that spool. */
  keepOut?(block: ByteSink): void
  /** Takes the events that it does not hold yet, and returns how many it took. */
  add(events: EventLine[], budget: Budget): Promise<number>
}

/** Where events go: one-off files or datasets. */
export interface EventSink extends EventTaker {
  /** Takes one event if that needs no waiting, and says whether it could. No other call may be under way. */
  addAtOnce(event: EventLine): boolean
  /** Passes on what has piled up, and prepares `addAtOnce` for the events of an origin. */
  makeRoom(origin: Origin): Promise<void>
  /** Publishes what it holds. */
  finish(): Promise<EventResult>
}

/** What a spool must keep for an output with some settings. */
export function spoolOptionsFor(settings: EventSettings): Omit<SpoolOptions, 'withEventColumns'> {
  return {
    keepsEnvelope: !settings.payloadOnly,
    withPlaces: Object.keys(settings.columnTypes).length > 0 || settings.reading?.dialect === 'mongo',
    observesNested: settings.nested === 'struct',
    unixTimestamps: settings.unixTimestamps,
    hasRecordTimes: Boolean(settings.fields),
    // records are redacted before their fields are copied to an envelope
    redactions: settings.fields ? undefined : withSecret(settings.redactions, settings.plainColumns ?? []),
  }
}

/** The path of an event type's file or dataset under `--split`, without an extension. A record's field gives one name only. */
export function pathOfType({ flowType, eventType }: TypeName, { fields }: Partial<EventSettings>): string {
  return joinKey(fields ? '' : safeName(flowType), safeName(eventType))
}

/** Fails if the output is a table's folder or partition. Its readers would get the new rows, and its rules would not. */
async function checkNotInTable(runtime: Runtime): Promise<void> {
  const { store } = runtime
  const root = runtime.root.replace(PARTITION_FOLDERS, '')
  if ((await store.list(joinKey(root, STATE_FOLDER), 'shallow')).length === 0) return
  const { readTable } = await import('../../table/open.js')
  if ((await readTable(runtime, root)).descriptor)
    throw new UsageError(
      `${store.locate(root)} is the folder of a table. To add to it, give its parent with -o and its name with -f. Otherwise choose another -o.`,
    )
}

/** What the files and datasets of one event export share. */
export class EventRun {
  /** The redactions that this run was given, until they have been checked for a mistake. */
  private unchecked: string[]

  /** `source` is the stream URL, or `LINES`. */
  private constructor(
    readonly runtime: Runtime,
    readonly spools: Spools,
    readonly settings: Readonly<WriteSettings>,
    readonly source: string,
    readonly limits: Limits,
  ) {
    this.unchecked = namesIn(settings.asked.redactions)
  }

  /** Checks that the output can be written. `inputBytes` is the size of the input, if known. */
  static async open(
    place: RuntimeOptions,
    settings: WriteSettings,
    log: Logger,
    {
      source = LINES,
      limits = NO_LIMITS,
      inputBytes = NaN,
    }: { source?: string; limits?: Limits; inputBytes?: number } = {},
  ): Promise<EventRun> {
    const scanner = new Scanner()
    scanner.expect(inputBytes)
    let runtime: Runtime | undefined
    try {
      await checkNotInTable((runtime = await Runtime.open(place, PROFILE, log)))
    } catch (error) {
      await Promise.all([scanner.close(), runtime?.close()])
      throw error
    }
    return new EventRun(runtime, new Spools(scanner, runtime.temp), settings, source, limits)
  }

  /** The same run with other limits. */
  within(limits: Partial<Limits>): EventRun {
    return new EventRun(this.runtime, this.spools, this.settings, this.source, { ...this.limits, ...limits })
  }

  /** The same run with spools of its own, which count only what they meet. */
  withOwnSpools(): EventRun {
    const { runtime, spools, settings, source, limits } = this
    return new EventRun(runtime, new Spools(spools.scanner, spools.temp), settings, source, limits)
  }

  /** The redactions that this run was given and that have met no value yet. */
  get unmatched(): string[] {
    return this.unchecked.filter(rule => !this.spools.redacted.rules.has(rule))
  }

  /** Fails if a redaction has met no value. A live export only warns of a pattern, once. The spools must have settled. */
  checkRedactions(isLive: boolean): void {
    const { unmatched } = this
    if (unmatched.length === 0) return
    if (!isLive || !unmatched.every(isPattern))
      throw new UsageError(`${unmatchedMessage(unmatched, isLive)} Nothing was published.`)
    this.runtime.log.warn(unmatchedMessage(unmatched))
    this.unchecked = []
  }

  /** What some rules have done, for the result. */
  treatments(rules: Redactions | undefined): EventResult['redacted'] {
    return rules && [...this.spools.redacted.paths].map(([path, treatment]) => ({ path, treatment }))
  }

  /** Warns of the look-alikes that are exported as they are. */
  warnOfPlain(paths: string[]): void {
    if (paths.length > 0) this.runtime.log.warn(plainMessage(paths))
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
    const chosen = new Map(Object.entries(this.settings.asked.columnTypes ?? {}))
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
