// Decides what becomes of an event whose id a dataset knows: `--on-repeat`.
import { ByteSink } from '../../../common/byte-sink.js'
import { EventError, quoted } from '../../../common/errors.js'
import { hashOfLong } from '../../../common/hash.js'
import { type IdSet, NO_LINE } from '../../../common/id-set.js'
import { MIB } from '../../../common/units.js'
import { eventIdOf, type EventLine } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import type { Redactor } from '../../../sources/json/redactor.js'
import { Byte } from '../../../sources/json/scan/json-syntax.js'
import { RecordDigests } from '../../../stored/digest/records.js'
import { addOtherVersions, checksumIn, versionOf } from '../../../stored/other-versions.js'
import { removeEvents } from '../../../table/event-removal.js'
import { eventHash } from '../../../table/identity.js'
import type { Transaction } from '../../../table/transaction.js'
import { redactorForEvents } from '../wrapping.js'
import { packIdOf } from './ids.js'
import type { KnownIds } from './known-ids.js'
import type { OpenDataset } from './open.js'
import { openPresent } from './stored-contents.js'

/** What may wait in memory until a roll. */
const [PENDING_VERSIONS, PENDING_BYTES] = [300_000, 64 * MIB]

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
  /** By bucket and id, the events that wait to take the place of an earlier one, each with its bucket's key. */
  readonly replacements: Map<string, [key: string, event: EventLine]> = new Map()
  private replacementBytes: number = 0
  /** The versions that have not been chosen since the last commit. */
  private readonly versions: Set<string> = new Set()
  private readonly digests: RecordDigests
  private readonly redactor?: Redactor

  constructor(
    private readonly opened: OpenDataset,
    private readonly known: Pick<KnownIds, 'comparesBytes' | 'hasContents'>,
    private readonly placeOf?: PlaceOf,
  ) {
    const { payloadOnly } = opened.settings
    this.digests = new RecordDigests({ content: payloadOnly ? 'payload' : 'event' })
    this.redactor = redactorForEvents(opened.settings)
  }

  get holdsMuch(): boolean {
    return this.versions.size >= PENDING_VERSIONS || this.replacementBytes >= PENDING_BYTES
  }

  /** It is undefined if the earlier events must be read first. A refusal changes nothing. */
  isNew(event: EventLine, key: string, ids: IdSet): boolean | undefined {
    const id = packIdOf(event)
    // a stream gives each id one content
    if (event.line === 0) return ids.add(id)
    const { comparesBytes } = this.known
    const line = ids.lineOf(id)
    const checksum = comparesBytes ? hashOfLong(event.source.view, event.start, event.end) : this.checksumOf(event)
    if (line === undefined) return (ids.set(id, event.line, checksum), true)
    if (comparesBytes)
      return line !== NO_LINE && ids.checksumOf(id) === checksum ? (this.counts.exact++, false) : undefined
    if (ids.checksumOf(id) === 0 && !this.known.hasContents(key)) return undefined
    // where the content is not known, it passes for the same
    const held = ids.checksumOf(id) || checksum
    if (held !== checksum) this.choose(event, key, line, held, checksum)
    else if (line !== NO_LINE) this.counts.exact++
    if (held === checksum ? line === NO_LINE : this.opened.settings.onRepeat === 'last')
      ids.set(id, event.line, checksum)
    return false
  }

  /** Takes out the events that are replaced, and records the versions that have not been chosen. */
  async addTo(transaction: Transaction): Promise<void> {
    const [{ table, buckets }, { replacements, versions }] = [this.opened, this]
    if (replacements.size > 0) {
      const keys = new Set([...replacements.values()].map(([key]) => key))
      const files = await openPresent(
        table,
        [...keys].flatMap(key => buckets.paths(key)),
      )
      const hashes = [...replacements.values()].map(([, event]) =>
        eventHash(event.origin.flowType, event.origin.eventType, event.origin.bucket, eventIdOf(event)),
      )
      await table.runtime.withLines(hashes, lines =>
        removeEvents(transaction, files, `SELECT line::UUID FROM (${lines})`),
      )
    }
    if (versions.size > 0) await addOtherVersions(transaction, versions)
    for (const each of [replacements, versions]) each.clear()
    this.replacementBytes = 0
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
    const { onRepeat = 'fail' } = this.opened.settings
    if (onRepeat === 'fail') throw this.refusal(line, event)
    this.counts.other++
    this.versions.add(versionOf(this.digests.words, onRepeat === 'first' ? checksum : held))
    if (onRepeat === 'first') return
    this.replacementBytes += event.end - event.start
    this.replacements.set(key + eventIdOf(event), [key, copyOf(event)])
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
