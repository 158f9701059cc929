// What a purge refuses before it deletes a row.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { mirrorPostgres, snapshotPostgres } from '../../dist/index.js'
import { tempFolder } from '../support/cli.js'
import { database } from '../support/postgres.js'
import { KEYED, KEYLESS, PARTITIONED, purgeable } from '../support/purge.js'

const child = action =>
  `CREATE TABLE c (id int PRIMARY KEY, t_id int REFERENCES t ON DELETE ${action}); INSERT INTO c VALUES (1, 1);`
const trigger = table => `CREATE FUNCTION soft() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
  CREATE TRIGGER soft_delete AFTER DELETE ON ${table} FOR EACH ROW EXECUTE FUNCTION soft();`

for (const [name, setup, pattern, options] of [
  ['a cascading key', KEYED + child('CASCADE'), /ON DELETE CASCADE\. Pass --cascade/],
  ['a key with SET NULL', KEYED + child('SET NULL'), /SET NULL, which changes rows/, { cascade: true }],
  ['a key with SET DEFAULT', KEYED + child('SET DEFAULT'), /SET DEFAULT/, { cascade: true }],
  ['a DELETE trigger', KEYED + trigger('t'), /DELETE trigger "soft_delete"/],
  ['a trigger on one partition', PARTITIONED + trigger('p2'), /"public\.p2".*DELETE trigger/],
  ['a trigger on a child', KEYED + child('CASCADE') + trigger('c'), /"public\.c".*DELETE trigger/, { cascade: true }],
  ['a rule', `${KEYED} CREATE RULE swallow AS ON DELETE TO t DO INSTEAD NOTHING`, /DELETE rule "swallow"/],
  ['a published table without a key', `${KEYLESS} CREATE PUBLICATION feed FOR TABLE t`, /REPLICA IDENTITY/],
])
  test(`${name} is refused, whatever else is allowed`, async () => {
    const { refuses } = await purgeable(setup)
    await refuses(pattern, { allowOmissions: true, ...options })
    await refuses(pattern, { yes: false, ...options })
  })

for (const [name, setup, syncOptions, pattern] of [
  ['a dropped column', KEYED, { dropColumns: ['v'] }, /"v"|\.v"/],
  ['a hashed column', KEYED, { hashColumns: ['v'] }, /hash/],
  ['chosen columns', KEYED, { columns: ['id', 'created_at'] }, /--columns/],
  ['rounding', `${KEYED} ALTER TABLE t ADD n numeric DEFAULT 0.1`, { columnTypes: { n: 'DOUBLE' } }, /round/],
  ['large objects', `${KEYED} ALTER TABLE t ADD picture oid DEFAULT lo_create(0)`, {}, /large objects/],
  [
    'an inheriting table',
    `${KEYED} CREATE TABLE c (extra int) INHERITS (t); INSERT INTO c VALUES (9, '2024-01-01Z', 'v', 1)`,
    { tables: ['t'] },
    /own columns of "public\.c"/,
  ],
])
  test(`an archive with ${name} needs --allow-omissions`, async () => {
    const { refuses, purge, ids } = await purgeable(setup, syncOptions)
    await refuses(/cannot give back.*--allow-omissions/)
    assert.match((await purge({ allowOmissions: true })).omissions.join(), pattern)
    assert.deepEqual(await ids(), [4, 5, 6])
  })

test('a child that has its own archive is proved with its own columns', async () => {
  const { db, stays, ids } = await purgeable(
    `${KEYED} CREATE TABLE c (extra int) INHERITS (t); INSERT INTO c VALUES (8, '2024-01-01Z', 'v', 1), (9, '2024-01-01Z', 'v', 1)`,
  )
  await db.query('UPDATE c SET extra = 2 WHERE id = 9')
  assert.deepEqual([await stays(), await ids()], [{ unarchived: 1 }, [4, 5, 6, 9]])
})

test('a column that is held back always refuses', async () => {
  const { cycle, refuses } = await purgeable(KEYED, { dropColumns: ['v'] })
  await cycle('ALTER TABLE t ADD v_new text')
  await refuses(/"public\.t\.v_new" looks like "v"/, { allowOmissions: true })
})

test('row security and skipped foreign keys are refused', async () => {
  const { db, refuses, purge } = await purgeable(`${KEYED} ALTER TABLE t ENABLE ROW LEVEL SECURITY;
    CREATE POLICY one ON t FOR SELECT USING (id = 1); CREATE POLICY every ON t FOR DELETE USING (true)`)
  const as = async more => ({
    db: { url: (await db.role(`GRANT SELECT, DELETE ON t TO $role; ${more}`)).DATABASE_URL },
  })
  await refuses(/row security. Use a role with BYPASSRLS/, await as(''))
  assert.equal((await purge({ ...(await as('ALTER ROLE $role BYPASSRLS')), before: '2024-01-03' })).rows, 2)
  await db.query(`ALTER DATABASE ${db.name} SET session_replication_role = replica`)
  await refuses(/session_replication_role.* Set it to origin/)
  await db.query(`ALTER DATABASE ${db.name} SET session_replication_role = origin`)
  assert.equal((await purge()).rows, 1)
})

test('a DELETE trigger and a DELETE rule are disabled for a purge', async () => {
  const { db, refuses, purge } = await purgeable(
    `${KEYED} ${trigger('t')} CREATE RULE swallow AS ON DELETE TO t DO INSTEAD NOTHING`,
  )
  await refuses(/trigger "soft_delete". Disable that/)
  await db.query('ALTER TABLE t DISABLE TRIGGER soft_delete')
  await refuses(/rule "swallow". Disable that/)
  await db.query('ALTER TABLE t DISABLE RULE swallow')
  assert.equal((await purge()).rows, 3)
})

test('only an archive of that very table will do', async () => {
  const { db, refuses, logger } = await purgeable(KEYED)
  const [snapshot, mirror, other] = [tempFolder(), tempFolder(), await database(KEYED)]
  await snapshotPostgres({ db: { url: db.url }, outputDir: snapshot }, logger)
  await mirrorPostgres({ db: { url: db.url }, outputDir: mirror, once: true }, logger)
  await refuses(/is a snapshot, whose next run/, { from: snapshot })
  await refuses(/is a mirror, whose next run/, { from: mirror })
  await refuses(/is of another database/, { db: { url: other.url } })
  assert.equal((await other.query('SELECT FROM t')).length, 6)
  await db.query(`DROP TABLE t; ${KEYED}`)
  await refuses(/has no archive of it/)
})

test('it names the publications that see the deletes', async () => {
  const { purge } = await purgeable(
    `${KEYED} CREATE PUBLICATION feed FOR TABLE t; CREATE PUBLICATION inserts FOR TABLE t WITH (publish = 'insert')`,
  )
  assert.deepEqual((await purge()).publications, ['feed'])
})
