// Random changes to keyed, keyless and partitioned tables between cycles. The database itself is the oracle.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { compact } from '../../dist/index.js'
import { archive } from '../support/archive.js'
import { memoryLogger, seeded } from '../support/cli.js'
import { IS_LONG, runsOf, seedOf } from '../support/effort.js'
import { connect } from '../support/postgres.js'
import { against, proves } from '../support/proof.js'

const COLUMNS = `id int NOT NULL, created_at timestamptz, v int`
const SHAPES = {
  keyed: `CREATE TABLE t (${COLUMNS}, PRIMARY KEY (id))`,
  keyless: `CREATE TABLE t (${COLUMNS})`,
  partitioned: `CREATE TABLE t (${COLUMNS}, PRIMARY KEY (id)) PARTITION BY HASH (id);
    ${[0, 1].map(rest => `CREATE TABLE p${rest} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER ${rest});`).join('')}`,
  'keyed and timeless': 'CREATE TABLE t (id int PRIMARY KEY, v int)',
  'keyless and timeless': 'CREATE TABLE t (id int, v int)',
}
const TIMES = [
  'now()',
  `now() - interval '1 hour'`,
  `'2024-01-01Z'`,
  `'2024-01-01 23:00Z'`,
  `'2024-01-02Z'`,
  `'2100-01-01Z'`,
  'NULL',
]
const TYPES = ['int', 'bigint', 'numeric', 'numeric(12,2)', 'text', 'float8']

for (const [shape, setUp] of Object.entries(SHAPES)) {
  for (let run = 0; run < runsOf(1, 4); run++) {
    test(`a ${shape} table is in its archive once, whatever happens to it (${run + 1})`, async () => {
      const random = seeded(seedOf(7919 * run + shape.length))
      const pick = list => list[Math.floor(random() * list.length)]
      const { db, out, cycle, rows, superseded, writesNothing } = await archive(setUp, {
        allTables: true,
        fullCheck: '1d',
      })
      const slow = await connect(db.url)
      const hasTime = !shape.endsWith('timeless')
      let columns = ['v']
      let serial = 0
      const insert = () =>
        `INSERT INTO t (id, ${hasTime ? 'created_at, ' : ''}${columns}) VALUES (${++serial}, ${hasTime ? `${pick(TIMES)}, ` : ''}${columns.map(() => pick(['NULL', '1', '2']))})`
      const some = () => `id % 3 = ${pick([0, 1, 2])}`
      const rowChanges = [
        insert,
        insert,
        insert,
        () => `UPDATE t SET ${pick(columns)} = ${100 + ++serial} WHERE ${some()}`,
        () => `UPDATE t SET id = id WHERE ${some()}`,
        () => `DELETE FROM t WHERE id = ${Math.ceil(random() * serial)}`,
      ]
      const columnChanges = [
        () =>
          `ALTER TABLE t ADD ${columns[columns.push(`c${++serial}`) - 1]} ${pick(TYPES)} ${pick(['', `DEFAULT '5'`])}`,
        () =>
          columns.length > 1 ? `ALTER TABLE t DROP ${columns.splice(Math.floor(random() * columns.length), 1)}` : '',
        () => {
          const [name, type] = [pick(columns), pick(TYPES)]
          return `ALTER TABLE t ALTER ${name} DROP DEFAULT, ALTER ${name} TYPE ${type} USING ${name}::numeric::${type}`
        },
        () => {
          const [name, next] = [pick(columns), `c${++serial}`]
          columns = columns.map(each => (each === name ? next : each))
          return `ALTER TABLE t RENAME ${name} TO ${next}`
        },
      ]
      const archived = new Set()
      for (let round = 0; round < (IS_LONG ? 8 : 4); round++) {
        const changes = [
          insert(),
          ...Array.from({ length: 6 }, () => pick(random() < 0.2 ? columnChanges : rowChanges)()),
        ]
        await db.query(changes.join('; '))
        // this row commits after the cycle has taken its snapshot
        await slow(`BEGIN; ${insert()}`)
        await cycle()
        await slow('COMMIT')
        await cycle('', { fullCheck: undefined })
        await writesNothing('', { fullCheck: undefined })

        await proves(out, against(db))
        if (round % 3 === 2) await compact(out, {}, memoryLogger())
        const live = await db.query.column(
          `SELECT concat_ws(' ', id, ${columns.map(name => `coalesce(${name}::numeric::float8::text, '-')`)}) FROM t`,
        )
        const held = await rows(`id, ${columns.map(name => `${name}::DOUBLE`)}`)
        const said = `round ${round}: ${changes.join('; ')}`
        // without a key an update adds a version, and the dropping of a column can make two versions look alike
        for (const row of live) assert.ok(held.includes(row), `${row} is missing after ${said}`)
        const ids = await rows('id')
        if (!shape.startsWith('keyless')) assert.deepEqual(ids, [...new Set(ids)], said)
        else if (!changes.some(change => /^(UPDATE t SET [cv]|ALTER)/.test(change)) && round > 0)
          assert.equal(ids.length - archived.rows, ids.filter(id => !archived.has(id)).length, said)
        const kept = new Set([...ids, ...(await superseded('id'))])
        for (const id of archived)
          assert.ok(shape.startsWith('keyless') ? kept.has(id) : ids.includes(id), `${id} has gone after ${said}`)
        for (const id of ids) archived.add(id)
        archived.rows = ids.length
      }
    })
  }
}
