// Purge and restore, beside the plain way and a verify of the same rows.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'

import { BIN, MEASURED_NODE, peakMb, start, succeeds, tempFolder } from '../test/support/cli.js'
import { postgresProgram } from '../test/support/servers.js'
import { wanted } from './measure.js'
import { SHAPES, table, using } from './postgres.js'

const ROWS = 3e6
const BATCH_ROWS = 50_000
const MONTHS = Array.from({ length: 35 }, (_, n) => n)
const monthsAgo = n => `date_trunc('month', now()) - interval '${n} months'`
const LAYOUTS = {
  rows: 'CREATE TABLE t (LIKE source, PRIMARY KEY (id))',
  partitions: `CREATE TABLE t (LIKE source, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
    ${MONTHS.map(n => `CREATE TABLE t${n} PARTITION OF t FOR VALUES FROM (${monthsAgo(n)}) TO (${monthsAgo(n - 1)});`).join('')}`,
}
const PLAIN_PURGE = {
  rows: Array.from(
    { length: ROWS / BATCH_ROWS },
    (_, n) => `DELETE FROM t WHERE id > ${n * BATCH_ROWS} AND id <= ${(n + 1) * BATCH_ROWS}`,
  ),
  partitions: MONTHS.map(n => `DROP TABLE IF EXISTS t${n}`),
}

/** Runs a program on a database that has nothing left to write. */
async function timed(db, args, program = [...MEASURED_NODE, BIN]) {
  await db.query('VACUUM (FREEZE, ANALYZE)')
  await db.query('CHECKPOINT')
  const started = performance.now()
  const { code, stderr } = await start(args, { ...db, program }).ended
  if (code !== 0) throw new Error(stderr)
  return { seconds: (performance.now() - started) / 1000, peak: peakMb(stderr) }
}

function report(title, own, plain, verify) {
  const [ratio, time] = [own.seconds / (plain.seconds + verify.seconds), ({ seconds }) => `${seconds.toFixed(2)} s`]
  console.log(
    `${title}: ${time(own)}, peak ${own.peak.toFixed(0)} MB | the plain way ${time(plain)} | verify ${time(verify)} | ${ratio.toFixed(2)} times as long as both`,
  )
}

async function roundTrip(db, layout) {
  const [out, dump] = [tempFolder(), join(tempFolder(), 't.copy')]
  const psql = statements => timed(db, [db.url, ...statements.flatMap(each => ['-c', each])], [postgresProgram('psql')])
  const [ours, proof] = [
    ['--from', out, '--table', 't'],
    ['verify', out, '--source', 'postgres'],
  ]
  await db.query(`${LAYOUTS[layout]}; INSERT INTO t TABLE source; CREATE TABLE blank (LIKE source); DROP TABLE source`)
  await succeeds(['postgres', 'sync', '--once', '--table', 't', '-o', out], db)
  await psql([`\\copy (TABLE t) TO '${dump}'`])
  const verify = await timed(db, [...proof, '--table', 't'])
  const purge = await timed(db, ['postgres', 'purge', ...ours, '--before', '2100-01-01', '--yes'])
  const restore = await timed(db, ['postgres', 'restore', ...ours])
  await succeeds([...proof, '--table', 't'], db)
  report(
    `purge: ${ROWS / 1e6}M ${layout === 'rows' ? 'rows' : 'rows in partitions'}`,
    purge,
    await psql(PLAIN_PURGE[layout]),
    verify,
  )
  await db.query(`DROP TABLE t; ALTER TABLE blank RENAME TO source; ${LAYOUTS[layout]}`)
  report(`restore: the same`, restore, await psql([`\\copy t FROM '${dump}'`]), verify)
}

/** pgbench updates the very rows that are purged. */
async function underLoad(db) {
  const out = tempFolder()
  execFileSync(postgresProgram('pgbench'), ['-iq', '-s10', db.url], { stdio: 'ignore' })
  await succeeds(['postgres', 'sync', '--once', '--table', 'pgbench_accounts', '-o', out], db)
  const load = spawn(postgresProgram('pgbench'), ['-n', '-c4', '-R500', '-T30', '-L1000', db.url])
  const args = ['postgres', 'purge', '--from', out, '--table', 'pgbench_accounts', '--where', 'true', '--yes', '--json']
  const [{ stdout }, printed, [code]] = await Promise.all([
    start(args, db).ended,
    text(load.stdout),
    once(load, 'close'),
  ])
  const { rows, stayed } = JSON.parse(stdout)
  const lines = printed.split('\n').filter(line => /failed|actually processed|latency limit/.test(line))
  console.log(
    `purge: beside pgbench: ${rows} rows, stayed ${JSON.stringify(stayed)} | exit code ${code} | ${lines.join(' | ')}`,
  )
}

export async function postgresPurge() {
  for (const layout of Object.keys(LAYOUTS))
    if (wanted(`purge: ${layout}`)) await using(table(SHAPES.mixed, ROWS, 'source'), db => roundTrip(db, layout))
  if (wanted('purge: beside pgbench')) await using('', underLoad)
}
