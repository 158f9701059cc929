// Reads the keys of changed rows from the messages of `pgoutput`, in version 1 of its protocol.
import type { ByteSink } from '../../../common/byte-sink.js'
import type { RowConsumer } from '../copy.js'
import { type ChangedKeys, KEY_SEPARATOR, type RowKey } from './keys.js'

/**
 * The most keys held for all tables together. Past this, copying a table is quicker than looking up its keys, which
 * would also fill the memory.
 */
const MOST_KEYS = 1_500_000
const MOST_KEY_BYTES = 64 << 20
/** A COPY row's count of fields, and the length of its only one. */
const ROW_HEADER_BYTES = 6
const SAFE_DIGITS = 15

const enum Tag {
  begin = 0x42,
  relation = 0x52,
  insert = 0x49,
  update = 0x55,
  delete = 0x44,
  truncate = 0x54,
  newRow = 0x4e,
  text = 0x74,
  minus = 0x2d,
  zero = 0x30,
}

/** What a slot says of one table. Without `keys` it cannot say which rows have changed. */
export interface TableChanges {
  keys?: ChangedKeys
}

interface Relation {
  changes: TableChanges
  /** Where the key's columns are in a row. */
  places: number[]
  isInteger: boolean
}

/** Whether a snapshot, as `txid_current_snapshot` prints it, sees a committed transaction. */
function visibility(snapshot: string): (xid: number) => boolean {
  const [, next, open] = snapshot.split(':')
  const low = (id: string): number => Number(BigInt(id) % 2n ** 32n)
  const [horizon, running] = [low(next), new Set(open.split(',').filter(Boolean).map(low))]
  return xid => ((xid - horizon) | 0) < 0 && !running.has(xid)
}

function integerIn(bytes: Buffer, start: number, end: number): number {
  if (bytes[start] === Tag.minus) return -integerIn(bytes, start + 1, end)
  let value = 0
  for (let at = start; at < end; at++) value = value * 10 + bytes[at] - Tag.zero
  return value
}

/**
 * Collects the keys changed by the transactions that a snapshot sees. Later transactions are left for the next cycle.
 */
export class KeyReader implements RowConsumer {
  /** The commit position of the first transaction that the snapshot does not see. */
  firstUnseen?: bigint
  private readonly relations: Map<number, Relation> = new Map()
  private readonly sees: (xid: number) => boolean
  private readonly fields: { start: number; end: number }[] = []
  private isSeen: boolean = false
  private held: number = 0

  /** `tables` is by the oid of each table and of each of its partitions. */
  constructor(
    private readonly tables: Map<number, TableChanges>,
    snapshot: string,
  ) {
    this.sees = visibility(snapshot)
  }

  pending(): undefined {}

  row(source: ByteSink, start: number): void {
    const { bytes, view } = source
    const at = start + ROW_HEADER_BYTES
    const type = bytes[at]
    if (type === Tag.begin) {
      this.isSeen = this.sees(view.getUint32(at + 17))
      if (!this.isSeen) this.firstUnseen ??= view.getBigUint64(at + 1)
    } else if (type === Tag.relation) this.describe(source, at + 1)
    else if (!this.isSeen) return
    else if (type === Tag.truncate) {
      for (let index = 0; index < view.getUint32(at + 1); index++)
        delete this.tables.get(view.getUint32(at + 6 + 4 * index))?.keys
    } else if (type === Tag.insert || type === Tag.update || type === Tag.delete) {
      const relation = this.relations.get(view.getUint32(at + 1))
      if (!relation?.changes.keys) return
      const isOld = bytes[at + 5] !== Tag.newRow
      const next = this.take(relation, source, at + 6, isOld)
      if (isOld && type === Tag.update) this.take(relation, source, next + 1, false)
    }
  }

  private describe({ bytes, view }: ByteSink, at: number): void {
    const oid = view.getUint32(at)
    const changes = this.tables.get(oid)
    if (!changes?.keys) return
    at = bytes.indexOf(0, bytes.indexOf(0, at + 4) + 1) + 2
    const identifying: (string | undefined)[] = []
    const count = view.getUint16(at)
    for (at += 2; identifying.length < count;) {
      const end = bytes.indexOf(0, at + 1)
      identifying.push(bytes[at] & 1 ? bytes.toString('utf8', at + 1, end) : undefined)
      at = end + 9
    }
    const { columns } = changes.keys
    const places = columns.map(({ name }) => identifying.indexOf(name))
    if (places.includes(-1)) delete changes.keys
    this.relations.set(oid, {
      changes,
      places,
      isInteger: columns.length === 1 && /^int\d$/.test(columns[0].base.name),
    })
  }

  /** Adds a row's key, and returns where the row ends. */
  private take(
    { changes, places, isInteger }: Relation,
    { bytes, view }: ByteSink,
    at: number,
    isOld: boolean,
  ): number {
    const { fields } = this
    const count = view.getUint16(at)
    at += 2
    for (let index = 0; index < count; index++) {
      const field = (fields[index] ??= { start: 0, end: 0 })
      field.start = bytes[at++] === Tag.text ? at + 4 : -1
      if (field.start >= 0) field.end = at += 4 + view.getUint32(at)
    }
    let key: RowKey | undefined
    let length = 0
    for (const place of places) {
      const { start, end } = fields[place]
      // pgoutput leaves out a TOASTed key that has not changed, so the changed rows can no longer be named
      if (start < 0) delete changes.keys
      if (!changes.keys) return at
      length += end - start
      if (isInteger && length <= SAFE_DIGITS) key = integerIn(bytes, start, end)
      else key = (key === undefined ? '' : key + KEY_SEPARATOR) + bytes.toString('utf8', start, end)
    }
    if (!changes.keys) return at
    const { size } = changes.keys
    changes.keys.add(key!, isOld)
    this.held += (changes.keys.size - size) * Math.max(1, (length * MOST_KEYS * 2) / MOST_KEY_BYTES)
    if (this.held > MOST_KEYS) this.giveUpLargest()
    return at
  }

  private giveUpLargest(): void {
    const all = [...new Set(this.tables.values())].sort((a, b) => (b.keys?.size ?? 0) - (a.keys?.size ?? 0))
    const total = all.reduce((sum, { keys }) => sum + (keys?.size ?? 0), 0)
    this.held *= 1 - all[0].keys!.size / total
    delete all[0].keys
  }
}
