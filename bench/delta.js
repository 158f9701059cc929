// What the Delta format costs.
import { rmSync, statSync } from 'node:fs'
import { join } from 'node:path'

import { adaptLogger } from '../dist/monitor/logger.js'
import { Output } from '../dist/parquet/output.js'
import { Table } from '../dist/table/table.js'
import { Transaction } from '../dist/table/transaction.js'
import { memoryLogger, tempFolder } from '../test/support/cli.js'
import { logFiles, replay } from '../test/support/delta.js'
import { parquetFiles } from '../test/support/read.js'
import { measure, ours, report, wanted } from './measure.js'
import { eventAt, linesFile, PAYLOADS } from './payloads.js'
import { rolled } from './stored.js'

const ROLLS_A_DAY = 8640
const COMMITS = 100_000

async function dayOfRolls() {
  const folder = await rolled(ROLLS_A_DAY, 10, { format: 'delta' })
  const live = [...(await replay(folder)).files.values()]
  const sizes = parquetFiles(folder).flatMap(path => (path.includes('_delta_log') ? [] : statSync(path).size))
  const [sum, rows] = [all => all.reduce((total, each) => total + each, 0), ({ stats }) => JSON.parse(stats).numRecords]
  // no file has been deleted yet, and the smallest are those that the rolls wrote
  const once = sum(sizes.sort((a, b) => a - b).slice(0, ROLLS_A_DAY))
  console.log(
    `delta: a day of rolls leaves ${sum(live.map(rows))} events in ${live.length} files | written ${(sum(sizes) / once).toFixed(2)}x the bytes of the rolls`,
  )
}

async function longLog() {
  const output = await Output.open(
    { outputDir: tempFolder(), format: 'delta' },
    { threads: 2, compression: 'zstd' },
    adaptLogger(memoryLogger()),
  )
  const open = () => Table.open(output, output.root, { isData: () => false })
  const table = await open()
  await Transaction.run(table, transaction => transaction.evolve([{ name: 'n', type: 'INTEGER' }]))
  for (let n = 0; n < COMMITS + 50; n++)
    await Transaction.run(table, async transaction => transaction.setPosition('at', n))
  const started = performance.now()
  await open()
  console.log(
    `delta: opening after 100,000 commits ${(performance.now() - started).toFixed(0)} ms | ${logFiles(join(output.root)).length} files in the log`,
  )
  await output.close()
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
