import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { fails, filesIn, ROOT, run, succeeds, tempFolder } from './support/cli.js'
import { Flowcore } from './support/flowcore.js'
import { host } from './support/host.js'

const EXAMPLE = join(ROOT, 'examples/orders.jsonl')
const HOST = host()

test('the packed files work as a plugin, with the login of the host', async () => {
  const [program, flowcore] = [[process.execPath, HOST], await Flowcore.start()]
  flowcore.add('f/e', { n: 1 })
  flowcore.accepted = new Set(['Bearer work'])
  const args = ['export-parquet', flowcore.url(), '-s', '1y', '--no-live', '-o', tempFolder()]
  const options = { program, env: { FLOWCORE_BASE_URL: flowcore.origin } }
  assert.equal((await succeeds([...args, '--profile', 'work'], options)).rows, 1)
  await fails(args, /not logged in.*"flowcore login".*FLOWCORE_API_KEY/, options)
  assert.match(
    (await run(['export-parquet', 'postgres', 'sync', '--help'], options)).stdout,
    /\$ flowcore export-parquet postgres sync/,
  )
})

test('help and the event export load neither pg nor the AWS SDK', async () => {
  for (const args of [['--help'], ['postgres', 'sync', '--help'], [EXAMPLE, '-o', tempFolder()]]) {
    const coverage = tempFolder()
    assert.equal((await run(args, { env: { NODE_V8_COVERAGE: coverage } })).code, 0)
    const modules = filesIn(coverage)
      .flatMap(name => JSON.parse(readFileSync(join(coverage, name))).result)
      .map(({ url }) => url)
    assert.ok(modules.some(name => name.includes('node_modules/@oclif/')))
    assert.deepEqual(
      modules.filter(name => /node_modules\/(pg|@aws-sdk|pino|prom-client)\//.test(name)),
      [],
    )
  }
})

test('the packed types compile in a strict program', () => {
  const program = join(dirname(HOST), 'program.mts')
  writeFileSync(
    program,
    `import { snapshotPostgres } from '@flowcore/cli-plugin-export-parquet'
    export const rows: number = (await snapshotPostgres({ tables: ['orders'] }, console)).rows
    // @ts-expect-error
    await snapshotPostgres({ compression: 'lz4' }, console)`,
  )
  const flags = ['--noEmit', '--strict', '--skipDefaultLibCheck', '--module', 'nodenext', '--lib', 'es2023,dom']
  const { status, stdout } = spawnSync(join(ROOT, 'node_modules/.bin/tsc'), [...flags, program], {
    cwd: dirname(program),
  })
  assert.equal(status, 0, String(stdout))
})

const MISTAKES = [
  [[], /Missing 1 required arg/, 2, '--no-live'],
  [['https://flowcore.io/acme/My', 'Shop/*'], /Unexpected argument.*quotes/, 2],
  [['https://flowcore.io/acme/shop'], /not a stream URL.*all in quotes/, 2],
  [['https://flowcore.io/acme/shop/*'], /No Flowcore credentials were found\. Set FLOWCORE_API_KEY/, 1, '--no-live'],
  [['order.jsonl'], /no file "order.jsonl"/, 1],
  [[EXAMPLE, '-s', '2025-02-01', '-e', '2025-01-01'], /--start must be before --end/, 2],
  [[EXAMPLE, '-s', '01/02/2025'], /ISO date/, 2],
  [[EXAMPLE, '-o', '/proc/exports'], /Cannot write \/proc\/exports: .*path/, 1],
  [[EXAMPLE, '-o', 'gs://bucket'], /neither a path nor s3:/, 2],
  [[EXAMPLE, '-f', 'out/orders'], /plain name.*-o/, 2],
  [[EXAMPLE, '--column-type', 'total=MONEY'], /Choose from/, 2],
  [[EXAMPLE, '--shard', '2/2', '--split'], /I from 0/, 2],
  [[EXAMPLE, '--roll-interval', '5'], /duration/, 2],
  [[EXAMPLE, '--compression', 'lz4'], /zstd, snappy/, 2],
  [['postgres', 'snapshots'], /one of snapshot, sync, mirror, purge, restore/, 2],
]

for (const [args, message, code, ...more] of MISTAKES) {
  test(`the mistake ${message} gets one line`, async () => {
    const cwd = tempFolder()
    const { stderr } = await fails([...args, ...more], message, { code, cwd })
    assert.equal(stderr.trimEnd().split('\n').length, 1)
    assert.deepEqual(
      readdirSync(cwd).flatMap(name => filesIn(join(cwd, name))),
      [],
    )
  })
}
