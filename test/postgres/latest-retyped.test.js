// A change of the time column's type may round or shift the time of a row's present version.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { syncPostgres } from '../../dist/index.js'
import { memoryLogger, tempFolder } from '../support/cli.js'
import { database } from '../support/postgres.js'
import { against, linesOf, proves } from '../support/proof.js'

const TYPES = ['timestamp(0)', 'date', `timestamptz USING at AT TIME ZONE 'Asia/Tokyo'`]

for (const type of TYPES)
  for (const partitionBy of ['day', 'year'])
    test(`by ${partitionBy}, the latest version stays the present one when its time becomes ${type}`, async () => {
      const db = await database(`CREATE TABLE t (id int PRIMARY KEY, v int, at timestamp NOT NULL);
        INSERT INTO t VALUES (1, 1, '2025-06-05 10:00:00.4'), (2, 1, '2025-06-01 11:00:00.4'), (3, 1, '2025-06-03 08:00:00.4')`)
      const outputDir = tempFolder()
      for (const change of [
        '',
        `UPDATE t SET v = 2, at = '2025-06-03 09:00:00.4'`,
        `ALTER TABLE t ALTER at TYPE ${type}`,
      ]) {
        await db.query(change)
        await syncPostgres({ db: { url: db.url }, outputDir, once: true, partitionBy }, memoryLogger())
      }
      const latest = await linesOf(outputDir, { latest: true, columns: ['id', 'v'] })
      assert.deepEqual(
        latest.sort(),
        [1, 2, 3].map(id => `{"id":${id},"v":2}`),
      )
      // each row's first version is still in the table's own folder
      assert.equal((await linesOf(outputDir, { where: 'v = 1' })).length, 3)
      await proves(outputDir, against(db))
    })
