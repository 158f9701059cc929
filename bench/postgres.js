import { execFileSync } from 'node:child_process'
import { join } from 'node:path'

import { sleep, start, succeeds, tempFolder } from '../test/support/cli.js'
import { connect, database } from '../test/support/postgres.js'
import { postgresProgram } from '../test/support/servers.js'
import { asPeer, measure, ours, python, report, residentMb, script, wanted } from './measure.js'
import { reportShape } from './shapes.js'
import { reportVerify } from './stored.js'

const words = count =>
  `(SELECT string_agg((ARRAY['cod','salmon','harbour','invoice','frozen','north'])[1 + (random() * 5)::int], ' ') FROM generate_series(1, ${count} + i * 0))`
const mixed =
  time => `i::int8 AS id, (random() * 1e6)::int AS customer, (ARRAY['new','paid','sent','done'])[1 + i % 4] AS status, (random() * 1e4)::numeric(12,2) AS total,
  random() AS score, i % 3 = 0 AS paid, ${time} AS created_at, date '2023-01-01' + i % 1000 AS due, gen_random_uuid() AS reference, CASE WHEN i % 10 > 0 THEN md5(i::text) END AS note`
export const SHAPES = {
  mixed: mixed(`date_trunc('second', now()) - interval '1000 days' + i * interval '28.7 s'`),
  narrow: 'i AS id, (random() * 1e6)::int AS value',
  'text and jsonb': `i AS id, ${words(25)} AS body, md5(i::text) AS title, jsonb_build_object('n', i, 'tags', ARRAY[md5(i::text), 'a'], 'user', jsonb_build_object('name', ${words(3)})) AS doc`,
  'numeric and array': `i AS id, (random() * 1e6)::numeric(12,2) AS a, (random() * 1e9)::numeric(18,6) AS b, (random() * 1e12)::numeric(30,10) AS c,
    round((random() * 1e4)::numeric, 2) AS bare, ARRAY[i, i + 1, (random() * 1e6)::int, 7] AS ints, ARRAY[random(), random(), random()] AS floats, ARRAY['a', md5(i::text)] AS texts`,
}

/** Runs a task on a database made by some SQL, and drops it. */
export async function using(setup, task) {
  const db = await database(setup)
  await db.query('VACUUM (FREEZE, ANALYZE)')
  await db.query('CHECKPOINT')
  const result = await task(db)
  await db.query.close()
  await (
    await connect(process.env.TEST_POSTGRES_URL)
  )(`DROP DATABASE ${db.name} WITH (FORCE)`)
  return result
}

export const table = (list, rows, name = 't') =>
  `CREATE UNLOGGED TABLE ${name} AS SELECT ${list} FROM generate_series(1, ${rows}) i;`
const indexed = (list, rows) =>
  `${table(list, rows)} ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (created_at)`
const snapshot = (db, ...flags) => ours(['postgres', 'snapshot', ...flags], db)
export const psql = (db, ...tables) => [postgresProgram('psql'), db.url, ...tables]
const bareCopy = db =>
  asPeer(() =>
    start(['-c', 'COPY t TO STDOUT (FORMAT binary)', '-o', '/dev/null', db.url], {
      program: [postgresProgram('psql')],
    }),
  )

