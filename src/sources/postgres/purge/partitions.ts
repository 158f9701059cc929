// Detaches and drops partitions, and puts them back.
import { codeOf, ExportError, messageOf, OutageError, quoted } from '../../../common/errors.js'
import { pause } from '../../../common/tasks.js'
import { identifier } from '../../../parquet/sql.js'
import { LOCK_NOT_AVAILABLE } from '../advice.js'
import { type Connection, pgLiteral } from '../connection.js'
import { rowsOf, type TableInfo } from '../describe.js'
import type { Session, TransactionOptions } from '../session.js'
import { labelOf, sqlNameOf, type TableName } from '../tables.js'

/** Starts the comment of a detached partition. The rest is the JSON of a `Mark`. */
const MARK = 'export-parquet has detached this partition in order to drop it: '
/** Any role may write a comment, so a bound from one must be a plain range of times. */
const TIME_RANGE = /^FOR VALUES FROM \((?:MINVALUE|'([\w :.+-]+)')\) TO \('([\w :.+-]+)'\)$/
const PLAIN_BOUND = /^(DEFAULT|FOR VALUES( (FROM|TO|IN|WITH) \([\w ,.+-]+\))+)$/
/** The application queues behind a lock that is waited for, so no wait for one that blocks it is longer. */
const LOCK_MS = 100
const LOCK_TRIES = 20
/** Autovacuum gives up its lock only to a session that has waited for `deadlock_timeout`. */
const VACUUM_LOCK_MS = 3000

export interface Partition extends TableName {
  oid: number
  parent: TableName & { oid: number }
  /** As they stand in CREATE TABLE. `key` is set if it has partitions itself. */
  bound: string
  key: string | null
  /** Set if its parent goes by ranges of one time column, and its own has an end. A time without a zone counts as UTC. */
  range?: { column: string; startMs: number | null; endMs: number }
  isOwned: boolean
  /** Whether a view or a foreign key names it, and not just its parent. */
  hasDependents: boolean
}

/** Those of some tables that are partitions. */
export async function loadPartitions(connection: Connection, oids: number[]): Promise<Partition[]> {
  const found = await connection.query<Partition & { column: string | null; type: string }>(
    `SELECT c.oid, n.nspname AS schema, c.relname AS name, pg_get_expr(c.relpartbound, c.oid) AS bound, pg_get_partkeydef(c.oid) AS key,
      json_build_object('oid', p.oid::int8, 'schema', (SELECT nspname FROM pg_namespace WHERE oid = p.relnamespace), 'name', p.relname) AS parent,
      attname AS column, atttypid::regtype::text AS type,
      pg_has_role(c.relowner, 'USAGE') AND pg_has_role(c.relowner, p.relowner, 'USAGE') AS "isOwned",
      EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND classid = 'pg_rewrite'::regclass)
        OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND conparentid = 0) AS "hasDependents"
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_inherits ON inhrelid = c.oid JOIN pg_class p ON p.oid = inhparent
    JOIN pg_partitioned_table ON partrelid = p.oid
    LEFT JOIN pg_attribute ON attrelid = p.oid AND attnum = partattrs[0] AND partstrat = 'r' AND partnatts = 1
      AND atttypid IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype)
    WHERE c.oid = ANY ($1)`,
    [oids],
  )
  const ends = found.flatMap(({ column, bound }) => {
    const [, start = null, end = null] = (column && TIME_RANGE.exec(bound)) || []
    return [start, end]
  })
  // the cast to timestamp ignores an offset, and the other would put a time without one in the session's zone
  const times = await connection.query<{ ms: number | null }>(
    `SELECT 1000 * CASE WHEN type = 'timestamp with time zone' THEN date_part('epoch', text::timestamptz) ELSE date_part('epoch', text::timestamp) END AS ms
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY bound (text, type, place) ORDER BY place`,
    [ends, found.flatMap(({ type }) => [type, type])],
  )
  return found.map(({ column, type: _, ...partition }, index) => {
    const [startMs, endMs] = [times[index * 2].ms, times[index * 2 + 1].ms]
    return { ...partition, range: endMs === null ? undefined : { column: column!, startMs, endMs } }
  })
}

