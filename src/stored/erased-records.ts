// The erasures of a backfill. Its records need have no ids, so each is known by the digest that `verify` has for it.
import { ErasedEvents } from '../table/erasures.js'
import type { TableView } from '../table/table.js'
import { RecordDigests } from './digest/records.js'
import type { EventSettings } from './events.js'

/** The hash of a record, given its digests: that of its id if the table keeps one, and otherwise that of its content. */
export function recordHash(words: Int32Array, { payloadOnly }: Partial<EventSettings>): string {
  const halves = [...(payloadOnly ? words.subarray(2) : words.subarray(0, 2))]
  return halves
    .map(word => (word >>> 0).toString(16).padStart(8, '0'))
    .join('')
    .padEnd(32, '0')
}

export class ErasedRecords {
  private readonly digests: RecordDigests

  private constructor(
    private readonly hashes: ErasedEvents,
    private readonly settings: Partial<EventSettings>,
  ) {
    const { payloadOnly, fields } = settings
    this.digests = new RecordDigests({ content: payloadOnly ? 'payload' : 'event', ignoresIds: fields !== undefined })
  }

  /** Undefined if nothing has been erased. */
  static async of(table: TableView, settings: Partial<EventSettings>): Promise<ErasedRecords | undefined> {
    const hashes = await ErasedEvents.of([table])
    return hashes.isEmpty ? undefined : new ErasedRecords(hashes, settings)
  }

  /** Whether the record at a position has been erased. It must have been redacted, and have its envelope. */
  has(bytes: Buffer, at: number): boolean {
    const { digests } = this
    digests.use(bytes)
    digests.read(at)
    return this.hashes.hasHash(recordHash(digests.words, this.settings))
  }
}
