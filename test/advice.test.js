// Provokes the errors whose advice names a flag or a command, follows that advice, and checks the result.
// Those of roles and of PostgreSQL's values are in postgres/advice.test.js.
import assert from 'node:assert/strict'
import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'

import { Catalog } from './support/catalog.js'
import { run, tempFolder } from './support/cli.js'
import { Flowcore } from './support/flowcore.js'
import { s3 } from './support/places.js'
import { connect, database } from './support/postgres.js'
import { HASH_ENV } from './support/redaction.js'
import { freePort } from './support/servers.js'

const FILES = {
  'a.json': '{"id":1,"t":"2025-06-01T12:00:00Z","type":"x","v":1,"email":"a@x"}',
  'b.json': '{"id":2,"t":"2025-06-02T12:00:00Z","type":"x","v":"text","email":"b@x","email_kind":"work"}',
  'again.json': '{"id":1,"t":"2025-06-01T12:00:00Z","type":"x","v":2,"email":"a@x"}',
  'document.json': '{"id":9,"items":[{"id":1}],"numbers":[1]}',
  'dots.json': '{"id":1,"a":{"b":1},"a.b":2}',
  'mixed.json': '{"id":1}\n{\n  "id": 2\n}\n',
  'logs/a.json': '{"id":1}',
  'logs/.hidden': '{"id":2}',
  'logs/b.xz': Buffer.from('fd377a585a000004', 'hex'),
  'latin.json': Buffer.from('{"v":"é"}', 'latin1'),
}
const DATASET = '--resume --id-field id'
const TABLE = `CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz, v text);
  INSERT INTO t VALUES (1, '2024-01-01Z', 'a'), (2, '2024-01-02Z', 'b')`
const SYNC = 'postgres sync --once'
const MIRROR = 'postgres mirror --once'
const PURGE = 'postgres purge --from exports --table t --yes'
const RESTORE = 'postgres restore --from exports --table t'
const PURGED = [TABLE, SYNC, `${PURGE} --before 2025-01-01`]
const PROOF = 'verify exports --source postgres'
const PROVED = { equal: true }

const [catalog, flowcore, bucket, closedPort] = await Promise.all([Catalog.start(), Flowcore.start(), s3(), freePort()])
flowcore.type('f/e', { sensitiveDataEnabled: true })
flowcore.add('f/e', { n: 1 })
const STREAM = `"${flowcore.url()}"`
const CATALOG = `--catalog ${catalog.url} --warehouse lake`

const remove = path => own => rmSync(join(own.cwd, path), { recursive: true })

/**
 * A step is SQL, a function, a command that must succeed, or a command with the error or the result that it must give.
 * `...` stands for the last command that failed, and `$1` for the first group of its error's pattern.
 */