/** What changes with any write to a partition, and how many of its rows meet a condition. */
export interface Contents {
  rows: number
  matching: number
  stamp: string | null
}

export async function contentsOf(session: Session, table: TableInfo, where: string): Promise<Contents> {
  const row = identifier(table.name)
  const [contents] = await session.query<Contents>(
    `SELECT count(*)::float8 AS rows, count(*) FILTER (WHERE (${where}\n))::float8 AS matching,
      sum(hashtidextended(${row}.ctid, (${row}.tableoid::int8 << 32) # ${row}.xmin::text::int8))::text AS stamp ${rowsOf(table)}`,
  )
  return contents
}

/** Runs statements that block the application while they wait for their locks, so in short tries. Needs a transaction. */
async function runGently(session: Session, statements: string[]): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      const steps = ['SAVEPOINT gentle', `SET LOCAL lock_timeout = ${LOCK_MS}`, ...statements, 'RELEASE gentle']
      return void (await session.leader.run(steps))
    } catch (error) {
      if (codeOf(error) !== LOCK_NOT_AVAILABLE || tries === LOCK_TRIES) throw error
      await session.leader.run(['ROLLBACK TO gentle', 'RELEASE gentle'])
      await pause(LOCK_MS * 2)
    }
  }
}

/** What it takes to attach a partition again. */
interface Mark {
  parent: number
  bound: string
  comment: string | null
  /** The process of the purge, and when it wrote this. */
  pid: number
  at: string
}

/** Detaches a partition, and marks it in the same transaction. */
export async function detach(session: Session, partition: Partition): Promise<void> {
  const { oid, parent, bound } = partition
  const name = sqlNameOf(partition)
  const first = [`LOCK TABLE ${name} IN SHARE UPDATE EXCLUSIVE MODE`]
  await session.transaction({ writes: true, lockMs: VACUUM_LOCK_MS, first }, async () => {
    const [own] = await session.query<Omit<Mark, 'parent' | 'bound'>>(
      `SELECT obj_description($1, 'pg_class') AS comment, pg_backend_pid() AS pid, now()::text AS at WHERE $2::regclass = $1::oid`,
      [oid, name],
    )
    if (!own) throw new ExportError('Another table has taken its name.')
    await runGently(session, [
      `ALTER TABLE ${sqlNameOf(parent)} DETACH PARTITION ${name}`,
      `COMMENT ON TABLE ${name} IS ${pgLiteral(MARK + JSON.stringify({ parent: parent.oid, bound, ...own } satisfies Mark))}`,
    ])
  })
}

/** Starts a transaction that has a detached partition to itself. */
export function dropStart(partition: Partition): TransactionOptions {
  return {
    writes: true,
    lockMs: VACUUM_LOCK_MS,
    first: [`LOCK TABLE ${sqlNameOf(partition)} IN ACCESS EXCLUSIVE MODE`],
  }
}

export async function checkDetached(session: Session, partition: Partition): Promise<void> {
  const detached = await loadDetached(session.leader)
  if (!detached.some(each => each.oid === partition.oid && labelOf(each) === labelOf(partition)))
    throw new ExportError('Another session has attached it again, or renamed it.')
}

export async function drop(session: Session, partition: Partition): Promise<void> {
  await runGently(session, [`DROP TABLE ${sqlNameOf(partition)}`])
}

export interface DetachedPartition extends TableName, Pick<Mark, 'bound' | 'comment'> {
  oid: number
  parent: Partition['parent']
  /** Whether its purge has ended without dropping it. */
  isAbandoned: boolean
}

function markIn(description: string): Partial<Mark> {
  try {
    return JSON.parse(description.slice(MARK.length)) as Mark
  } catch {
    return {}
  }
}

