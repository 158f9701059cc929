import assert from 'node:assert/strict'
import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { fails, filesIn, ROOT, succeeds, tempFile, tempFolder } from './support/cli.js'
import { eventJson } from './support/flowcore.js'
import { database } from './support/postgres.js'
import { column, quote } from './support/read.js'

// formats/1 holds what format 1 wrote for the example file and for this table. It is never written again.
const TABLE = `CREATE TABLE orders (id int PRIMARY KEY, total numeric, created_at timestamptz);
  INSERT INTO orders VALUES (1, 2.5, '2025-06-01 12:00Z'), (2, 3, NULL)`

function stored() {
  const out = tempFolder()
  cpSync(join(ROOT, 'test/formats/1'), out, { recursive: true })
  return out
}

const resume = out => [
  tempFile(readFileSync(join(ROOT, 'examples/orders.jsonl')) + eventJson('order.0/order.paid.0', { orderId: 0.5 })),
  '--resume',
  '-o',
  out,
]

test('a dataset of format 1 is continued and widened', async () => {
  const out = stored()
  const { rows, stderr } = await succeeds(resume(out))
  assert.deepEqual([rows, /rebuilt/.test(stderr)], [1, false])
  assert.deepEqual(
    await column(`SELECT orderId FROM ${quote(`${out}/events/*.parquet`)}`),
    [1001, 1002, 1001, 1003, 1003, 1004, 1003, 1002, 0.5],
  )
})

test('a sync archive and a snapshot of format 1 are continued and replaced', async () => {
  const [out, db] = [stored(), await database(`${TABLE}, (3, 0.00001, '2025-06-01 13:00Z')`)]
  const { rows, stderr } = await succeeds(['postgres', 'sync', '--once', '-o', out], db)
  assert.deepEqual([rows, /rebuilt/.test(stderr)], [1, false])
  await succeeds(['postgres', 'snapshot', '--overwrite', '-o', out], db)
  for (const folder of ['table=orders/**', 'public.orders']) {
    assert.deepEqual(
      await column(`SELECT total::DOUBLE FROM ${quote(`${out}/${folder}/*.parquet`)} ORDER BY id`),
      [2.5, 3, 0.00001],
    )
  }
})

test('state of a later format is refused', async () => {
  const out = stored()
  const record = join(
    out,
    filesIn(out).findLast(name => name.startsWith('events/_export/')),
  )
  writeFileSync(record, readFileSync(record, 'utf8').replace('"format":1', '"format":3'))
  await fails(resume(out), /later release.*Upgrade/)
})
