import type { PartitionChoice } from '../../../common/partitions.js'
import { createHash } from 'node:crypto'

import type { Span } from '../../../common/spans.js'
import { identifier } from '../../../parquet/sql.js'
import { hashOf } from '../../../schema/redactions.js'
import { primaryKey, rowsOf, type SourceColumn, type TableInfo } from '../describe.js'
import type { Session } from '../session.js'
import { withPinnedSettings } from '../types.js'
import { type Axis, KeyAxis, TimeAxis } from './axis.js'

/** What the database has for a set of rows. Each sum is of a hash of every row, modulo 2^64. */
export interface Fingerprint {
  count: number
  /** Over the rows' identities. */
  sum: string
  /** Over what changes when a row is written. An old window may have none. */
  stamp?: string
}

/** The fingerprint of a window when it was last checked. */
export interface Checked extends Fingerprint {
  /** Names the columns that make up an identity. */
  identity: string
  /** Rows written by this transaction or a later one may have come since. */
  xid: number
  /** The transactions from `xid` on that had written its rows by then. There are any only if an older one was still open. */
  seen?: number[]
}

/** A span whose rows are checked together. Its files are those that overlap it. */
export interface Window extends Span {
  /** Absent for files taken in without state. */
  checked?: Checked
  /** Set if another tool wrote its file. */
  foreign?: boolean
}

export const NO_ROWS: Fingerprint = { count: 0, sum: '0', stamp: '0' }

/** The time columns that a table's windows are by, if it has any. */
export interface Timing {
  timestamp?: SourceColumn
  fallback?: SourceColumn
  partitionBy: PartitionChoice
}

/** The most transactions that a window records. The rows of others count as new, which at worst writes a removed file again. */
const MOST_WRITERS: number = 1000

const digest = (text: string): string => createHash('sha256').update(text).digest('base64url').slice(0, 8)
const textHash = (text: string, seed: string): string => `hashtextextended(${text} COLLATE "C", ${seed})`

/** The state keeps sums of hashes. Where a column is hashed they depend on the key, so that they give no value away. */
function salt(columns: SourceColumn[]): number {
  const secret = columns.find(({ redaction }) => redaction?.secret)?.redaction?.secret
  return secret ? Number.parseInt(hashOf('export-parquet windows', secret).slice(0, 12), 16) : 0
}

const integerHash = (value: string, seed: string): string => `hashint8extended(${value}, ${seed})`
/** A hash of a value's bytes is much quicker than printing it. */
const QUICK_HASHES: Record<string, ((value: string, seed: string) => string) | undefined> = {
  int2: integerHash,
  int4: integerHash,
  int8: integerHash,
  uuid: (value, seed) => `uuid_hash_extended(${value}, ${seed})`,
  timestamp: (value, seed) => `timestamp_hash_extended(${value}, ${seed})`,
  timestamptz: (value, seed) => `timestamp_hash_extended(${value} AT TIME ZONE INTERVAL '0', ${seed})`,
}

/** Asks a table, in the session's snapshot, about its rows by window. */
export class WindowQueries {
  readonly axis: Axis
  /** The SQL for the hash of a row's identity: its key and timestamp or, without a key, all its values. */
  readonly identityHash: string
  /** The SQL for a hash that changes when a row's values may have. It is of `xmin` where there is one, since that is cheap. */
  readonly stampHash: string
  /** Names the columns that make up an identity. */
  readonly identity: string

  /** `origin` names the database, since transaction ids from another mean nothing. */
  constructor(
    private readonly session: Session,
    private readonly table: TableInfo,
    { timestamp, fallback, partitionBy }: Timing,
    origin: string,
  ) {
    const { columns } = table
    const key = primaryKey(columns)
    const text = (column: SourceColumn): string =>
      withPinnedSettings(session, column, `${identifier(column.name)}::text`)
    const rowHash = (own: SourceColumn[], seed: string): string => {
      const values = own.map(column =>
        column.base.settings.includes('search_path') ? text(column) : identifier(column.name),
      )
      return textHash(`ROW(${values.join(', ')})::text`, seed)
    }
    const valueHash = (seed: string, column: SourceColumn): string => {
      const quick = column.base.isArray ? undefined : QUICK_HASHES[column.base.name]
      return quick ? quick(identifier(column.name), seed) : textHash(text(column), seed)
    }
    const timeHash = timestamp ? `coalesce(${valueHash('1', timestamp)}, 0)` : `${salt(key)}::int8`
    const keySeed = timestamp && salt(key) ? `(${timeHash} # ${salt(key)})` : timeHash
    this.identityHash = key.length > 0 ? key.reduce(valueHash, keySeed) : rowHash(columns, String(salt(columns)))
    const identifying = key.length > 0 ? [...key, ...(timestamp ? [timestamp] : [])] : columns
    this.identity = digest(`${this.identityHash}${identifying.map(({ declared, number }) => `${number} ${declared}`)}`)

    const seed = String(Buffer.from(digest(origin), 'base64url').readUInt32LE())
    const relation = identifier(table.name)
    const written = textHash(`${relation}.xmin::text`, `${relation}.tableoid::int8 # ${seed}`)
    const hashed = table.hasSystemColumns ? columns.filter(({ base }) => base.isUnstable) : columns
    this.stampHash = !table.hasSystemColumns
      ? rowHash(hashed, String(Number(seed) + salt(hashed)))
      : hashed.length > 0
        ? rowHash(hashed, written)
        : written
    this.axis = timestamp
      ? new TimeAxis(timestamp, fallback, partitionBy, session.mark.takenMs)
      : new KeyAxis(this.identityHash)
  }

