import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { afterEach } from 'node:test'

import { syncPostgres } from '../../dist/index.js'
import { cleanEnv, filesIn, memoryLogger, tempFolder } from './cli.js'
import { closeConnections, database } from './postgres.js'
import { column, contentsOf, plainly, quote } from './read.js'

Object.assign(process.env, cleanEnv())
afterEach(closeConnections)

/** A database and an output folder, with ways to run one cycle and to read a table's files. */
export async function archive(setup, options, serverUrl) {
  const [db, out] = [await database(setup, serverUrl), tempFolder()]
  const from = (table = 't') =>
    `read_parquet(${quote(`${out}/table=${table}/**/*.parquet`)}, union_by_name = true, filename = true)`
  /** Runs some SQL and then a cycle. */
  const cycle = async (change = '', more) => {
    await db.query(change)
    Object.assign(process.env, db.env)
    return syncPostgres({ outputDir: out, once: true, ...options, ...more }, memoryLogger())
  }
  /** Each row of a folder as one text, read with a plain glob. */
  const texts = async (folder, list) =>
    existsSync(`${out}/${folder}`)
      ? (await plainly(`${out}/${folder}`, list)).map(row => row.map(value => (value === null ? '-' : value)).join(' '))
      : []
  return {
    db,
    out,
    from,
    cycle,
    /** The same, giving the number of new rows. */
    after: async (change, more) => (await cycle(change, more)).rows,
    /** The same, and expects no file to change. */
    async writesNothing(change, more) {
      const before = contentsOf(out)
      await cycle(change, more)
      assert.deepEqual(contentsOf(out), before)
    },
    values: (expression = 'id', table) => column(`SELECT ${expression} FROM ${from(table)} ORDER BY 1`),
    rows: (list, table = 't') => texts(`table=${table}`, list),
    superseded: (list, table = 't') => texts(`_superseded/table=${table}`, list),
    files: () => filesIn(out).filter(name => name.endsWith('.parquet')),
  }
}
