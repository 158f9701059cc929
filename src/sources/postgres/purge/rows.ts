// The statements that find and delete the rows of a purge. Each takes one stored table, since a `ctid` is unique only there.
import { ExportError } from '../../../common/errors.js'
import { ALL_TIME, END_MS, FIRST_MS, type Span } from '../../../common/spans.js'
import { identifier } from '../../../parquet/sql.js'
import { streamCopy } from '../copy.js'
import { Wire } from '../decoder.js'
import { rowsOf, type SourceColumn, type TableInfo } from '../describe.js'
import type { TableRead } from '../read.js'
import type { Session } from '../session.js'
import { type Relation, sqlNameOf } from '../tables.js'
import { decoderFor } from '../types.js'
import { addressAt, addressOf, AddressQueue, type AddressRange, atAddresses, ctidOf } from './addresses.js'
import { type ForeignKey, lockDefinitions, refersTo } from '../constraints.js'
import type { Witness } from '../commit-outcome.js'

/** A table that stores rows itself: a plain one, or a partition. */
export interface Heap {
  oid: number
  /** The table that statements name: itself, or an ancestor if the role has its grants only there. */
  via: Relation
  /** Gives just its own rows. */
  rows: TableInfo
}

/** `columns` has those to read, and `alias` is the name by which a user's condition may call the table. */
export function heapOf(own: Relation, via: Relation, columns: TableInfo, alias: string): Heap {
  const from = `${via === own ? 'ONLY ' : ''}${sqlNameOf(via)} AS ${identifier(alias)}`
  const filters = [`${identifier(alias)}.tableoid = ${own.oid}`]
  return { oid: own.oid, via, rows: { ...columns, name: alias, from, filters } }
}

export const aliasOf = ({ rows }: Heap): string => identifier(rows.name)

/** Reads a row's `ctid` as six bytes. */
export const ctidPlan = (heap: Heap): TableRead['columns'][number] => ({
  select: `${aliasOf(heap)}.ctid`,
  decoder: decoderFor('ctid', Wire.bytea),
  fedType: 'BLOB',
})

/** The statements that start a batch. */
export const batchStart = (tables: { via: Relation }[], writes: boolean): string[] => [
  // for a long list of addresses the planner would scan the table, in every batch
  'SET LOCAL enable_seqscan = off',
  ...lockDefinitions(
    tables.map(({ via }) => via),
    writes,
  ),
]

/** The condition that no open transaction is known to have locked a row. */
export const isUnlocked = (heap: Heap): string =>
  `NOT ${aliasOf(heap)}.xmax = ANY (ARRAY(SELECT transactionid FROM pg_locks WHERE granted AND transactionid IS NOT NULL))`

export interface ListedRows {
  queue: AddressQueue
  span: Span
}

/** The rows that meet a condition, and the span of their times by the first of some columns that is not NULL. */
export async function listRows(
  session: Session,
  heap: Heap,
  where: string,
  times: SourceColumn[],
): Promise<ListedRows> {
  const queue = new AddressQueue()
  let [least, most] = [Infinity, -Infinity]
  const seconds = [...times.map(({ name }) => `date_part('epoch', ${identifier(name)})`), `'Infinity'::float8`]
  await streamCopy(session.leader, `SELECT ${aliasOf(heap)}.ctid, coalesce(${seconds}) ${rowsOf(heap.rows, where)}`, {
    // a row has the number of its fields, and then each with its length
    row({ view }, start) {
      queue.push(addressAt(view.getUint32(start + 6), view.getUint16(start + 10)))
      const ms = view.getFloat64(start + 16) * 1000
      least = Math.min(least, ms)
      most = Math.max(most, ms)
    },
    pending: () => undefined,
  })
  return { queue, span: least < FIRST_MS || most >= END_MS ? ALL_TIME : { start: least - 1, end: most + 1 } }
}

/** The id of the oldest transaction whose writes the session's snapshot may lack. */
export async function oldestTransaction(session: Session): Promise<string> {
  const oldest = 'txid_snapshot_xmin(txid_current_snapshot()) % 4294967296'
  return (await session.query<{ xid: string }>(`SELECT (${oldest})::text AS xid`))[0].xid
}

/** Counts the rows that meet a condition, and those of them that some transaction or a later one has written. */
export async function countRows(
  session: Session,
  table: TableInfo,
  where: string,
  sinceXid: string,
): Promise<{ rows: number; recent: number }> {
  const recent = `count(*) FILTER (WHERE age(xmin) <= age('${sinceXid}'::xid))`
  const [counts] = await session.query<{ rows: number; recent: number }>(
    `SELECT count(*)::float8 AS rows, ${recent}::float8 AS recent ${rowsOf(table, where)}`,
  )
  return counts
}