export async function postgresSnapshot() {
  for (const [shape, list] of Object.entries(SHAPES)) {
    const title = `snapshot: 3M rows, ${shape}`
    if (!wanted(title)) continue
    await using(table(list, 3e6), async db => {
      const csv = python && script('from_psql.py', psql(db, 't'))
      report(
        title,
        await measure({ ours: snapshot(db), 'psql CSV into pyarrow': csv, 'bare binary COPY': bareCopy(db) }),
      )
    })
  }
  for (const rows of [3e6, 3e7].filter(count => wanted(`verify: ${count / 1e6}M rows`)))
    await using(`${table(SHAPES.mixed, rows)} ALTER TABLE t ADD PRIMARY KEY (id)`, db =>
      reportVerify(`verify: ${rows / 1e6}M rows`, ['postgres', 'snapshot'], 'postgres', db),
    )
  for (const format of ['delta', 'iceberg'].filter(each => wanted(`${each}: 3M rows`)))
    await using(table(SHAPES.mixed, 3e6), async db =>
      report(
        `${format}: 3M rows`,
        await measure({
          ours: snapshot(db, '--format', format),
          plain: snapshot(db),
          'plain with --portable': snapshot(db, '--portable'),
        }),
      ),
    )
  if (wanted('iceberg: 3M rows of text'))
    await using(table(SHAPES['text and jsonb'], 3e6), async db =>
      report(
        'iceberg: 3M rows of text',
        await measure({ ours: snapshot(db, '--format', 'iceberg'), plain: snapshot(db) }),
      ),
    )
  if (wanted('snapshot: 1 MB rows')) {
    const body = `(SELECT string_agg(md5(k::text), '') FROM generate_series(1, 32768) k)`
    await using(table(`i AS id, i || ${body} AS body`, 1000), async db =>
      report('snapshot: 1 MB rows, 1,000 of them', await measure({ ours: snapshot(db) }, 1)),
    )
  }
  if (wanted('snapshot: 200 small tables')) {
    await using(Array.from({ length: 200 }, (_, index) => table(SHAPES.mixed, 100, `t${index}`)).join(''), async db =>
      report(
        'snapshot: 200 small tables',
        await measure({
          ours: snapshot(db),
          'one of them': Object.assign(snapshot(db, '--table', 't0'), {
            prove: out => succeeds(['verify', out, '--source', 'postgres', '--table', 't0'], db),
          }),
        }),
      ),
    )
  }
}

/** The median time of ordinary cycles that each find 1,000 new rows, and the memory after each. */
async function cycles(db, count) {
  const running = ours(['postgres', 'sync', '--interval', '50ms', '--http-port', 0], db)(tempFolder())
  const times = () => [...running.stderr.matchAll(/1,000 new rows in (\d+) ms/g)].map(([, ms]) => Number(ms))
  const memory = []
  while (!/Checked/.test(running.stderr)) await sleep(100)
  for (let cycle = 0; cycle < count; cycle++) {
    await db.query(
      `INSERT INTO t SELECT ${mixed('now()')} FROM generate_series(${-1000 * cycle - 1000}, ${-1000 * cycle - 1}) i`,
    )
    while (times().length <= cycle) await sleep(10)
    memory.push(residentMb(running.child.pid))
    // keeps the rows within the lookback from growing
    await db.query('DELETE FROM t WHERE id < 0')
  }
  await running.stop()
  return { ms: times().sort((a, b) => a - b)[count >> 1], memory }
}

export async function postgresSync() {
  const firstRun = db => ({ ours: ours(['postgres', 'sync', '--once'], db), snapshot: snapshot(db) })
  const spans = {
    '1,000 days': SHAPES.mixed,
    '30 days': mixed(`now() - interval '30 days' + i * interval '0.86 s'`),
    '1,000 days, shuffled': mixed(`now() - random() * interval '1000 days'`),
  }
  for (const [span, list] of Object.entries(spans)) {
    const title = `sync: first run, 3M rows over ${span}`
    if (wanted(title)) await using(indexed(list, 3e6), async db => report(title, await measure(firstRun(db))))
  }
  for (const millions of wanted('sync: cycles, and snapshot: 30M rows') ? [3, 30] : []) {
    await using(indexed(mixed(`now() - i * interval '28.7 s'`), millions * 1e6), async db => {
      if (millions === 30) report('snapshot: 30M rows', await measure({ ours: snapshot(db) }, 1))
      console.log(`sync: a cycle with 1,000 new rows, on ${millions}M rows: ${(await cycles(db, 21)).ms} ms`)
    })
  }
  if (wanted('sync: memory')) {
    const { memory } = await using(indexed(SHAPES.mixed, 1000), db => cycles(db, 1000))
    console.log(
      `sync: memory over 1,000 cycles, MB by quarter ${[0, 250, 500, 750].map(from => Math.max(...memory.slice(from, from + 250)).toFixed(0)).join(', ')}`,
    )
  }
}

/** A sync of an archive that an unmeasured one has written, after which some SQL has run. */
function syncAfter(db, change, flags = [], undo = '') {
  const sync = ours(['postgres', 'sync', '--once', ...flags], db)
  const prepared = launch =>
    launch &&
    Object.assign(out => launch(out), {
      async prepare(out) {
        await db.query(undo)
        await launch(out).ended
        await db.query(change)
      },
    })
  return Object.assign(prepared(sync), { baseline: prepared(sync.baseline), prove: sync.prove })
}

