import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'

import { BIN, filesIn, MEASURED_NODE, peakMb, ROOT, start, succeeds, tempFolder } from '../test/support/cli.js'

const RUNS = Number(process.env.RUNS ?? 3)
/** A measurement with a longer run is not repeated. */
const LONG_SECONDS = 20
const POLARS = '0.26.1'
const words = process.argv.slice(2)

export const peer = name => join(ROOT, 'bench/peers', name)
export const python = process.env.PYARROW_PYTHON

/** Whether the command line asks for a measurement. */
export const wanted = name => words.length === 0 || words.some(word => name.includes(word))

/** Fails unless `verify` finds an output equal to its source. */
export async function prove(out, source, options) {
  const { code, stdout, stderr } = await start(['verify', out, '--source', source], options).ended
  if (code !== 0) throw new Error(stdout + stderr)
}

/** The folder with `nodejs-polars`, which is too large to be a dependency. On Node 20 npm leaves its platform's package out unless that is named. */
export function polars() {
  const folder = join(ROOT, '.cache/polars')
  const { platform, arch } = process
  const names = ['nodejs-polars', `nodejs-polars-${platform}-${arch}${platform === 'linux' ? '-gnu' : ''}`]
  if (!existsSync(join(folder, 'node_modules', names[1])))
    execFileSync('npm', ['install', '--silent', '--prefix', folder, ...names.map(name => `${name}@${POLARS}`)])
  return folder
}

/** Release 2.0.0 has none of these. */
const LATER_WORDS = ['iceberg', '--deletion-vectors']
const baselineOf = args => !args.some(word => LATER_WORDS.includes(word)) && process.env.BASELINE
/** The words for the baseline, which has its own output and slot. */
const forBaseline = args => args.map((word, at) => (['-o', '--slot'].includes(args[at - 1]) ? `${word}_base` : word))

/** Writes an output that a measurement starts from. The baseline writes its own, with `_base` after the name. */
export async function prepareOutput(args, options) {
  await succeeds(args, options)
  if (baselineOf(args)) await succeeds(forBaseline(args), { ...options, program: [process.execPath, baselineOf(args)] })
}

/**
 * A run of the command, into the folder it is given unless the words name an output. `BASELINE` names the `bin/run.js`
 * of another checkout, which then runs after it. The first output in such a folder is proved.
 */
export function ours(args, options) {
  const launch = (bin, words) => out =>
    start([...words, ...(args.includes('-o') ? [] : ['-o', out])], { program: [...MEASURED_NODE, bin], ...options })
  return Object.assign(launch(BIN, args), {
    baseline: baselineOf(args) && launch(baselineOf(args), forBaseline(args)),
    prove: args.includes('-o') ? undefined : out => prove(out, args[0], options),
  })
}

/** Leaves a contender out if `PEERS` says so. */
export const asPeer = launch => process.env.PEERS !== 'no' && launch

/** A run of a script in `peers`, whose last word is the output folder. */
export const script = (name, args, options) =>
  asPeer(out =>
    start([peer(name), ...args, out], { program: name.endsWith('.py') ? [python] : MEASURED_NODE, ...options }),
  )

async function once(launch, isFirst) {
  const out = tempFolder()
  await launch.prepare?.(out)
  // so that no run pays for the writes of the one before
  execFileSync('sync', ['--file-system', out])
  const started = performance.now()
  const { code, stdout, stderr } = await (await launch(out)).ended
  const seconds = (performance.now() - started) / 1000
  if (code !== 0) throw new Error(stderr)
  const bytes = filesIn(out).reduce((sum, name) => sum + statSync(join(out, name)).size, 0)
  if (isFirst) await launch.prove?.(out)
  rmSync(out, { recursive: true })
  return { seconds, stdout, megabytes: bytes / 2 ** 20, peak: peakMb(stderr) }
}

/** Runs each contender in turn, several times, and gives each one's median run, with its highest peak of memory. */
export async function measure(contenders, runs = RUNS) {
  const results = Object.entries({ ours: undefined, baseline: contenders.ours?.baseline, ...contenders })
    .filter(([, launch]) => launch)
    .map(([name, launch]) => ({ name, launch, all: [] }))
  for (let run = 0; run < runs; run++) {
    for (const { launch, all } of results) all.push(await once(launch, run === 0))
    if (results.some(({ all }) => all[0].seconds > LONG_SECONDS)) break
  }
  return Object.fromEntries(
    results.map(({ name, all }) => [
      name,
      {
        ...all.toSorted((a, b) => a.seconds - b.seconds)[(all.length - 1) >> 1],
        peak: Math.max(...all.map(({ peak }) => peak)),
      },
    ]),
  )
}

/** Prints our time, and each other contender's with its ratio to ours. */
export function report(title, { ours: own, ...others }, note = '') {
  const size = ({ megabytes }) => (megabytes >= 1 ? ` (${megabytes.toFixed(0)} MB)` : '')
  const parts = Object.entries(others).map(
    ([name, other]) =>
      `${name} ${other.seconds.toFixed(2)} s${size(other)} = ${(other.seconds / own.seconds).toFixed(2)}x`,
  )
  console.log(
    [`${title}: ${own.seconds.toFixed(2)} s${size(own)}, peak ${own.peak.toFixed(0)} MB`, ...parts, note]
      .filter(Boolean)
      .join(' | '),
  )
}

/** The resident memory of a running process, in MB. */
export const residentMb = pid => Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024
