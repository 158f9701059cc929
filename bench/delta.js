// What the Delta format costs.
import { rmSync } from 'node:fs'

import { adaptLogger } from '../build/monitor/logger.js'
import { Runtime } from '../build/run/runtime.js'
import { openTable } from '../build/table/open.js'
import { Transaction } from '../build/table/transaction.js'
import { memoryLogger, tempFolder } from '../test/support/cli.js'
import { logFiles, replay } from '../test/support/delta.js'
import { metadataOf, parquetFiles } from '../test/support/read.js'
import { measure, ours, report, wanted } from './measure.js'
import { eventAt, linesFile, PAYLOADS } from './payloads.js'
import { rolled } from './stored.js'

const ROLLS_A_DAY = 8640
const ROLL_ROWS = 10
const COMMITS = 100_000

async function dayOfRolls() {
  const folder = await rolled(ROLLS_A_DAY, ROLL_ROWS, { format: 'delta' })
  const { files } = await replay(folder)
  // no file has been deleted yet
  const all = parquetFiles(folder).filter(path => !path.includes('_delta_log'))
  const written = all.reduce((sum, path) => sum + Number(metadataOf(path).num_rows), 0)
  console.log(
    `delta: a day of rolls leaves ${files.size} files | a row is written ${(written / ROLLS_A_DAY / ROLL_ROWS).toFixed(2)} times`,
  )
}

async function longLog() {
  const runtime = await Runtime.open(
    { outputDir: tempFolder() },
    { ordered: true, threads: 2, compression: 'zstd' },
    adaptLogger(memoryLogger()),
  )
  const open = () => openTable(runtime, runtime.root, { format: 'delta' })
  const table = await open()
  // a change of columns is the cheapest commit that the log gets
  for (let n = 0; n < COMMITS + 50; n++)
    await Transaction.run(table, transaction => transaction.evolve([{ name: `n${n}`, type: 'INTEGER' }]))
  const started = performance.now()
  await open()
  console.log(
    `delta: opening after 100,000 commits ${(performance.now() - started).toFixed(0)} ms | ${logFiles(runtime.root).length} files in the log`,
  )
  await runtime.close()
}

export async function deltaTables() {
  if (wanted('delta: 3M events')) {
    const input = linesFile(3e6, n => eventAt(n, PAYLOADS.order))
    report(
      'delta: 3M events',
      await measure({ ours: ours([input, '--format', 'delta']), 'a plain dataset': ours([input, '--resume']) }),
    )
    rmSync(input)
  }
  if (wanted('delta: a day of rolls')) await dayOfRolls()
  if (wanted('delta: opening')) await longLog()
}
