import { createHash } from 'node:crypto'

import { identifier } from '../../parquet/sql.js'
import { rowsOf, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import type { Session } from '../../sources/postgres/session.js'
import { type Checked, END_MS, type Fingerprint, FIRST_MS, type Span, timeText } from './windows.js'

export const NO_ROWS: Fingerprint = { count: 0, sum: '0' }

/** Asks a table, in the session's snapshot, about its rows by time. */
export class SourceRows {
  /** The SQL for the hash of a row's identity: its key and timestamp or, without a key, all its values. */
  readonly hash: string
  readonly identity: string
  /** The condition for rows without a usable timestamp. */
  readonly undated: string
  private readonly column: string

  constructor(
    private readonly session: Session,
    private readonly table: TableInfo,
    private readonly timestamp: SourceColumn,
  ) {
    const key = table.columns.filter(({ inPrimaryKey }) => inPrimaryKey)
    const column = (this.column = identifier(timestamp.name))
    const textHash = (value: string, seed: string): string => `hashtextextended(${value}::text COLLATE "C", ${seed})`
    // a hash of the bytes of the time is much quicker than printing it
    const timeHash = `coalesce(timestamp_hash_extended(${timestamp.base.name === 'timestamp' ? column : `${column} AT TIME ZONE 'UTC'`}, 1), 0)`
    this.hash =
      key.length > 0
        ? key.reduce((seed, { name }) => textHash(identifier(name), seed), timeHash)
        : textHash(`ROW(${table.columns.map(({ name }) => identifier(name)).join(', ')})`, '0')
    const types = (key.length > 0 ? [...key, timestamp] : table.columns).map(
      ({ declared, number }) => `${number} ${declared}`,
    )
    this.identity = createHash('sha256').update(`${this.hash}${types}`).digest('base64url').slice(0, 8)
    this.undated = `${column} IS NULL OR ${column} = '-infinity' OR ${column} >= '${timeText(END_MS)}'`
  }

  /** A fingerprint, as the state keeps it. */
  checked({ count, sum }: Fingerprint): Checked {
    return {
      count,
      sum,
      identity: this.identity,
      xid: Number(BigInt(this.session.mark.transactions.split(':')[0]) % 2n ** 32n),
    }
  }

  /** The condition for the rows in any of some sorted spans. */
  within(spans: Span[]): string {
    const joined: Span[] = []
    for (const { start, end } of spans) {
      if (joined.at(-1)?.end === start) joined.at(-1)!.end = end
      else joined.push({ start, end })
    }
    const outer = `${this.column} >= '${timeText(Math.max(joined[0].start, FIRST_MS))}' AND ${this.column} < '${timeText(joined.at(-1)!.end)}'`
    if (joined.length === 1) return outer
    // a few ranges can each use an index; many are quicker as one search
    if (joined.length <= 8) return joined.map(span => `(${this.within([span])})`).join(' OR ')
    return `${outer} AND ${this.bucket(joined.flatMap(({ start, end }) => [start, end]))} % 2 = 1`
  }

  /** The fingerprint of each of some sorted spans, by one grouped query. */
  async fingerprints(spans: Span[]): Promise<Fingerprint[]> {
    if (spans.length === 0) return []
    const found = await this.grouped(this.bucket(spans.map(({ start }) => start)), this.within(spans))
    return spans.map((_, index) => found.get(index + 1) ?? NO_ROWS)
  }

  async undatedFingerprint(): Promise<Fingerprint> {
    return (await this.grouped('0', this.undated)).get(0) ?? NO_ROWS
  }

  /** Whether rows have been added since a check, for where the file is gone and cannot be compared. */
  async hasGained(condition: string, before: Checked | undefined, now: Fingerprint): Promise<boolean> {
    if (!before) return false
    if (now.count > before.count) return true
    if (before.identity !== this.identity) return false
    if (now.count === before.count) return now.sum !== before.sum
    // more rows were deleted than added, if any were added
    if (!this.table.hasSystemColumns) return false
    return (
      (
        await this.session.query(
          `SELECT ${rowsOf(this.table, condition, `age(xmin) <= age('${before.xid}'::xid)`)} LIMIT 1`,
        )
      ).length > 0
    )
  }

  private bucket(bounds: number[]): string {
    const type = this.timestamp.base.name
    return `width_bucket(${this.column}::${type}, '{${bounds.map(ms => `"${timeText(ms)}"`).join(',')}}'::${type}[])`
  }

  private async grouped(group: string, condition: string): Promise<Map<number, Fingerprint>> {
    const rows = await this.session.query<{ slot: number; count: string; sum: string }>(
      `SELECT ${group} AS slot, count(*), sum(${this.hash})::text ${rowsOf(this.table, condition)} GROUP BY 1`,
    )
    return new Map(
      rows.map(({ slot, count, sum }) => [
        slot,
        { count: Number(count), sum: BigInt.asUintN(64, BigInt(sum)).toString(36) },
      ]),
    )
  }
}
