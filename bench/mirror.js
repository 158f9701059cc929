import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { rmSync } from 'node:fs'

import { endpointsOf, sleep, start, succeeds, tempFolder } from '../test/support/cli.js'
import { postgresProgram } from '../test/support/servers.js'
import { measure, ours, prepareOutput, report, residentMb, wanted } from './measure.js'
import { SHAPES, table, using } from './postgres.js'

const STEADY_SECONDS = 600
const keyed = rows => `${table(SHAPES.mixed, rows).replace('UNLOGGED', '')} ALTER TABLE t ADD PRIMARY KEY (id)`
const mirror = (out, ...flags) => ['postgres', 'mirror', '-o', out, ...flags]
const proved = (out, db) =>
  succeeds(['verify', out, '--source', 'postgres'], db).then(() => rmSync(out, { recursive: true }))
const dropSlots = db => db.query('SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots')

async function byComparison(db) {
  const out = tempFolder()
  await prepareOutput(mirror(out, '--once'), db)
  const [cycle, snapshot] = [() => ours(mirror(out, '--once'), db), ours(['postgres', 'snapshot'], db)]
  const prepare = () => db.query('UPDATE t SET score = random() WHERE id > 2999000')
  report(
    'mirror: the first copy of 3M rows',
    await measure({ ours: ours(['postgres', 'mirror', '--once'], db), snapshot }),
  )
  report('mirror: 3M unchanged rows', await measure({ ours: cycle(), snapshot }))
  report(
    'mirror: 1,000 recent rows of 3M changed',
    await measure({ ours: Object.assign(cycle(), { prepare }), snapshot }),
  )
  await proved(out, db)
}

/** Times a cycle over a backlog, beside `pg_recvlogical` on a slot of its own. */
async function backlog(title, setup, statements, flags = []) {
  await using(setup, async db => {
    const out = tempFolder()
    const args = mirror(out, '--once', '--slot', 'bench', ...flags)
    await prepareOutput(args, db)
    await db.query(`SELECT pg_create_logical_replication_slot('peer', 'pgoutput')`)
    let [round, end] = [0]
    const prepare = async () => {
      for (const statement of statements(round++)) await db.query(statement)
      ;[{ end }] = await db.query('SELECT pg_current_wal_lsn()::text AS end')
    }
    const options = ['proto_version=1', 'binary=true', 'publication_names=export_parquet_bench'].flatMap(each => [
      '-o',
      each,
    ])
    const peer = () =>
      start(['-d', db.url, '-S', 'peer', '--start', '-E', end, '-f', '/dev/null', '-F', 0, ...options], {
        program: [postgresProgram('pg_recvlogical')],
      })
    report(title, await measure({ ours: Object.assign(ours(args, db), { prepare }), pg_recvlogical: peer }))
    await proved(out, db)
    await dropSlots(db)
  })
}

async function steady(db) {
  const out = tempFolder()
  execFileSync(postgresProgram('pgbench'), ['-iq', '-s10', db.url], { stdio: 'ignore' })
  const running = start(mirror(out, '--slot', 'bench', '--interval', '5s', '--http-port', 0), db)
  const get = await endpointsOf(running)
  await running.logged(/Checked/)
  const load = spawn(postgresProgram('pgbench'), ['-n', '-Mprepared', '-c4', '-R1000', `-T${STEADY_SECONDS}`, db.url])
  const [ended, samples] = [once(load, 'close'), []]
  let printed = ''
  load.stdout.on('data', text => (printed += text))
  while (load.exitCode === null) {
    samples.push([(await get('/metrics')).json.lag_seconds, residentMb(running.child.pid)])
    await sleep(250)
  }
  await Promise.all([ended, running.stop()])
  const most = (some, index) => Math.max(...some.map(sample => sample[index]))
  const quarters = [0, 1, 2, 3].map(n =>
    most(samples.slice((n * samples.length) / 4, ((n + 1) * samples.length) / 4), 1).toFixed(0),
  )
  console.log(
    `mirror: steady at ${/tps = (\d+)/.exec(printed)[1]} a second | lag at most ${most(samples, 0).toFixed(1)} s | memory by quarter ${quarters.join(', ')} MB`,
  )
  await succeeds(mirror(out, '--once', '--slot', 'bench'), db)
  await proved(out, db)
  await dropSlots(db)
}

export async function postgresMirror() {
  if (wanted('mirror: by comparison')) await using(keyed(3e6), byComparison)
  const thousand = make => Array.from({ length: 1000 }, (_, n) => make(n))
  const insert = from => `INSERT INTO t SELECT ${SHAPES.mixed} FROM generate_series(${from + 1}, ${from + 1000}) i`
  if (wanted('mirror: a backlog of 1M inserts'))
    await backlog('mirror: a backlog of 1M inserts', keyed(0), round => thousand(n => insert(round * 1e6 + n * 1000)))
  for (const [key, idOf] of Object.entries({
    integer: n => `(${n})::int8`,
    uuid: n => `md5((${n})::int8::text)::uuid`,
  }))
    for (const rows of [6e5, 6e6]) {
      const title = `mirror: 100,000 scattered updates in ${rows} rows, ${key} keys`
      const setup = keyed(rows).replace('i::int8 AS id', `${idOf('i')} AS id`)
      const update = `UPDATE t SET score = random() WHERE id = ANY (ARRAY(SELECT ${idOf(`random() * ${rows}`)} FROM generate_series(1, 100)))`
      if (wanted(title)) await backlog(title, setup, () => thousand(() => update), ['--deletion-vectors'])
    }
  if (wanted('mirror: steady')) await using('', steady)
}
