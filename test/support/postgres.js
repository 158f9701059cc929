import { randomUUID } from 'node:crypto'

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

/** A new database, set up by some SQL. */
export async function database(setup = '', serverUrl = process.env.TEST_POSTGRES_URL) {
  const name = `test_${randomUUID().replaceAll('-', '')}`
  const admin = await connect(serverUrl)
  await admin(`CREATE DATABASE ${name}`)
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