/** A row that refers to the one at the address `parent`. */
export interface Reference {
  parent: number
  table: number
  address: number
}

/** The rows of the table `child` that refer to some rows by a key. With `alwaysBlocks` it gives at most one for each. */
export async function referencesTo(
  session: Session,
  heap: Heap,
  addresses: number[],
  { key, child, alwaysBlocks }: { key: ForeignKey; child: Relation; alwaysBlocks: boolean },
): Promise<Reference[]> {
  const [parent, own] = [aliasOf(heap), heap.rows.name === 'child' ? 'referring' : 'child']
  // a key covers the partitions of its table, but not the tables that inherit from it
  const referring = `SELECT ${own}.tableoid AS table_oid, ${own}.ctid AS address FROM ${child.kind === 'p' ? '' : 'ONLY '}${sqlNameOf(child)} AS ${own}
    WHERE ${refersTo(key, own, parent)}${alwaysBlocks ? ' LIMIT 1' : ''}`
  const rows = { ...heap.rows, from: `${heap.rows.from}, LATERAL (${referring}) ${own}` }
  const found = await session.query<{ parent: string; table: number; address: string }>(
    `SELECT ${parent}.ctid AS parent, ${own}.table_oid AS table, ${own}.address ${rowsOf(rows, atAddresses(parent, addresses))}`,
  )
  return found.map(each => ({ parent: addressOf(each.parent), table: each.table, address: addressOf(each.address) }))
}

/** Fails if the server would refuse any DELETE of a table, as it does for a published one without a key. */
export async function checkDeletable(session: Session, heap: Heap): Promise<void> {
  await session.query(`DELETE ${rowsOf(heap.rows, `${aliasOf(heap)}.ctid = '(0,0)'`)}`)
}

async function changesIn(session: Session, oids: number[]): Promise<number> {
  const [{ count }] = await session.query<{ count: string | null }>(
    'SELECT sum(pg_stat_get_xact_tuples_deleted(id) + pg_stat_get_xact_tuples_updated(id)) AS count FROM unnest($1::oid[]) id',
    [oids],
  )
  return Number(count)
}

/** The rows to delete from one table. `range` may be set if they all lie in that. */
export interface Deletion {
  heap: Heap
  addresses: number[]
  range?: AddressRange
}

async function deleteStatement(session: Session, { heap, addresses, range }: Deletion): Promise<string> {
  const inRange = range && rowsOf(heap.rows, range.conditionOn(aliasOf(heap)))
  const [found] = inRange ? await session.query<{ count: string }>(`SELECT count(*) ${inRange}`) : []
  const hasNoOthers = Number(found?.count) === addresses.length
  return `DELETE ${hasNoOthers ? inRange : rowsOf(heap.rows, atAddresses(aliasOf(heap), addresses))}`
}

/** Runs several as one statement, so that keys are checked once all rows are gone. Returns the number of those. */
async function runDeletes(session: Session, statements: string[]): Promise<number> {
  if (statements.length === 1) return session.leader.rowCountOf(statements[0])
  const steps = statements.map((statement, index) => `step${index} AS (${statement} RETURNING 1)`)
  const counts = statements.map((_, index) => `(SELECT count(*) FROM step${index})`)
  return Number(
    (await session.query<{ count: string }>(`WITH ${steps} SELECT ${counts.join(' + ')} AS count`))[0].count,
  )
}

/** Fails unless just those rows have gone from the tables `watched`, which are the ones that a key may cascade to. */
export async function deleteRows(session: Session, deletions: Deletion[], watched: number[]): Promise<Witness> {
  const [
    {
      heap,
      addresses: [address],
    },
  ] = deletions
  const [{ xmin }] = await session.query<{ xmin: string }>(
    `SELECT ${aliasOf(heap)}.xmin::text ${rowsOf(heap.rows, atAddresses(aliasOf(heap), [address]))}`,
  )
  const before = watched.length > 0 ? await changesIn(session, watched) : 0
  const statements = []
  for (const deletion of deletions) statements.push(await deleteStatement(session, deletion))
  const count = await runDeletes(session, statements)
  await session.query('SET CONSTRAINTS ALL IMMEDIATE')
  const expected = deletions.reduce((sum, { addresses }) => sum + addresses.length, 0)
  if (count !== expected || (watched.length > 0 && (await changesIn(session, watched)) - before > expected))
    throw new ExportError('A DELETE took other rows than had been proved, so it was rolled back. Report this as a bug.')
  return { table: heap.oid, row: { via: heap.via.oid, ctid: ctidOf(address), xmin }, isThereAfter: false }
}
