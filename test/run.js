// Starts the PostgreSQL and S3 servers that the tests share, then runs the given test files, or all of them.
// With --long it runs those that have more cases to try, with a new seed. Other flags go to Node.
import { spawn } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { readdirSync, readFileSync, statfsSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { join, relative, resolve } from 'node:path'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'

import pLimit from 'p-limit'

import { NODE_FLAGS } from './support/node-flags.js'

/** These start first, so that no slow file runs alone at the end. */
const SLOWEST = [
  'stored/kills',
  'postgres/changes',
  'delta/commits',
  'docs',
  'mirror/model',
  'postgres/model',
  'flowcore/live',
  'postgres/service',
  'delta/deltalake',
  'personal/model',
  'personal/erasures',
  'mirror/tables',
  'mirror/costs',
  'mirror/mending',
  'store/contract',
  'store/expiry',
  'verify/events',
  'logs/feeding',
  'verify/model',
  'postgres/snapshot',
  'postgres/waits',
  'stored/tidy',
  'store/servers',
  'table/model',
].map(name => `${name}.test.js`)
/** More than there are cores, since a file also waits for servers and timers. */
const FILES_AT_ONCE = Math.min(availableParallelism() + 3, 6)
const COUNTS = ['tests', 'pass', 'fail', 'cancelled', 'skipped']

const folder = fileURLToPath(new URL('.', import.meta.url))
const words = process.argv.slice(2)
const isLong = words.includes('--long')
const flags = words.filter(word => word !== '--long' && !word.endsWith('.js'))
if (isLong) Object.assign(process.env, { LONG: '1', SEED: process.env.SEED || randomInt(1, 2 ** 30) })

/** Whether `/dev/shm` is large and may hold programs. Files cost less there, and syncing them takes no time. */
function hasRoomInMemory() {
  try {
    const { bavail, bsize } = statfsSync('/dev/shm')
    return bavail * bsize > 16e9 && !/ \/dev\/shm .*noexec/.test(readFileSync('/proc/mounts', 'utf8'))
  } catch {
    return false
  }
}

function chosenFiles() {
  const given = words.filter(word => word.endsWith('.js'))
  if (given.length > 0) return given.map(path => resolve(path))
  const all = readdirSync(folder, { recursive: true }).filter(name => name.endsWith('.test.js'))
  return [...new Set([...SLOWEST.filter(name => all.includes(name)), ...all.sort()])]
    .map(name => join(folder, name))
    .filter(path => !isLong || /support\/effort\.js|process\.env\.(RUNS|KILLS)/.test(readFileSync(path, 'utf8')))
}

/** Runs a file and prints its report in one piece. Its CPU time leaves out the shared servers. */
async function runFile(path) {
  const started = performance.now()
  const node = [
    ...['timeout', '--foreground', '--verbose', isLong ? '60m' : '10m'],
    // with --test, Node would start a second process for the file
    process.execPath,
    ...NODE_FLAGS,
    '--test-reporter=spec',
    // a test that fails may leave a child or a timer behind
    '--test-force-exit',
    ...flags,
    path,
  ]
  const child = spawn('sh', ['-c', '"$@" 2>&1 3>&-; code=$?; times >&3; exit $code', 'sh', ...node], {
    stdio: ['ignore', 'pipe', 'inherit', 'pipe'],
  })
  const [report, times, [code]] = await Promise.all([text(child.stdout), text(child.stdio[3]), once(child, 'exit')])
  const cpu = [...times.matchAll(/(\d+)m([\d.]+)s/g)].reduce((sum, [, m, s]) => sum + m * 60 + Number(s), 0)
  const [name, seconds] = [relative('.', path), (performance.now() - started) / 1000]
  const counts = COUNTS.map(count => Number(new RegExp(`^ℹ ${count} (\\d+)`, 'm').exec(report)?.[1] ?? 0))
  const time = `${seconds.toFixed(1).padStart(6)} s ${cpu.toFixed(1).padStart(6)} s of CPU  ${name}`
  console.log(`${name}\n${report.replace(/^ℹ \w+ [\d.]+\n/gm, '')}${time}\n`)
  return { name, seconds, time, counts, hasFailed: code !== 0 }
}

function summarize(results) {
  for (const { time } of results.toSorted((a, b) => b.seconds - a.seconds)) console.log(time)
  console.log()
  for (const [index, count] of COUNTS.entries())
    console.log(`ℹ ${count} ${results.reduce((sum, { counts }) => sum + counts[index], 0)}`)
  console.log(`ℹ duration_ms ${Math.round(performance.now())}`)
  const variables = ['SEED', 'RUNS', 'KILLS']
    .filter(name => process.env[name])
    .map(name => `${name}=${process.env[name]}`)
  const command = [...variables, isLong ? 'npm run test:long' : 'npm test'].join(' ')
  for (const { name } of results.filter(({ hasFailed }) => hasFailed)) {
    console.log(`✖ ${name} failed. Repeat it with: ${command} -- ${name}`)
    process.exitCode = 1
  }
}

if (isLong) console.log(`SEED=${process.env.SEED}`)
if (!process.env.TMPDIR && hasRoomInMemory()) process.env.TMPDIR = '/dev/shm'
// it reads TMPDIR as it loads
const { installPostgres, withServers } = await import('./support/servers.js')
installPostgres()
await withServers(
  async () => summarize(await pLimit(FILES_AT_ONCE).map(chosenFiles(), runFile)),
  // autovacuum would keep visiting the hundreds of databases that tests leave behind
  [`max_connections = ${100 * FILES_AT_ONCE}`, 'autovacuum = off', 'full_page_writes = off'],
  { hasCheapLogin: true },
)
