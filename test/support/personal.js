import { afterEach } from 'node:test'

import { erase, mirrorPostgres, snapshotPostgres, syncPostgres } from '../../dist/index.js'
import { cleanEnv, memoryLogger, tempFolder } from './cli.js'
import { closeConnections, database } from './postgres.js'
import { against, linesOf, proves, verified } from './proof.js'
import { assertNowhere, HASH_ENV } from './redaction.js'

Object.assign(process.env, cleanEnv(), HASH_ENV)
afterEach(closeConnections)

/** Each job with its library call and the words of its command. */
export const JOBS = {
  snapshot: { call: snapshotPostgres, options: { overwrite: true }, words: ['postgres', 'snapshot', '--overwrite'] },
  sync: {
    call: syncPostgres,
    options: { once: true, allTables: true },
    words: ['postgres', 'sync', '--once', '--all-tables'],
  },
  mirror: { call: mirrorPostgres, options: { once: true }, words: ['postgres', 'mirror', '--once'] },
}

/** A database and the output of one job. Values that must never be found there have the word "secret". */
export async function output(job, setup, always) {
  const [db, out, log] = [await database(setup), tempFolder(), memoryLogger()]
  const { call, options, words } = JOBS[job]
  const folderOf = table => `${out}/${job === 'sync' ? 'table=' : 'public.'}${table}`
  return {
    db,
    out,
    log,
    folderOf,
    words: [...words, '-o', out],
    env: { ...db.env, ...HASH_ENV },
    /** Runs some SQL and then the job. */
    async run(change = '', more) {
      await db.query(change)
      return call({ db: { url: db.url }, outputDir: out, ...options, ...always, ...more }, log)
    },
    erase: (where, path = out) => erase(path, { where }, log),
    /** A table's rows, each as the values of some columns. */
    async rows(table, ...names) {
      const rows = (await linesOf(folderOf(table))).map(line => JSON.parse(line))
      return rows.map(row => (names.length > 0 ? names.map(name => row[name]) : Object.values(row)).join(' ')).sort()
    },
    proves: more => proves(out, { ...against(db), ...more }),
    verified: () => verified(out, against(db)),
    isClean: (pattern = /secret/i) => assertNowhere(pattern, out, log.lines.join('\n')),
  }
}
