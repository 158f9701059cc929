// The erasures of a backfill. Its records need have no ids, so each is known by the digest that `verify` has for it.
import { isDeepStrictEqual } from 'node:util'

import { ErasedEvents } from '../table/erasures.js'
import { asJson } from '../table/state/entries.js'
import type { TableView } from '../table/table.js'
import type { Lenience } from './digest/json.js'
import { RecordDigests } from './digest/records.js'
import { type EventSettings, hasDigestIds } from './events.js'

/** The key of a position that is set once rows have been erased from an earlier version whose records had other digests. */
export const ERASED_OTHERWISE = 'erased with other options'

/** Whether a record has the same digests under two settings. */
export function hasSameDigests(...settings: [Partial<EventSettings>, Partial<EventSettings>]): boolean {
  const [one, other] = settings.map(({ payloadOnly, fields, reading, redactions }) =>
    asJson({ payloadOnly, fields, reading, redactions }),
  )
  return isDeepStrictEqual(one, other)
}

/** Whether two records may differ and still give the same row. */
export const omitsValues = ({ payloadOnly, redactions }: Partial<EventSettings>): boolean =>
  Boolean(payloadOnly || redactions?.drop.length)

const hashOf = (halves: Int32Array): string =>
  [...halves]
    .map(word => (word >>> 0).toString(16).padStart(8, '0'))
    .join('')
    .padEnd(32, '0')

/** The hashes of a record, given its digests. One without an id has the same for both. */
export const idHash = (words: Int32Array): string => hashOf(words.subarray(0, 2))
export const contentHash = (words: Int32Array): string => hashOf(words.subarray(2))

/** An erased record is the same one in a dump that spells its times in another zone. */
export const IN_ANY_ZONE: Lenience = { offsets: true }

export class ErasedRecords {
  /** The erasures of a table may have been made with the offsets of times, too. */
  private readonly digests: RecordDigests[]

  private constructor(
    private readonly hashes: ErasedEvents,
    private readonly settings: Partial<EventSettings>,
  ) {
    const content = settings.payloadOnly ? 'payload' : 'event'
    const options = { content, ignoresIds: hasDigestIds(settings) } as const
    this.digests = [IN_ANY_ZONE, {}].map(lenience => new RecordDigests({ ...options, ...lenience }))
  }

  /** Undefined if nothing has been erased. */
  static async of(table: TableView, settings: Partial<EventSettings>): Promise<ErasedRecords | undefined> {
    const hashes = await ErasedEvents.of([table])
    return hashes.isEmpty ? undefined : new ErasedRecords(hashes, settings)
  }

  /** What shows that the record at a position has been erased, if anything. It must have been redacted, and have its envelope. */
  match(bytes: Buffer, at: number): 'id' | 'content' | undefined {
    const { digests, hashes, settings } = this
    for (const each of digests) {
      each.use(bytes)
      each.read(at)
      if (hashes.hasHash(contentHash(each.words))) return 'content'
    }
    return !settings.payloadOnly && digests.some(({ words }) => hashes.hasHash(idHash(words))) ? 'id' : undefined
  }
}
