// Writers, sync, purge, restore, compaction, DDL and kills, in any order. The oracle is a twin table that is never purged.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { compact, IncompletePurge } from '../../dist/index.js'
import { KILLABLE, seeded, start } from '../support/cli.js'
import { IS_LONG, runsOf, seedOf } from '../support/effort.js'
import { connect } from '../support/postgres.js'
import { linesOf } from '../support/proof.js'
import { purgeable } from '../support/purge.js'

const COLUMNS = 'id int NOT NULL, created_at timestamptz NOT NULL, v int'
const day = number => `2024-01-0${number}T00:00Z`
const partitions = key => `CREATE TABLE t (${COLUMNS}${key}) PARTITION BY RANGE (created_at);
  ${[1, 3, 5].map(first => `CREATE TABLE p${first} PARTITION OF t FOR VALUES FROM ('${day(first)}') TO ('${day(first + 2)}');`).join('')}
  CREATE TABLE rest PARTITION OF t DEFAULT`
const SHAPES = {
  keyed: `CREATE TABLE t (${COLUMNS}, PRIMARY KEY (id))`,
  keyless: `CREATE TABLE t (${COLUMNS})`,
  'partitioned, keyed': partitions(', PRIMARY KEY (id, created_at)'),
  'partitioned, keyless': partitions(''),
}

for (const [index, [shape, setup]] of Object.entries(SHAPES).entries())
  for (let run = 0; run < runsOf(1, 4); run++)
    test(`a ${shape} table and its purged rows always add up to the table without a purge (${run + 1})`, async () => {
      const random = seeded(seedOf(104_729 * run + 31 * index))
      const pick = list => list[Math.floor(random() * list.length)]
      const format = ['parquet', 'delta', 'iceberg'][(index + run) % 3]
      const own = await purgeable(`${setup}; CREATE SCHEMA oracle; CREATE TABLE oracle.twin (${COLUMNS})`, {
        tables: ['t'],
        format,
        partitionBy: pick(['hour', 'day', 'month']),
      })
      const { db, out, dump, logger } = own
      const writer = await connect(db.url)
      const isKeyed = shape.endsWith('keyed')
      const [columns, steps] = [['v'], []]
      let serial = 0

      const both = statement => ['t', 'oracle.twin'].map(table => statement.replace('$table', table)).join(';')
      const insert = () => {
        const rows = Array.from(
          { length: 6 },
          () =>
            `(${isKeyed ? ++serial : pick([1, 2, 3])}, '${day(pick([1, 2, 3, 4, 5, 6, 7]))}', ${pick(['NULL', 1])})`,
        )
        return both(`INSERT INTO $table (id, created_at, ${columns[0]}) VALUES ${rows}`)
      }
      // the twin gets a change only for the rows that the table still has
      const update = () => {
        const [column, value, some] = [pick(columns), 100 + ++serial, `id % 3 = ${pick([0, 1, 2])}`]
        return `WITH old AS (SELECT t.ctid, t.tableoid, t::text AS text FROM t WHERE ${some} FOR UPDATE),
          counts AS (SELECT text, count(*) FROM old GROUP BY text),
          changed AS (UPDATE t SET ${column} = ${value} FROM old WHERE (t.ctid, t.tableoid) = (old.ctid, old.tableoid))
          UPDATE oracle.twin SET ${column} = ${value} WHERE ctid IN (SELECT ctid FROM (
            SELECT twin.ctid, count, row_number() OVER (PARTITION BY text) FROM oracle.twin JOIN counts ON twin::text = text) twins WHERE row_number <= count)`
      }
      const alter = () =>
        both(
          pick([
            () => `ALTER TABLE $table ADD ${columns[columns.push(`c${++serial}`) - 1]} int ${pick(['', 'DEFAULT 5'])}`,
            () => `ALTER TABLE $table RENAME ${columns[0]} TO ${(columns[0] = `c${++serial}`)}`,
            () => `ALTER TABLE $table ALTER ${pick(columns)} TYPE bigint`,
          ])(),
        )
      const choice = () => pick([undefined, undefined, 'id % 2 = 0'])
      const purge = () =>
        own
          .purge({ before: day(pick([3, 4, 5, 8])), where: choice(), batchSize: pick([1, 50]) })
          .catch(error =>
            assert.ok(error instanceof IncompletePurge || /Run sync, and purge again/.test(error.message), error),
          )
      const kill = async (...args) => {
        const env = { ...db.env, KILL_AT_STEP: 20 + Math.floor(random() * 110) }
        const { code, stderr } = await start(['postgres', ...args, '--from', out, '--table', 't'], {
          env,
          program: KILLABLE,
        }).ended
        assert.ok(!code || /Run sync, and purge again/.test(stderr), stderr)
        await own.cycle()
      }
      const actions = {
        insert: () => writer(insert()),
        update: () => writer(update()),
        alter: () => writer(alter()),
        sync: () => own.cycle(),
        compact: () => compact(out, {}, logger),
        purge,
        'sync and purge': () => own.cycle().then(purge),
        'purge beside a writer': async () => {
          await own.cycle()
          const statements = [insert(), update(), update(), insert(), update()]
          let isDone = false
          const purging = purge().finally(() => (isDone = true))
          for (const statement of statements)
            if (!isDone) await writer(`SELECT pg_sleep(0.03)`).then(() => writer(statement))
          await purging
        },
        restore: () => own.restore({ where: choice() }),
        'killed purge': () => own.cycle().then(() => kill('purge', '--before', day(6), '--yes', '--batch-size', 2)),
        'killed restore': () => kill('restore'),
      }

      await writer(insert())
      for (let step = 0; step < (IS_LONG ? 50 : 14); step++) {
        steps.push(pick([...Object.keys(actions), 'insert', 'sync and purge']))
        await actions[steps.at(-1)]().catch(error => Promise.reject(new Error(steps.join(', '), { cause: error })))
        const [kept, all] = [await dump(), await dump('oracle.twin')]
        assert.equal(kept.length + (await own.purgedRows()), all.length, steps.join(', '))
        for (const row of kept) assert.notEqual(all.splice(all.indexOf(row) >>> 0, 1)[0], undefined, steps.join(', '))
      }
      await own.restore()
      assert.deepEqual(await dump(), await dump('oracle.twin'), steps.join(', '))
      await own.cycle()
      await own.proved()
      assert.equal(await own.purgedRows(), 0, steps.join(', '))
      // without a key, the version from before an update stays
      if (isKeyed) assert.equal((await linesOf(out)).length, (await dump()).length, steps.join(', '))
    })