  /** Some windows with their fingerprints, as the state keeps them. */
  async checked(found: [Window, Fingerprint][]): Promise<Window[]> {
    const [xid, next] = this.session.mark.transactions.split(':', 2).map(id => Number(BigInt(id) % 2n ** 32n))
    const filled = found.flatMap(([window, { count }]) => (count > 0 ? [window] : [])).sort((a, b) => a.start - b.start)
    const seen = xid === next ? undefined : await this.writersSince(xid, filled)
    return found.map(([window, { count, sum, stamp }]) => ({
      ...window,
      checked: { count, sum, stamp, identity: this.identity, xid, seen: seen?.get(window) },
    }))
  }

  /** The transactions from `xid` on that wrote rows of each of some sorted spans. */
  private async writersSince(xid: number, spans: Span[]): Promise<Map<Span, number[]>> {
    if (spans.length === 0 || !this.table.hasSystemColumns) return new Map()
    const rows = await this.session.query<{ slot: number; writers: string }>(
      `SELECT ${this.axis.bucket(spans)} AS slot, (array_agg(DISTINCT xmin::text))[1:${MOST_WRITERS}]::text AS writers
        ${rowsOf(this.table, this.within(spans), `age(xmin) <= age('${xid}'::xid)`)} GROUP BY 1`,
    )
    return new Map(rows.map(({ slot, writers }) => [spans[slot - 1], writers.slice(1, -1).split(',').map(Number)]))
  }

  /** The condition for the rows in some sorted spans, or undefined if that is all rows. */
  within(spans: Span[]): string | undefined {
    const { whole } = this.axis
    const isWhole =
      spans[0].start <= whole.start && spans.every(({ end }, index) => end === (spans[index + 1]?.start ?? whole.end))
    return isWhole ? undefined : this.axis.within(spans)
  }

  /** The fingerprint of each of some sorted spans, by one grouped query. Without `withSum`, each sum is 0. */
  async fingerprints(spans: Span[], withSum: boolean): Promise<Fingerprint[]> {
    if (spans.length === 0) return []
    const rows = await this.session.query<{ slot: number; count: string; sum: string; stamp: string }>(
      `SELECT ${this.axis.bucket(spans)} AS slot, count(*), ${withSum ? `sum(${this.identityHash})` : 0}::text AS sum,
        sum(${this.stampHash})::text AS stamp ${rowsOf(this.table, this.within(spans))} GROUP BY 1`,
    )
    const word = (sum: string): string => BigInt.asUintN(64, BigInt(sum)).toString(36)
    const found = new Map(
      rows.map(({ slot, count, sum, stamp }) => [slot, { count: Number(count), sum: word(sum), stamp: word(stamp) }]),
    )
    return spans.map((_, index) => found.get(index + 1) ?? NO_ROWS)
  }

  /** Whether a span has rows that it did not have at a check, for where its file is gone and cannot be compared. */
  async hasGained(span: Span, before: Checked | undefined, now: Fingerprint): Promise<boolean> {
    if (!before || now.count === 0) return false
    if (now.count > before.count) return true
    const isComparable = before.identity === this.identity
    if (isComparable && now.count === before.count) return now.sum !== before.sum
    // Deletions may hide new rows from the count, so any row written since the check is taken to be new. But a change of
    // the identity's type writes every row, so then that holds only if some rows are still unwritten.
    const unwritten = await this.countUnwritten(span, before)
    return unwritten !== undefined && unwritten < now.count && (isComparable || unwritten > 0)
  }

  /** Whether a span is known to have every row that it had at a check. */
  async hasLostNone(span: Span, before: Checked, now: Fingerprint): Promise<boolean> {
    if (before.identity === this.identity && now.count === before.count && now.sum === before.sum) return true
    return (await this.countUnwritten(span, before)) === before.count
  }

  /** How many rows of a span have not been written since a check, if the table can tell. */
  private async countUnwritten(span: Span, { xid, seen = [] }: Checked): Promise<number | undefined> {
    if (!this.table.hasSystemColumns) return undefined
    const isOld = `(age(xmin) > age('${xid}'::xid) OR xmin::text = ANY ('{${seen.join()}}'::text[]))`
    const [{ count }] = await this.session.query<{ count: string }>(
      `SELECT count(*) ${rowsOf(this.table, this.within([span]), isOld)}`,
    )
    return Number(count)
  }
}
