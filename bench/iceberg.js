// What the Iceberg format costs.
import { rmSync } from 'node:fs'

import { adaptLogger } from '../build/monitor/logger.js'
import { Runtime } from '../build/run/runtime.js'
import { autoCompact } from '../build/table/compaction.js'
import { nextPart } from '../build/table/layouts.js'
import { openTable } from '../build/table/open.js'
import { Transaction } from '../build/table/transaction.js'
import { filesIn, memoryLogger, tempFolder } from '../test/support/cli.js'
import { entriesOf, metadataIn, needsPyiceberg, pyiceberg } from '../test/support/iceberg.js'
import { measure, ours, report, wanted } from './measure.js'
import { eventAt, linesFile, PAYLOADS } from './payloads.js'

const TIMED = 100

async function meanMs(times, step) {
  const started = performance.now()
  for (let left = times; left > 0; left--) await step()
  return (performance.now() - started) / times
}

/** Each commit adds a file of one row, and small files are merged as a running export does. */
async function manyCommits() {
  const profile = { ordered: true, threads: 2, compression: 'zstd' }
  const runtime = await Runtime.open({ outputDir: tempFolder() }, profile, adaptLogger(memoryLogger()))
  const table = await openTable(runtime, runtime.root, { format: 'iceberg', kind: 'mirror' })
  let commits = 0
  const commit = async () => {
    await Transaction.run(table, async transaction => {
      transaction.set('descriptor', { kind: 'mirror', time: [], partitions: [] })
      await transaction.evolve([{ name: 'n', type: 'INTEGER' }])
      await transaction.add(nextPart(transaction), { select: `SELECT ${commits++} AS n`, footer: transaction.footer() })
    })
    await autoCompact(table, { fileBytes: 2 ** 27, isQuiet: () => false })
  }
  const plan = `list(StaticTable.from_metadata(given).scan().plan_files())`
  if (!needsPyiceberg.skip) await pyiceberg('pass')
  for (const count of [100, 10_000]) {
    while (commits < count) await commit()
    const files = (await entriesOf(await metadataIn(runtime.root))).length
    const planMs = needsPyiceberg.skip
      ? NaN
      : await pyiceberg(plan, runtime.root).then(() => meanMs(10, () => pyiceberg(plan, runtime.root)))
    const commitMs = await meanMs(TIMED, commit)
    console.log(
      `iceberg: after ${count} commits, a commit ${commitMs.toFixed(1)} ms | pyiceberg plans ${files} files in ${planMs.toFixed(0)} ms | ${filesIn(runtime.root).length} files stored`,
    )
  }
  await runtime.close()
}

export async function icebergTables() {
  if (wanted('iceberg: 3M events')) {
    const input = linesFile(3e6, n => eventAt(n, PAYLOADS.order))
    const own = ours([input, '--format', 'iceberg'])
    report('iceberg: 3M events', await measure({ ours: own, 'a plain dataset': ours([input, '--resume']) }))
    rmSync(input)
  }
  if (wanted('iceberg: 10,000 commits')) await manyCommits()
}