const ADVICE = {
  'a dataset of bare records names their fields': [
    ['a.json --resume', /name fields with --time-field, --id-field and --type-field/],
    ['... --id-field id --split', /--split needs a --type-field/],
    ['... --type-field type --partition-by day', /need a --time-field/],
    ['... --time-field t', { rows: 1 }],
  ],
  'a flag of datasets needs --resume': [
    ['a.json --id-field id --on-repeat last', /needs --resume/],
    ['... --resume', { rows: 1 }],
    ['b.json --id-field id --scan -o other', /needs --resume/],
    ['... --resume', { rows: 1 }],
  ],
  'a shard needs --run-id or --split': [
    ['a.json --shard 0/1', /needs --run-id .* or --split/],
    ['... --run-id one', { rows: 1 }],
    ['... --split --type-field type -o other', { rows: 1 }],
  ],
  'a folder goes in -o': [
    ['a.json -f out/a', /Give the folder with -o/],
    ['a.json -f a -o out', { rows: 1 }],
    ['a.json --shard 0/1 --run-id one -o out/b.parquet', /folder above it with -o, and its name with -f/],
    ['a.json --shard 0/1 --run-id one -o out -f b', { rows: 1 }],
  ],
  'a dataset goes on as it was started': [
    `a.json ${DATASET} --time-field t`,
    ['b.json --resume -p', /started without -p. Do the same/],
    ['b.json --resume --partition-by day', /started without --partition-by. Do the same/],
    ['b.json --resume --nested struct', /--nested json. Leave that option out/],
    ['b.json --resume --unix-timestamps off', /--unix-timestamps named. Leave that option out/],
    ['b.json --resume --dialect mongo', /without --dialect. Do the same/],
    ['b.json --resume --format delta', /--format parquet/],
    ['b.json --resume', { rows: 1 }],
  ],
  'a dataset is replaced by no run': [
    `a.json ${DATASET} --time-field t`,
    ['a.json --resume --overwrite', /write a whole new table with --run-id/],
    ['a.json --overwrite --run-id one --shard 0/1', /Choose another --filename/],
    ['... --filename whole', { rows: 1 }],
  ],
  'a second run needs --overwrite': [
    'a.json --shard 0/1 --run-id one',
    ['a.json b.json --shard 0/1 --run-id two', /pass --overwrite/],
    ['... --overwrite', { rows: 2 }],
  ],
  'a known id with other content needs --on-repeat': [
    `a.json ${DATASET}`,
    ['again.json --resume', /--on-repeat first or last/],
    ['... --on-repeat first', { rows: 0 }],
    '... --on-repeat last --scan',
    ['cat exports --where "v = 2"', { rows: 1 }],
  ],
  'a value of another type needs --on-conflict': [
    ...['widen', 'rescue'].flatMap(rule => [
      `a.json ${DATASET} --on-conflict fail -o ${rule}`,
      [`b.json --resume -o ${rule}`, /--on-conflict widen.*--on-conflict rescue/],
      [`... --on-conflict ${rule}`, { rows: 1 }],
      [`verify ${rule} --source a.json --source b.json`, PROVED],
    ]),
  ],
  'a chosen type that is too narrow gets the one to give': [
    ['b.json --column-type v=BIGINT', /--column-type, such as (\S+)\./],
    ['b.json --column-type v=$1', { rows: 1 }],
  ],
  'a key that looks like a ruled one needs a rule': ['hash', 'drop', 'keep'].flatMap(rule => [
    `a.json ${DATASET} --hash-column email -o ${rule}`,
    [`b.json --resume -o ${rule}`, new RegExp(`(--${rule}-column \\S+?)[ .]`)],
    ['... $1', { rows: 1 }],
  ]),
  'a carried field that a record has already takes another name': [
    ['document.json --carry id', /needs that option/],
    ['... --records items', /as in (\S+)\./],
    ['document.json --records items --carry $1', { rows: 1 }],
    ['document.json --records numbers --carry id', /Leave out --carry/],
    ['document.json --records numbers', { rows: 1 }],
  ],
  'a pretty-printed record among JSON Lines needs --records': [
    ['mixed.json', /Line 2 .* starts a pretty-printed record. For such records pass (--records \S+)/],
    ['... $1', { rows: 2 }],
    ['verify exports --source mixed.json', PROVED],
    [`mixed.json ${DATASET} --records . -o dataset`, { rows: 2 }],
  ],
  'text that is not UTF-8 needs --encoding': [
    ['latin.json', /--encoding, such as (\S+)/],
    '... --encoding $1',
    [`cat exports --where "v = 'é'"`, { rows: 1 }],
  ],
  'a name with a dot in Iceberg needs a column of JSON': [
    [`dots.json ${DATASET} --format iceberg --nested struct`, /Pass (--column-type \S+)\./],
    ['... $1', { rows: 1 }],
  ],
  'a catalog needs its flags': [
    [`a.json ${DATASET} --namespace flags`, /need --catalog/],
    [`a.json ${DATASET} ${CATALOG}`, /needs a --namespace/],
    ['... --namespace flags --format delta', /Leave out --format delta/],
    [`a.json ${DATASET} ${CATALOG} --namespace flags`, { rows: 1 }],
    [`a.json ${DATASET} ${CATALOG} --namespace flags -o other`, /Choose another --namespace/],
    [`a.json ${DATASET} ${CATALOG} --namespace second -o other`, { rows: 1 }],
  ],
  'a table keeps the format of its output': [
    TABLE,
    `${SYNC} --format delta`,
    'CREATE TABLE "a:b" AS SELECT now() AS created_at',
    [SYNC, /Pass (--format \w+), as for the others/],
    ['... $1', { rows: 1 }],
    `a.json ${DATASET} -o plain`,
    remove('plain/events/_export'),
    ['b.json --resume -o plain --format delta', /pass (--format parquet)/],
    ['b.json --resume -o plain $1', { rows: 1 }],
  ],
  'an erasure needs a condition, and --all for every row': [
    `a.json ${DATASET}`,
    ['erase exports', /where/],
    ['... --where "id > 0"', /Pass --all/],
    ['... --all', { rows: 1 }],
  ],
  'a proof takes the kind of source that its output has': [
    'a.json -f a',
    ['verify exports/a.parquet --source a.json --table t', /Leave them out/],
    ['verify exports/a.parquet --source postgres', /Give their stream URL or JSON as --source/],
    ['verify exports/a.parquet --source a.json', PROVED],
    TABLE,
    `${SYNC} -o archive`,
    ['verify archive --source a.json', /Pass (--source postgres)/],
    ['verify archive $1', PROVED],
  ],
  'a proof of a share takes the number of shards': [
    'a.json b.json --run-id one --shard 0/2',
    'a.json b.json --run-id one --shard 1/2',
    ['verify exports --source a.json --source b.json --shard 0/3', /had (\d) shards. Give --shard that number as N/],
    ['verify exports --source a.json --source b.json --shard 0/$1', PROVED],
    'compact exports',
    ['verify exports --source a.json --source b.json --shard 0/2', /Leave out --shard/],
    ['verify exports --source a.json --source b.json', PROVED],
  ],
  'a proof of a dataset whose old files expire takes -s': [
    `a.json b.json ${DATASET} --time-field t --partition-by day`,
    remove('exports/events/year=2025/month=06/day=01'),
    ['verify exports', /pass (-s \S+) or later/],
    ['... $1', PROVED],
  ],
  'a proof of a dataset whose missing file has been written again takes a new state': [
    `a.json b.json ${DATASET} --time-field t --partition-by day`,
    remove('exports/events/year=2025/month=06/day=01'),
    ['a.json b.json --resume --scan', { rows: 1 }],
    ['verify exports --source a.json --source b.json', /delete the numbered .json files in \S+ and export once more/],
    remove('exports/events/_export'),
    ['a.json b.json --resume', { rows: 0 }],
    ['...', PROVED],
  ],
  'a proof of masked events needs an export with -i': [
    `${STREAM} --once`,
    [`verify exports --source ${STREAM}`, /Export again with -i/],
    [`${STREAM} --once -i`, /without -i.* Do the same/],
    '... -o real',
    [`verify real --source ${STREAM}`, PROVED],
  ],
  'a file that is packed or passed over needs --exclude': [
    ['logs', /Unpack it, or pass --exclude/],
    ['... --exclude *.xz', { rows: 1 }],
    ['verify exports --source logs --exclude *.xz', /Name each such file as an input, or pass --exclude/],
    ['... --exclude .hidden', PROVED],
  ],
  'a port that is taken needs another': [
    [`${STREAM} -m 1 --http-port ${new URL(flowcore.origin).port}`, /Choose another --http-port/],
    [`${STREAM} -m 1 --http-port 0`, { rows: 1 }],
  ],
  'a server that is down is named by a flag': [
    [`a.json -o ${bucket.url} --s3-endpoint 127.0.0.1:${closedPort}`, /Check that the server is up, and --s3-endpoint/],
    [`a.json -o ${bucket.url} --s3-endpoint ${bucket.origin}`, { rows: 1 }],
    TABLE,
    [`postgres snapshot --db-port ${closedPort}`, /Check --db-host and --db-port/],
    [`postgres snapshot --db-port ${new URL(process.env.TEST_POSTGRES_URL).port}`, { rows: 2 }],
  ],

  'a table without a time needs --all-tables or --table': [
    'CREATE TABLE t AS SELECT 1 AS id',
    [SYNC, /Pass --all-tables, or name tables with --table/],
    ['... --all-tables', { rows: 1 }],
    ['... --table t -o other', { rows: 1 }],
  ],
  'an archive goes on as it was started': [
    TABLE,
    SYNC,
    [`${SYNC} --partition-by month`, /Leave that option out, or choose another output/],
    ['... -o other', { rows: 2 }],
    'ALTER TABLE t DROP created_at',
    [`${SYNC} --table t`, /another output with --all-tables/],
    ['... --all-tables -o third', { rows: 2 }],
    'ALTER TABLE t ADD at date',
    [`${SYNC} -o third --timestamp-column at`, /export the table to another output/],
    [`${SYNC} -o fourth --timestamp-column v`, /Name another with --timestamp-column/],
    [`${SYNC} -o fourth --timestamp-column at`, { rows: 2 }],
  ],
  'an archive needs its key among its columns': [
    TABLE,
    [`${SYNC} --columns v`, /Pass (--columns \S+)\./],
    [`${SYNC} $1`, { rows: 2 }],
    [`${SYNC} -o other --drop-column id`, /Use --hash-column in its place/],
    [`${SYNC} -o other --hash-column id`, { rows: 2 }],
  ],
  'a column that looks like a ruled one needs a rule': [
    TABLE,
    `ALTER TABLE t RENAME v TO email`,
    `${MIRROR} --hash-column email`,
    `ALTER TABLE t ADD email_kind text DEFAULT 'work'`,
    MIRROR,
    [PROOF, /--keep-column/],
    `${MIRROR} --keep-column email_kind`,
    [`cat exports --where "email_kind = 'work'"`, { rows: 2 }],
  ],
  'a late rule for an archive needs --rewrite-history': [
    TABLE,
    SYNC,
    'DELETE FROM t WHERE id = 1',
    [`${SYNC} --hash-column v`, /Pass --rewrite-history/],
    '... --rewrite-history',
    ['cat exports --where "length(v) = 64"', { rows: 2 }],
  ],
  'a second snapshot needs --overwrite': [
    TABLE,
    'postgres snapshot',
    ['postgres snapshot', /Pass --overwrite/],
    ['... --overwrite', { rows: 2 }],
  ],
  'a mirror keeps its deletion vectors': [
    TABLE,
    `${MIRROR} --deletion-vectors`,
    [`${MIRROR} --no-deletion-vectors`, /Leave out --no-deletion-vectors, or choose another output/],
    ['... -o other', { rows: 2 }],
    [MIRROR, { rows: 0 }],
  ],
  'a mirror does without a slot': [TABLE, [`${MIRROR} --slot lake`, /Leave out --slot/], [MIRROR, { rows: 2 }]],
  'a mirror whose log has lost a commit is run again': [
    TABLE,
    MIRROR,
    'DELETE FROM t WHERE id = 1',
    MIRROR,
    remove('exports/public.t/_delta_log/00000000000000000001.json'),
    ['cat exports', /Run the mirror again/],
    MIRROR,
    [PROOF, PROVED],
  ],
  'a proof of a database accounts for each table': [
    TABLE,
    MIRROR,
    'CREATE SCHEMA s; CREATE TABLE s."New one" AS TABLE t',
    [PROOF, /pass (--exclude .*)\./],
    ['... $1', PROVED],
    [PROOF, /as with (--table .*), or pass/],
    `${MIRROR} $1`,
    [PROOF, PROVED],
  ],
  'a proof of a database accounts for its large objects': [
    `${TABLE}; SELECT lo_from_bytea(0, 'x')`,
    'postgres snapshot',
    [PROOF, /Export them with (--table \S+),/],
    'postgres snapshot $1',
    [PROOF, PROVED],
  ],
  'a condition of a proof names its tables': [
    `${TABLE}; CREATE TABLE u AS SELECT 1 AS n`,
    'postgres snapshot',
    [`${PROOF} --where "id = 1"`, /name its tables with --table/],
    ['... --table t', PROVED],
  ],
  'a locked table needs a longer --db-timeout': [
    TABLE,
    async ({ db }) => {
      const other = await connect(db.url)
      await other('BEGIN; LOCK t')
      db.release = () => other('SELECT pg_sleep(1.5); COMMIT')
    },
    ['postgres snapshot --db-timeout 1s', /raise --db-timeout/],
    ({ db }) => void db.release(),
    ['postgres snapshot --db-timeout 1min', { rows: 2 }],
  ],

  'a purge is told which rows go': [
    TABLE,
    SYNC,
    [PURGE, /with --before or --where/],
    ['... --where "id = 1" --by created_at', /--by names the column for --before. Pass that too/],
    ['... --before 1y', { rows: 1 }],
    [`${PURGE} --before 1y --by v`, /Name another with --by/],
    [`${PURGE} --before 1y --by created_at`, { rows: 1 }],
  ],
  'a purge of a table without a time needs --where': [
    'CREATE TABLE t AS SELECT 1 AS id',
    `${SYNC} --all-tables`,
    [`${PURGE} --before 1y`, /Use --where/],
    [`${PURGE} --where "id = 1"`, { rows: 1 }],
  ],
  'a purge needs an archive of this database and these columns': [
    TABLE,
    MIRROR,
    [`${PURGE} --before 1y`, /Archive the table with postgres sync, and give that output as --from/],
    `${SYNC} -o archive`,
    async own => void (own.db = await database(TABLE)),
    ['postgres purge --from archive --table t --yes --before 1y', /run sync with --accept-new-source/],
    `${SYNC} -o archive --accept-new-source`,
    'ALTER TABLE t ADD n int DEFAULT 1',
    ['...', /Run sync, and purge again/],
    `${SYNC} -o archive`,
    ['...', { rows: 2 }],
  ],
  'a purge of what the archive lacks needs --allow-omissions': [
    TABLE,
    `${SYNC} --drop-column v`,
    [`${PURGE} --before 1y`, /Pass --allow-omissions to lose that for good/],
    ['... --allow-omissions', { rows: 2 }],
    [RESTORE, /Pass --allow-omissions to load the rest/],
    ['... --allow-omissions', { rows: 2 }],
  ],
  'a purge that reaches other tables needs --cascade': [
    `${TABLE}; CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)`,
    `${SYNC} --all-tables`,
    [`${PURGE} --before 1y`, /Pass --cascade/],
    ['... --cascade', { rows: 2 }],
    [`${RESTORE} --cascade --into copy`, /leave out --cascade, and restore each table in turn/],
    [`${RESTORE} --into copy`, { rows: 2 }],
    ['postgres restore --from exports --table child --into child_copy', { rows: 1 }],
  ],
  'a restore beside other values takes --where or --into': [
    ...PURGED,
    `INSERT INTO t VALUES (1, now(), 'other')`,
    [RESTORE, /Leave those out with --where, or load another table with --into/],
    ['... --into copy', { rows: 2 }],
    ['... --where "id <> 1"', { rows: 1 }],
  ],
  'a restore against a constraint takes --where or --into': [
    ...PURGED,
    'ALTER TABLE t ADD UNIQUE (v)',
    `INSERT INTO t VALUES (3, now(), 'a')`,
    [RESTORE, /with --where, or load a new table with --into/],
    ['... --where "id > 1"', { rows: 1 }],
    'DELETE FROM t; ALTER TABLE t ADD n int NOT NULL',
    [RESTORE, /Give that column a default, or load a new table with --into/],
    ['... --all-rows --into copy', { rows: 2 }],
  ],
  'a restore of a partition names its parent': [
    `CREATE TABLE t (id int, created_at timestamptz) PARTITION BY LIST (id); CREATE TABLE p PARTITION OF t DEFAULT;
      INSERT INTO t VALUES (1, '2024-01-01Z')`,
    ...PURGED.slice(1),
    ['postgres restore --from exports --table p', /Its rows are under (\S+)\. Name that, with --where/],
    ['postgres restore --from exports --table $1 --where "id = 1"', { rows: 1 }],
  ],
  'a restore of a table that is gone takes --into': [
    ...PURGED,
    'DROP TABLE t',
    [RESTORE, /have it made with --into NAME/],
    ['... --into t', { rows: 2 }],
  ],
  'a restore through a trigger needs --allow-triggers': [
    ...PURGED,
    `CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
      CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()`,
    [RESTORE, /Pass --allow-triggers/],
    ['... --allow-triggers', { rows: 2 }],
  ],
  'a restore that lacks a file needs --allow-omissions': [
    ...PURGED,
    remove('exports/table=t/year=2024/month=01/day=01'),
    [RESTORE, /pass --allow-omissions to load the rest/],
    ['... --allow-omissions', { rows: 1 }],
  ],
  'an archive that has lost its state is synced first': [
    TABLE,
    SYNC,
    remove('exports/table=t/_export'),
    ['cat exports/table=t --latest', /run sync first/],
    SYNC,
    ['...', { rows: 2 }],
  ],
}

