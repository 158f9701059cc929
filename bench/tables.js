// The shared table: what a commit costs, and what adding a column does.
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { adaptLogger } from '../build/monitor/logger.js'
import { Runtime } from '../build/run/runtime.js'
import { openTable } from '../build/table/open.js'
import { Transaction } from '../build/table/transaction.js'
import { memoryLogger, tempFolder } from '../test/support/cli.js'
import { wanted } from './measure.js'

const PROFILE = { ordered: true, threads: 2, compression: 'zstd' }
const COMMITS = 300

async function withTable(task) {
  const runtime = await Runtime.open({ outputDir: tempFolder() }, PROFILE, adaptLogger(memoryLogger()))
  const table = await openTable(runtime, runtime.root, {})
  return task(table, runtime).finally(() => runtime.close())
}

async function timed(task) {
  const started = performance.now()
  await task()
  return performance.now() - started
}

/** The mean time of a commit of one file, so that the occasional larger record counts too. */
const commitMs = files =>
  withTable(async (table, runtime) => {
    const bytes = () => {
      const file = runtime.temp.path()
      writeFileSync(file, 'PAR1')
      return { file, rows: 1 }
    }
    const add = (transaction, n) => {
      transaction.setPosition(`bucket ${n}`, { rolls: [n] })
      return transaction.add(`day=${n % 1000}/${n}.parquet`, bytes())
    }
    for (let n = 0; n < 1000; n++) mkdirSync(join(table.folder, `day=${n}`))
    for (let from = 0; from < files; from += 100)
      await Transaction.run(table, transaction =>
        Promise.all(Array.from({ length: 100 }, (_, n) => add(transaction, from + n))),
      )
    const ms = await timed(async () => {
      for (let n = files; n < files + COMMITS; n++) await Transaction.run(table, transaction => add(transaction, n))
    })
    return ms / COMMITS
  })

/** The time to give every file a new column, which splices, and to widen one, which rewrites. */
const levelMs = (files, rows) =>
  withTable(async table => {
    const columns = [
      { name: 'n', type: 'INTEGER' },
      { name: 'note', type: 'VARCHAR' },
      { name: 'score', type: 'DOUBLE' },
    ]
    const select = `SELECT i::INTEGER AS n, md5(i::VARCHAR) AS note, random() AS score FROM range(${rows}) t(i)`
    const evolve = next => timed(() => Transaction.run(table, transaction => transaction.evolve(next)))
    await evolve(columns)
    await Transaction.run(table, async transaction => {
      for (let n = 0; n < files; n++)
        await transaction.add(`${n}.parquet`, { select, footer: transaction.footer(), rowBytes: 50 })
    })
    const added = [...columns, { name: 'late', type: 'VARCHAR' }]
    return [await evolve(added), await evolve(added.with(0, { name: 'n', type: 'BIGINT' }))]
  })

export async function tables() {
  if (wanted('table: a commit')) {
    const [few, many] = [await commitMs(100), await commitMs(50_000)]
    console.log(
      `table: a commit to 100 files ${few.toFixed(1)} ms | to 50,000 files ${many.toFixed(1)} ms = ${(many / few).toFixed(2)}x`,
    )
  }
  for (const [files, rows] of wanted('table: a new column')
    ? [
        [1000, 100],
        [10, 1_000_000],
      ]
    : []) {
    const [spliced, rewritten] = await levelMs(files, rows)
    console.log(
      `table: a new column in ${files} files of ${rows} rows ${spliced.toFixed(0)} ms | a rewrite ${rewritten.toFixed(0)} ms = ${(rewritten / spliced).toFixed(1)}x`,
    )
  }
}
