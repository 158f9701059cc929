// A purge beside a replica, and on a server that crashes.
import assert from 'node:assert/strict'
import { after, mock, test } from 'node:test'

import { Client } from 'pg'

import { sleep, until } from '../support/cli.js'
import { connect } from '../support/postgres.js'
import { afterPut, KEYLESS, LOG_ENTRY, purgeable } from '../support/purge.js'
import { startPostgres } from '../support/servers.js'

const server = await startPostgres({ hasCheapLogin: true })
after(() => server.close())

for (const isCommitted of [false, true])
  test(`the next sync settles a batch that a crash has cut ${isCommitted ? 'after' : 'before'} its commit`, async () => {
    const own = await purgeable(KEYLESS, {}, server.url)
    const { query } = Client.prototype
    afterPut(LOG_ENTRY, () => {
      const hook = mock.method(Client.prototype, 'query', async function (text, ...rest) {
        if (!String(text).endsWith('COMMIT')) return query.call(this, text, ...rest)
        hook.mock.restore()
        if (isCommitted) await query.call(this, text)
        server.stop()
        return query.call(this, 'SELECT')
      })
    })
    await assert.rejects(own.purge())
    server.start()
    own.db.query = await connect(own.db.url)
    // these may take the id of the transaction that was cut
    for (let count = 0; count < 5; count++) await own.db.query('SELECT txid_current()')
    assert.deepEqual([await own.after(), await own.purgedRows()], [0, isCommitted ? 3 : 0])
    await own.restore()
    assert.deepEqual(await own.ids(), [1, 2, 3, 4, 5, 6])
  })

test('it waits for a replica that lags, and sync does not take purged rows from there for new ones', async t => {
  const { db, purge, ids, logger, cycle } = await purgeable(KEYLESS, {}, server.url)
  const standby = await server.standby()
  t.after(() => standby.close())
  const url = db.url.replace(new URL(server.url).host, new URL(standby.url).host)
  const replica = await connect(url)
  const isThere = async test => (await db.query(`SELECT FROM pg_stat_replication WHERE ${test}`)).length > 0
  await until(() => isThere('replay_lsn = sent_lsn'), 'the standby')
  await replica('SELECT pg_wal_replay_pause()')
  await purge({ before: '2024-01-02', maxLag: 0 })
  await assert.rejects(cycle('', { db: { url } }), /has not yet replayed the last purge/)
  await sleep(200)
  await db.query('CREATE TABLE other ()')
  await until(() => isThere(`replay_lag > '100 ms'`), 'a lag')
  const purging = purge({ maxLag: '100ms' })
  await until(() => logger.lines.some(line => line.startsWith('Waiting for a replica')), 'the wait')
  assert.deepEqual(await ids(), [2, 3, 4, 5, 6])
  await replica('SELECT pg_wal_replay_resume()')
  assert.equal((await purging).rows, 2)
})
