import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { connect as dial, createServer } from 'node:net'

import pg from 'pg'

const open = new Set()

/** Closes the connections that tests have left open, since a server takes only so many. */
export const closeConnections = () => Promise.all([...open].map(query => query.close()))

const asText = { getTypeParser: () => value => value }

/** A connection whose values all come as PostgreSQL prints them. It does not keep the process alive while idle. */
export async function connect(url) {
  const client = new pg.Client({ connectionString: url, types: asText })
  client.on('error', () => {})
  await client.connect()
  client.unref()
  const query = async (text, values) => {
    client.ref()
    const result = await client.query(text, values).finally(() => client.unref())
    return [result].flat().at(-1).rows
  }
  open.add(query)
  return Object.assign(query, {
    column: async text => (await query(text)).map(row => Object.values(row)[0]),
    close() {
      open.delete(query)
      client.ref()
      return client.end()
    },
  })
}

/** The major version of the server that the tests run against. */
export async function serverVersion() {
  const query = await connect(process.env.TEST_POSTGRES_URL)
  const [version] = await query.column('SHOW server_version_num')
  await query.close()
  return Math.floor(version / 10_000)
}

/** SQL after which new connections to a database find these functions of `public` before the built-in ones. */
export const shadowing = functions => `${functions};
  DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()); END $$`

/** SQL for a function that raises an error, as hosted servers have in place of some built-in ones. */
export const refusing = (signature, type, message) =>
  `CREATE FUNCTION ${signature} RETURNS ${type} LANGUAGE plpgsql AS $f$ BEGIN RAISE '${message.replaceAll("'", "''")}'; END $f$`

/**
 * A relay that passes on the first bytes of a COPY and then falls silent, for as many as `stalls` says. With `isTotal`
 * it then answers no new connection either.
 */
export async function stallingRelay(target) {
  const url = new URL(target)
  const { hostname, port } = url
  const self = { stalls: 0, isTotal: false, hasStalled: false }
  const server = createServer(client => {
    client.unref().on('error', () => {})
    if (self.isTotal && self.hasStalled) return
    const upstream = dial(port, hostname)
      .unref()
      .on('error', () => {})
    let isCopying = false
    client.on('close', () => upstream.destroy()).pipe(upstream)
    client.on('data', chunk => (isCopying = chunk.includes('COPY (')))
    upstream.on('data', chunk => {
      if (!isCopying || self.stalls === 0) return client.write(chunk)
      self.stalls--
      self.hasStalled = true
      upstream.pause()
      client.write(chunk.subarray(0, 100))
    })
  })
    .listen(0, '127.0.0.1')
    .unref()
  await once(server, 'listening')
  url.port = server.address().port
  url.search = 'sslmode=disable'
  return Object.assign(self, { env: { DATABASE_URL: url.href } })
}

/** A new database, set up by some SQL. `encoding` is the one that it stores text in. */
export async function database(setup = '', serverUrl = process.env.TEST_POSTGRES_URL, encoding = undefined) {
  const name = `test_${randomUUID().replaceAll('-', '')}`
  const admin = await connect(serverUrl)
  await admin(
    `CREATE DATABASE ${name} ${encoding ? `TEMPLATE template0 ENCODING '${encoding}' LC_COLLATE 'C' LC_CTYPE 'C'` : ''}`,
  )
  await admin.close()
  const url = new URL(serverUrl)
  url.pathname = name
  const query = await connect(url.href)
  await query(setup)
  return {
    name,
    url: url.href,
    env: { DATABASE_URL: url.href },
    query,
    /** Makes a role, runs SQL in which `$role` stands for it, and returns the environment that logs in as it. */
    async role(grants) {
      const role = new URL(url)
      role.username = `role_${randomUUID().slice(0, 8)}`
      await query(
        `CREATE ROLE ${role.username} LOGIN PASSWORD '${url.password}'; ${grants.replaceAll('$role', role.username)}`,
      )
      return { DATABASE_URL: role.href }
    },
  }
}