export async function postgresChanges() {
  const compare = (title, setup, contenders) =>
    wanted(title) && using(setup, async db => report(title, await measure(contenders(db))))
  const large = indexed(SHAPES.mixed, 3e6)
  const update = 'UPDATE t SET score = random() WHERE id = 2999000'
  const usual = ['--full-check', '1d']
  await compare('change: an idle cycle on 3M rows', large, db => ({ ours: syncAfter(db, '', usual) }))
  await compare('change: a full check of 3M unchanged rows', large, db => ({
    ours: syncAfter(db, ''),
    snapshot: snapshot(db),
  }))
  await compare('change: one updated row of 3M', large, db => ({
    ours: syncAfter(db, update, [...usual, '--lookback', '5d']),
    idle: syncAfter(db, '', [...usual, '--lookback', '5d']),
  }))
  await compare(
    'change: one updated row of 3M without a time',
    `${large}; ALTER TABLE t DROP created_at, DROP due`,
    db => ({
      ours: Object.assign(syncAfter(db, update, ['--all-tables']), { baseline: undefined }),
      idle: syncAfter(db, '', ['--all-tables']),
      snapshot: snapshot(db),
    }),
  )
  const wide = Array.from(
    { length: 998 },
    (_, n) => `${['i * 7', 'random()', 'left(md5(i::text), 4)', 'i % 2 = 0'][n % 4]} AS c${n}`,
  )
  await compare(
    'change: a first run on 1,000 columns by 10,000 rows over 100 days',
    indexed(`i AS id, now() - i * interval '864 s' AS created_at, ${wide}`, 1e4),
    db => ({ ours: ours(['postgres', 'sync', '--once'], db), snapshot: snapshot(db) }),
  )
  const widen =
    'ALTER TABLE t ALTER customer TYPE bigint; UPDATE t SET customer = 1e10, created_at = now() WHERE id = 1'
  const narrow = 'UPDATE t SET customer = 1 WHERE id = 1; ALTER TABLE t ALTER customer TYPE int'
  await compare(
    'change: widening a column over 3,650 files',
    indexed(mixed(`now() - i * interval '864 s'`), 365_000),
    db => ({ ours: syncAfter(db, widen, [], narrow), 'a fresh export': ours(['postgres', 'sync', '--once'], db) }),
  )
}

export async function postgresShapes() {
  if (!python) return
  const job = (db, ...tables) => ({
    call: 'snapshotPostgres',
    peer: ['from_psql.py', ...psql(db, ...tables)],
    env: db.env,
  })
  const shape = (title, setup) =>
    reportShape(`table shape: ${title}`, (share, time) => using(setup(share), db => time(job(db, 't'))))
  await shape('10 mixed columns, 3M rows', share => table(SHAPES.mixed, 3e6 * share))
  await reportShape('table shape: sync of 3M rows over 1,000 days', (share, time) =>
    using(indexed(SHAPES.mixed, 3e6 * share), db =>
      time({ call: 'syncPostgres', options: { once: true }, peer: ['by_day.py', ...psql(db)], env: db.env }),
    ),
  )
  await shape(
    '1,000 partitions, 2M rows',
    share => `${table(SHAPES.mixed, 0, 'shape')} CREATE TABLE t (LIKE shape) PARTITION BY RANGE (id); DROP TABLE shape;
    ${Array.from({ length: 1000 * share }, (_, index) => `CREATE UNLOGGED TABLE t${index} PARTITION OF t FOR VALUES FROM (${index * 2000 + 1}) TO (${index * 2000 + 2001});`).join('')}
    INSERT INTO t SELECT ${SHAPES.mixed} FROM generate_series(1, ${2e6 * share}) i`,
  )
  await shape('uuid and array columns, 2M rows', share =>
    table(
      `gen_random_uuid() AS a, gen_random_uuid() AS b, ARRAY[gen_random_uuid(), gen_random_uuid()] AS refs, ARRAY[[i, 1], [2, 3]] AS grid`,
      2e6 * share,
    ),
  )
  // Pagila is not part of the project; PAGILA names a folder with its two files
  if (!process.env.PAGILA || !wanted('table shape: Pagila')) return
  const db = await database()
  for (const file of ['pagila-schema.sql', 'pagila-data.sql'])
    execFileSync(postgresProgram('psql'), ['-q', '-f', join(process.env.PAGILA, file), db.url])
  const tables = await db.query.column(
    `SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition`,
  )
  await reportShape('table shape: Pagila', (_, time) => time(job(db, ...tables)), [1])
}
