// Decides what becomes of an event whose id a dataset knows: `--on-repeat`.
import { ByteSink } from '../../../common/byte-sink.js'
import { EventError, quoted } from '../../../common/errors.js'
import { type IdSet, NO_LINE } from '../../../common/id-set.js'
import { withSecret } from '../../../schema/redactions.js'
import { eventIdOf, type EventLine } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { Redactor } from '../../../sources/json/redactor.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { RecordDigests } from '../../../stored/digest/records.js'
import { checksumIn, versionOf } from '../../../stored/other-versions.js'
import { packIdOf } from './ids.js'
import { KnownIds } from './known-ids.js'
import type { OpenDataset } from './open.js'
import { contentReader } from './stored-contents.js'

/** What waits for a commit besides the new events. */
export interface Pending {
  /** The versions that have not been chosen. */
  versions: Set<string>
  /** By bucket and id, the events that take the place of an earlier one, each with its bucket's key. */
  replacements: Map<string, [key: string, event: EventLine]>
  bytes: number
}

const nothingPending = (): Pending => ({ versions: new Set(), replacements: new Map(), bytes: 0 })

/** A copy of an event that outlasts its block. */
function copyOf(event: EventLine): EventLine {
  const { source, start, end, idStart, idEnd } = event
  const copy = new ByteSink(new ArrayBuffer(end - start + 32))
  copy.copyText(source, start, end)
  copy.byte(Byte.newline)
  return { ...event, source: copy, start: 0, end: end - start, idStart: idStart - start, idEnd: idEnd - start }
}

export class Repeats {
  /** How many lines have repeated an earlier line's event, and how many versions have not been chosen. */
  readonly counts = { exact: 0, other: 0 }
  pending: Pending = nothingPending()
  private readonly digests: RecordDigests
  private readonly redactor?: Redactor
  /** The checksums of the published events, for the buckets in which an id has come again. */
  private stored: KnownIds

  constructor(
    private readonly opened: OpenDataset,
    private readonly placeOf?: PlaceOf,
  ) {
    const { table, settings } = opened
    const { payloadOnly, fields, redactions } = settings
    this.digests = new RecordDigests({ content: payloadOnly ? 'payload' : 'event' })
    // records with fields have been redacted already
    this.redactor = redactions && !fields ? new Redactor(withSecret(redactions)!) : undefined
    this.stored = new KnownIds(table.runtime, true, contentReader(table))
  }

  /** It is undefined if that cannot be told before `load`. A refusal changes nothing. */
  isNew(event: EventLine, key: string, ids: IdSet): boolean | undefined {
    const id = packIdOf(event)
    // a stream gives each id one content
    if (event.line === 0) return ids.add(id)
    const [line, checksum] = [ids.lineOf(id), this.checksumOf(event)]
    if (line === undefined) return (ids.set(id, event.line, checksum), true)
    const holder = line === NO_LINE ? this.stored.atOnce(key, () => this.opened.buckets.paths(key)) : ids
    if (!holder) return undefined
    // where the content is not known, it passes for the same
    const held = holder.checksumOf(id) || checksum
    if (held !== checksum) this.choose(event, key, line, held, checksum)
    else if (line !== NO_LINE) this.counts.exact++
    if (held === checksum ? line === NO_LINE : this.opened.settings.onRepeat === 'last')
      ids.set(id, event.line, checksum)
    return false
  }

  async load(key: string): Promise<void> {
    await this.stored.of(new Map([[key, () => this.opened.buckets.paths(key)]]))
  }

  /** Hands over what waits, once the new events have been published. */
  takePending(): Pending {
    const { pending } = this
    this.pending = nothingPending()
    return pending
  }

  /** Call it whenever the dataset's rows have changed. */
  forgetStored(): void {
    this.stored.clear()
  }

  private checksumOf(event: EventLine): number {
    const { digests, redactor } = this
    const redacted = redactor?.redactLines(copyOf(event).source)
    // the scan reports the fault
    if (redacted?.fault) return 1
    digests.use((redacted?.text ?? event.source).bytes)
    digests.read(redacted ? 0 : event.start)
    return checksumIn(digests.words)
  }

  private choose(event: EventLine, key: string, line: number, held: number, checksum: number): void {
    const { pending, digests } = this
    const { onRepeat = 'fail' } = this.opened.settings
    if (onRepeat === 'fail') throw this.refusal(line, event)
    this.counts.other++
    pending.versions.add(versionOf(digests.words, onRepeat === 'first' ? checksum : held))
    pending.bytes += onRepeat === 'first' ? 0 : event.end - event.start
    if (onRepeat === 'last') pending.replacements.set(key + eventIdOf(event), [key, copyOf(event)])
  }

  private refusal(line: number, event: EventLine): EventError {
    const { placeOf } = this
    const events = !placeOf
      ? 'This event and an earlier one'
      : line === NO_LINE
        ? `The event on ${placeOf(event.line)} and one in ${this.opened.table.locate()}`
        : `The events on ${placeOf(line)} and ${placeOf(event.line)}`
    return new EventError(
      `${events} have the same eventId, ${quoted(eventIdOf(event).slice(0, 80))}, but differ in payload or metadata. A dataset holds each id once. Give each event its own id, or choose one with --on-repeat first or last.`,
    )
  }
}
