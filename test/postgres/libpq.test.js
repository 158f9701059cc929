import assert from 'node:assert/strict'
import { chmodSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { after, test } from 'node:test'

import { KEYWORDS } from '../../build/sources/postgres/conninfo.js'
import { fails, run, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { connect, database } from '../support/postgres.js'
import { rowsOf } from '../support/read.js'
import { startPostgres } from '../support/servers.js'

const PASSWORD = 'a+b #c;d:e'
const TLS = `CREATE FUNCTION tls() RETURNS text SECURITY DEFINER LANGUAGE sql AS 'SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()'`
const primary = await startPostgres({ tls: true })
const db = await database(
  `CREATE ROLE reader; CREATE ROLE ann LOGIN PASSWORD '${PASSWORD}' IN ROLE reader; CREATE TABLE t AS SELECT 1 AS id, now() AS created_at; ${TLS}`,
  primary.url,
)
await db.query('CREATE DATABASE ann')
for (const name of ['ann', 'postgres']) await (await connect(primary.url.replace(/postgres$/, name)))(TLS)
const standby = await primary.standby()
after(() => [standby, primary].forEach(server => server.close()))

const [port, standbyPort] = [primary, standby].map(({ url }) => new URL(url).port)
const LOGIN = 'postgres://postgres:hunter2secret'
const FACTS = `q=SELECT current_database() AS db, current_user AS role, pg_is_in_recovery() AS standby,
  current_setting('application_name') AS app, tls()`
const snapshot = (...words) => ['postgres', 'snapshot', ...words, '-o', tempFolder()]

/** What the server says of the connection that an export makes. */
async function facts(env, ...words) {
  const { files, stderr } = await succeeds(snapshot(...words, '--query', FACTS), { env })
  assert.equal(stderr, '')
  return (await rowsOf(files[0].path))[0]
}
const withQuery = query => ({ DATABASE_URL: `${db.url}?${query}` })

test('a service is honoured, below the URL and above the variables', async () => {
  const login = `host=127.0.0.1\nport=${port}\nuser=ann\npassword=${PASSWORD}`
  const text = `[other]\ndbname=postgres\n[prod.eu]\n# a comment\n${login}\ndbname=${db.name}\n\n[bare]\n${login}\n[odd]\nssl_mode=require`
  const PGSERVICEFILE = tempFile(text, 'pg_service.conf')
  const HOME = dirname(tempFile(text, '.pg_service.conf'))
  const dbOf = async env => (await facts(env)).db
  assert.equal(await dbOf({ PGSERVICE: 'prod.eu', PGSERVICEFILE, PGDATABASE: 'postgres' }), db.name)
  assert.equal(await dbOf({ DATABASE_URL: 'postgres://?service=prod.eu', HOME }), db.name)
  assert.equal(await dbOf({ DATABASE_URL: 'postgres:///postgres', PGSERVICE: 'prod.eu', HOME }), 'postgres')
  assert.equal(await dbOf({ PGSERVICE: 'bare', PGSYSCONFDIR: dirname(PGSERVICEFILE) }), 'ann')
  await fails(snapshot(), /no service "prod"/, { env: { ...db.env, PGSERVICE: 'prod', HOME }, code: 2 })
  await fails(snapshot(), /"ssl_mode" in .*pg_service.conf/, { env: { ...db.env, PGSERVICE: 'odd', HOME }, code: 2 })
})

test('a password file is honoured, if only its owner can read it', async () => {
  const HOME = tempFolder()
  const file = join(HOME, '.pgpass')
  writeFileSync(file, `*:*:*:bob:x\n127.0.0.1:${port}:*:ann:${PASSWORD.replace(':', '\\:')}\n*:*:*:*:wrong\n`)
  chmodSync(file, 0o644)
  const DATABASE_URL = `postgres://ann@127.0.0.1:${port}/postgres`
  await fails(snapshot(), /chmod 600/, { env: { DATABASE_URL, HOME } })
  chmodSync(file, 0o600)
  for (const env of [
    { HOME, PGPASSWORD: '' },
    { PGPASSFILE: file },
    { DATABASE_URL: `${DATABASE_URL}?passfile=${file}` },
  ])
    assert.equal((await facts({ DATABASE_URL, ...env })).role, 'ann')
})

test('options, names and TLS versions reach the server, and + in a password is itself', async () => {
  const query = `user=ann&password=${PASSWORD.replace(' #', '%20%23')}&options=-c%20role=reader&application_name=nightly&ssl_max_protocol_version=TLSv1.2`
  assert.deepEqual(await facts(withQuery(query)), {
    db: db.name,
    role: 'reader',
    standby: false,
    app: 'nightly',
    tls: 'TLSv1.2',
  })
  const named = `host=localhost&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=${primary.certificate}`
  assert.equal((await facts(withQuery(named))).tls, 'TLSv1.3')
  await fails(snapshot(), /"nonsense".*Check the setting options/, { env: withQuery('options=-c nonsense=1') })
})

test('of several hosts, the first that is up and of the wanted kind is read', async () => {
  const env = (target, ...ports) => ({
    DATABASE_URL: `${LOGIN}@${ports.map(each => `127.0.0.1:${each}`)}/${db.name}?target_session_attrs=${target}`,
  })
  for (const [target, ports, expected] of [
    ['any', [9, standbyPort, port], true],
    ['read-write', [standbyPort, port], false],
    ['primary', [standbyPort, port], false],
    ['read-only', [port, standbyPort], true],
    ['prefer-standby', [port, standbyPort], true],
    ['prefer-standby', [9, port], false],
  ])
    assert.equal((await facts(env(target, ...ports))).standby, expected, target)
  await fails(snapshot(), /ECONNREFUSED.*does not meet target_session_attrs=standby/, { env: env('standby', 9, port) })
})

test('channel_binding and require_auth hold', async () => {
  assert.equal((await facts(withQuery('channel_binding=require&require_auth=scram-sha-256'))).tls, 'TLSv1.3')
  await fails(snapshot(), /channel_binding=require needs TLS/, {
    env: withQuery('channel_binding=require&sslmode=disable'),
  })
  await fails(snapshot(), /scram-sha-256, which require_auth rules out/, {
    env: withQuery('require_auth=!scram-sha-256'),
  })
  await db.query(
    `COPY (VALUES ('host postgres ann all trust'), ('host all all all scram-sha-256')) TO '${dirname(primary.certificate)}/pg_hba.conf'; SELECT pg_reload_conf()`,
  )
  const trusted = query => ({ env: { DATABASE_URL: `postgres://ann@127.0.0.1:${port}/postgres?${query}` } })
  await fails(snapshot(), /channel_binding=require needs/, trusted('channel_binding=require'))
  await fails(snapshot(), /none, which require_auth rules out/, trusted('require_auth=md5,scram-sha-256'))
})

test('a setting that would not be honoured is refused by name', async () => {
  for (const [env, message] of [
    [withQuery('ssl_mode=verify-full'), /"ssl_mode" in DATABASE_URL is unknown/],
    [withQuery('gssencmode=require'), /gssencmode is one of disable, prefer, not "require"/],
    [{ ...db.env, PGREQUIREPEER: 'postgres' }, /"requirepeer" in PGREQUIREPEER/],
    [{ ...db.env, PGTARGETSESSIONATTRS: 'replica' }, /target_session_attrs is one of/],
  ])
    await fails(snapshot(), message, { env, code: 2 })
})

test('an empty variable counts as unset', async () => {
  const names = [
    ...[...KEYWORDS.values()].flatMap(({ variable }) => variable ?? []),
    ...['HOST', 'PORT', 'DATABASE', 'USERNAME', 'PASSWORD'].map(name => `POSTGRES_${name}`),
    ...['DATABASE_URL', 'PG2P_DB_USER', 'PG2P_DB_PASSWORD', 'PGSYSCONFDIR'],
    ...['TABLE', 'COLUMNS', 'EXCLUDE', 'DB_PORT', 'DB_NAME', 'DB_TIMEOUT'].map(name => `EXPORT_${name}`),
  ]
  const given = { PGHOST: '127.0.0.1', PGPORT: port, PGPASSWORD: 'hunter2secret', PGDATABASE: db.name }
  const env = { ...Object.fromEntries(names.map(name => [name, ''])), ...given }
  assert.equal((await succeeds(['postgres', 'sync', '--once', '-o', tempFolder()], { env })).rows, 1)
})

test('a connection string is taken as the argument and in --db-name, in place of DATABASE_URL', async () => {
  const env = { DATABASE_URL: 'postgres://127.0.0.1:9/none' }
  const keywords = `host=127.0.0.1 port = ${port} user=ann password='${PASSWORD}' dbname=${db.name}`
  for (const words of [[db.url], ['default', db.url], ['--db-name', db.url], [keywords]])
    assert.equal((await facts(env, ...words)).db, db.name)
  assert.equal((await succeeds(['postgres', 'sync', db.url, '--once', '-o', tempFolder()], { env })).rows, 1)
})

test('no secret of the command line is repeated', async () => {
  const url = `postgres://ann:Hush9@127.0.0.1:${port}/${db.name}`
  const lines = [
    ['snapshot', url],
    ['sync', '--once', '--db-name', url],
    ['sync', url, url],
    ['snapshot', 'default', url, `host=x password='Hush9 "Hush9'`],
    ['snapshot', url.replace('Hush9', 'Hush9/Hush9')],
    ['snapshot', '--db-name', `jdbc:${url}`],
    ['snapshot', '--db-name', 'ann:Hush9@127.0.0.1/shop'],
    ['snapshot', url.replace('Hush9', 'x@127.0.0.1/Hush9')],
    ['snapshot', '--db-host', url],
    ['snapshot', '--db-port', url],
    ['snapshot', '--table', url],
    ['snapshot', `--url=${url}`],
    ['snapshot', '--db-password', 'Hush9'],
    ['snapshot', '--db-password', '-Hush9'],
    ['sync', '--db-password=Hush9'],
    ['sync', '-pHush9'],
    ['snapshot', 'Hush9'],
  ]
  for (const words of lines) {
    const { code, stdout, stderr } = await run(['postgres', ...words, '--json', '--log-level', 'debug'], db)
    assert.ok(code > 0 && /"error"/.test(stdout), stderr)
    assert.doesNotMatch(stdout + stderr, /Hush9/)
  }
  for (const words of [
    ['help', url],
    ['postgres', '--help', url],
    ['postgres', url],
  ]) {
    const { stdout, stderr } = await run(words)
    assert.doesNotMatch(stdout + stderr, /Hush9/)
  }
})