/** The partitions that a purge has detached and not dropped. */
export async function loadDetached(connection: Connection): Promise<DetachedPartition[]> {
  const marked = await connection.query<TableName & { oid: number; description: string }>(
    `SELECT c.oid, nspname AS schema, relname AS name, description FROM pg_description
    JOIN pg_class c ON c.oid = objoid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND starts_with(description, $1) AND NOT relispartition
      AND relkind IN ('r', 'p') AND relpersistence <> 't'`,
    [MARK],
  )
  const detached: DetachedPartition[] = []
  for (const { description, ...table } of marked) {
    const { parent: parentOid, bound = '', comment = null, pid, at } = markIn(description)
    // behind a pooler the process outlives the purge
    const found = await connection.optional<Partition['parent'] & { isAbandoned: boolean }>(
      `SELECT p.oid, nspname AS schema, p.relname AS name,
        ${pgLiteral(String(at))}::timestamptz < now() - interval '1 minute' OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = ${Number(pid)}) AS "isAbandoned"
      FROM pg_class p JOIN pg_namespace n ON n.oid = p.relnamespace JOIN pg_class c ON c.oid = ${table.oid}
      WHERE p.oid = ${Number(parentOid)} AND pg_has_role(c.relowner, p.relowner, 'USAGE')`,
    )
    if (!found || !TIME_RANGE.test(bound)) continue
    const { isAbandoned, ...parent } = found
    detached.push({ ...table, parent, bound, comment, isAbandoned })
  }
  return detached
}

export async function attachAgain(session: Session, partition: DetachedPartition): Promise<void> {
  const { parent, bound, comment } = partition
  const name = sqlNameOf(partition)
  const statements = [
    `ALTER TABLE ${sqlNameOf(parent)} ATTACH PARTITION ${name} ${bound}`,
    `COMMENT ON TABLE ${name} IS ${comment === null ? 'NULL' : pgLiteral(String(comment))}`,
  ]
  await session
    .transaction({ writes: true }, () => runGently(session, statements))
    .catch(error => {
      throw new ExportError(
        `A purge has left ${quoted(labelOf(partition))} detached, so ${quoted(labelOf(parent))} lacks its rows. ${messageOf(error)} Run the purge again, or as its owner: ${statements.join('; ')}`,
      )
    })
  session.options.log.info(`Attached ${quoted(labelOf(partition))} again, which a purge had detached.`)
}

/** A dropped partition and its own, each after its parent. A partition whose parent is the archive's table names none. */
export interface DroppedPartition {
  tables: (TableName & Pick<Partition, 'bound' | 'key'> & { parent?: TableName })[]
  range: Partition['range'] & { number?: number }
}

export async function isNameTaken(session: Session, table: TableName): Promise<boolean> {
  return (await session.query('SELECT WHERE to_regclass($1) IS NOT NULL', [sqlNameOf(table)])).length > 0
}

/**
 * Makes a dropped partition again, and says whether it did. It does not where the table has another for that time by now,
 * or a DEFAULT one with rows of it. Needs a transaction.
 */
export async function createAgain(session: Session, root: TableName, { tables }: DroppedPartition): Promise<boolean> {
  // the definition comes from a stored file, and must not call a function or hold another statement
  if (tables.some(({ bound, key }) => !PLAIN_BOUND.test(bound.replace(/'[^']*'/g, '0')) || key?.includes(';')))
    throw new ExportError(
      `The archive's definition of ${quoted(labelOf(tables[0]))} is not a plain one. Make that partition yourself.`,
    )
  await session.query('SAVEPOINT partition')
  try {
    for (const table of tables) {
      const [name, parent] = [sqlNameOf(table), sqlNameOf(table.parent ?? root)]
      const like = `LIKE ${parent} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED INCLUDING STORAGE`
      const [{ owner }] = await session.query<{ owner: string }>(
        'SELECT relowner::regrole::text AS owner FROM pg_class WHERE oid = $1::regclass',
        [parent],
      )
      await session.query(`CREATE TABLE ${name} (${like})${table.key ? ` PARTITION BY ${table.key}` : ''}`)
      await session.query(`ALTER TABLE ${name} OWNER TO ${owner}`)
      // PARTITION OF would lock the application out of the parent until the commit
      await session.query(`ALTER TABLE ${parent} ATTACH PARTITION ${name} ${table.bound}`)
    }
    await session.query('RELEASE partition')
    return true
  } catch (error) {
    // the name is taken, the bounds overlap, the DEFAULT partition has such rows, or the table is no longer divided so
    if (error instanceof OutageError || !/^(42P07|42P17|23514|42P01|42809|42P16)$/.test(codeOf(error) ?? ''))
      throw error
    await session.leader.run(['ROLLBACK TO partition', 'RELEASE partition'])
    return false
  }
}
