// What it costs to cut one export into shards.
import { execFileSync } from 'node:child_process'
import { renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'

import { BIN, peakMb, start, tempFolder } from '../test/support/cli.js'
import { prove, wanted } from './measure.js'
import { eventAt, linesFile, PAYLOADS } from './payloads.js'

const [FILES, EVENTS] = [160, 1e7]
/** Enough for V8 to compile the scanner, which each process does once. */
const WARM_UP_EVENTS = 50_000

/** Prints the CPU time at the end, and when the last result has been recorded, after which a shard only commits. */
const METER = `data:text/javascript,${encodeURIComponent(`
  import { isMainThread } from 'node:worker_threads'
  import { LocalStore } from ${JSON.stringify(new URL('../dist/store/local.js', import.meta.url))}
  const note = name => console.error(name, performance.now(), Object.values(process.cpuUsage()).reduce((a, b) => a + b) / 1000)
  const { create } = LocalStore.prototype
  LocalStore.prototype.create = function (key, body) {
    return create.call(this, key, body).finally(() => key.includes('/result-') && note('staged'))
  }
  if (isMainThread) process.on('exit', () => (note('ended'), console.error('peak', process.resourceUsage().maxRSS)))`)}`

async function metered(args) {
  execFileSync('sync')
  const { code, stderr } = await start(args, { program: [process.execPath, '--import', METER, BIN] }).ended
  if (code !== 0) throw new Error(stderr)
  const at = name => {
    const [, wall, cpu] = (new RegExp(`^${name} (\\S+) (\\S+)`, 'm').exec(stderr) ?? []).map(ms => ms / 1000)
    return { wall, cpu }
  }
  return { ...at('ended'), staged: at('staged'), peak: peakMb(stderr) }
}

function eventFolder(files, each) {
  const folder = tempFolder()
  for (let file = 0; file < files; file++)
    renameSync(
      linesFile(each, n => eventAt(file * each + n, PAYLOADS.order)),
      join(folder, `${String(file).padStart(3, '0')}.jsonl`),
    )
  return folder
}

/** The CPU time of the first of two shards, when each has some events. */
async function startUp(events) {
  const [input, runs] = [eventFolder(2, events), []]
  for (let run = 0; run < 3; run++)
    runs.push(await metered([input, '-o', tempFolder(), '--run-id', 'r', '--shard', '0/2']))
  return runs.map(({ cpu }) => cpu).sort((a, b) => a - b)[1]
}

export async function backfills() {
  if (!wanted('backfill: 10M events')) return
  const input = eventFolder(FILES, EVENTS / FILES)
  const oneOff = tempFolder()
  const one = await metered([input, '-o', oneOff])
  rmSync(oneOff, { recursive: true })
  const loading = await startUp(1)
  const warm = (await startUp(WARM_UP_EVENTS)) - (one.cpu * WARM_UP_EVENTS) / EVENTS
  const seconds = value => `${value.toFixed(2)} s`
  console.log(
    `backfill: a one-off export ${seconds(one.wall)}, CPU ${seconds(one.cpu)} | a start takes ${seconds(loading)} of CPU, or ${seconds(warm)} with compiling`,
  )
  for (const count of [1, 4, 16]) {
    const [out, shards] = [tempFolder(), []]
    for (let index = 0; index < count; index++)
      shards.push(await metered([input, '-o', out, '--run-id', 'r', '--shard', `${index}/${count}`]))
    const [cpu, last] = [shards.reduce((sum, shard) => sum + shard.cpu, 0), shards.at(-1)]
    const ratio = start => `${((cpu - count * start) / (one.cpu - start)).toFixed(2)}x`
    const commit = { cpu: last.cpu - last.staged.cpu, wall: last.wall - last.staged.wall }
    console.log(
      [
        `backfill: 10M events in ${count} shards: CPU ${seconds(cpu)} = ${ratio(0)}, less loading ${ratio(loading)}, less compiling ${ratio(warm)}`,
        `slowest shard ${seconds(Math.max(...shards.map(({ staged }) => staged.wall)))}, peak ${Math.max(...shards.map(({ peak }) => peak)).toFixed(0)} MB`,
        `commit ${seconds(commit.wall)}, CPU ${seconds(commit.cpu)} = ${((100 * commit.cpu) / one.cpu).toFixed(1)}%`,
      ].join(' | '),
    )
    if (count === 16) await prove(out, input)
    rmSync(out, { recursive: true })
  }
  rmSync(input, { recursive: true })
}