const wordsOf = line =>
  line.match(/(?:"[^"]*"|'[^']*'|[^ "'])+/g).map(word => word.replace(/"([^"]*)"|'([^']*)'/g, '$1$2'))

for (const [what, steps] of Object.entries(ADVICE))
  test(what, async () => {
    const own = { cwd: tempFolder() }
    mkdirSync(join(own.cwd, 'logs'))
    for (const [name, content] of Object.entries(FILES)) writeFileSync(join(own.cwd, name), content)
    let [failed, found] = []
    for (const [step, expected = {}] of steps.map(each => [each].flat())) {
      if (typeof step === 'function') await step(own)
      else if (/^[A-Z]/.test(step)) await (own.db ??= await database()).query(step)
      else {
        const line = step.replace(/^\.\.\./, failed).replace('$1', found)
        const options = { cwd: own.cwd, env: { ...HASH_ENV, ...flowcore.env, ...bucket.env, ...own.db?.env } }
        const isError = expected instanceof RegExp
        const { code, stdout, stderr } = await run([...wordsOf(line), ...(isError ? [] : ['--json'])], options)
        assert.equal(code !== 0, isError, `${line}\n${stderr}${stdout}`)
        if (isError) {
          assert.match(stderr + stdout, expected)
          ;[failed, found] = [line, expected.exec(stderr + stdout)[1]]
        } else {
          const result = JSON.parse(line.startsWith('cat') ? stdout.trimEnd().split('\n').at(-1) : stdout)
          for (const [key, value] of Object.entries(expected)) assert.equal(result[key], value, `${line}\n${stdout}`)
        }
      }
    }
  })
