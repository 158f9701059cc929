import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'

import { NODE_FLAGS } from './node-flags.js'

export { sleep }
export const ROOT = fileURLToPath(new URL('../..', import.meta.url))
export const BIN = join(ROOT, 'bin/run.js')

/** The benchmarks use this file too, and must get the command exactly as a user does. */
const IS_TEST = Boolean(process.argv[1]?.endsWith('.test.js'))
const NODE = [process.execPath, ...(IS_TEST ? NODE_FLAGS : [])]
/** Node for runs on a few rows, which end before optimizing any code would pay. */
export const BRIEF_NODE = [...NODE, '--no-opt']

/** The command, with a file of this folder loaded first. */
const preloading = name => [...BRIEF_NODE, '--import', join(ROOT, 'test/support', name), BIN]
/** The command, made to kill itself as `KILL_AT` or `KILL_AT_CALL` says. */
export const KILLABLE = preloading('kill-at.js')
/** The command with a lease that is quick to answer and to expire. */
export const QUICK_LEASE = process.env.LONG ? [...NODE, BIN] : preloading('quick-lease.js')

/** `maxRSS` would start at the size of the process that spawned it. */
const REPORT_PEAK = `data:text/javascript,import{isMainThread as m}from"node:worker_threads";import{readFileSync as r}from"node:fs";
  m&&process.on("exit",()=>console.error("peak",parseInt(r("/proc/self/status","utf8").split("VmHWM:")[1])))`

/** Node, made to print its highest resident memory on stderr, where `peakMb` finds it. */
export const MEASURED_NODE = [process.execPath, '--import', REPORT_PEAK]
export const peakMb = stderr => Number(/^peak (\d+)/m.exec(stderr)?.[1]) / 1024

const scratch = mkdtempSync(join(tmpdir(), 'parquet-test-'))
const children = new Set()
process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL')
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 })
})

export const tempFolder = () => mkdtempSync(join(scratch, 't'))

export function tempFile(content, name = 'input.jsonl') {
  const path = join(tempFolder(), name)
  writeFileSync(
    path,
    Array.isArray(content)
      ? content.map(line => `${typeof line === 'string' ? line : JSON.stringify(line)}\n`).join('')
      : content,
  )
  return path
}

/** Every file below a folder, hidden ones too. */
export const filesIn = folder =>
  readdirSync(folder, { recursive: true })
    .filter(name => statSync(join(folder, name), { throwIfNoEntry: false })?.isFile())
    .sort()

/** An environment with no credentials, in which no default leads off this machine. */
export const cleanEnv = () => ({
  PATH: process.env.PATH,
  HOME: scratch,
  TMPDIR: scratch,
  FLOWCORE_BASE_URL: 'http://127.0.0.1:9',
  AWS_ENDPOINT_URL_S3: 'http://127.0.0.1:9',
  AWS_EC2_METADATA_DISABLED: 'true',
})

/** Starts the built command. `maxFileKb` stands in for a full disk. */
export function start(args, { env, input, cwd = scratch, maxFileKb, program = [...NODE, BIN] } = {}) {
  const [command, ...rest] = [
    ...(maxFileKb ? ['bash', '-c', `ulimit -f ${maxFileKb}; exec "$@"`, '-'] : []),
    ...program,
    ...args.map(String),
  ]
  const child = spawn(command, rest, { cwd, env: { ...cleanEnv(), ...env } })
  const run = { child, stdout: '', stderr: '' }
  children.add(child)
  child.stdout.setEncoding('utf8').on('data', text => {
    run.stdout += text
  })
  child.stderr.setEncoding('utf8').on('data', text => {
    run.stderr += text
  })
  child.stdin.on('error', () => {})
  if (input !== null) child.stdin.end(input)
  run.ended = new Promise(resolve =>
    child.on('close', code => {
      children.delete(child)
      resolve(Object.assign(run, { code }))
    }),
  )
  run.stop = (signal = 'SIGTERM') => {
    child.kill(signal)
    return run.ended
  }
  run.logged = pattern =>
    until(() => {
      const match = pattern.exec(run.stderr)
      assert.ok(match || run.code === undefined, `ended without ${pattern}: ${run.stderr}`)
      return match
    }, `a line like ${pattern}`)
  return run
}

/** The processes that wait for a run, each with the time zone that it was started in. */
const idleResidents = new Map()
// the CPU time of a file includes only the children that it has waited for
if (IS_TEST)
  after(async () => {
    for (const child of [...idleResidents.keys()].filter(each => children.has(each))) {
      idleResidents.delete(child)
      child.ref()
      child.kill('SIGKILL')
      await once(child, 'exit')
    }
  })

function takeResident(zone) {
  const [idle] = [...idleResidents].findLast(([, its]) => its === zone) ?? []
  if (idleResidents.delete(idle)) return idle
  const [command, ...flags] = NODE
  const child = spawn(command, [...flags, join(ROOT, 'test/support/resident.js')], {
    env: { ...cleanEnv(), TZ: zone },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
  })
  children.add(child)
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8')
  return child.on('close', () => children.delete(child))
}

/** Runs the command in a process that may have run it before. If a run ends that process, the next gets a new one. */
async function runInResident(args, { env, cwd = scratch }) {
  const child = takeResident(env?.TZ)
  const [handles, endMark] = [[child, child.channel, child.stdout, child.stderr], randomUUID()]
  let onClose
  const closed = new Promise(resolve => child.once('close', (onClose = resolve)))
  const ended = { stdout: '', stderr: '' }
  const codeOn = name =>
    new Promise(resolve =>
      child[name].on('data', text => {
        const [output, rest] = (ended[name] += text).split(endMark)
        if (!rest?.endsWith('\n')) return
        ended[name] = output
        resolve(Number(rest))
      }),
    )
  for (const handle of handles) handle.ref()
  const all = Object.entries({ ...cleanEnv(), ...env }).filter(([, value]) => value !== undefined)
  child.send({ args: args.map(String), env: Object.fromEntries(all), cwd, endMark })
  const code = await Promise.race([closed, Promise.all(['stdout', 'stderr'].map(codeOn)).then(([first]) => first)])
  if (children.has(child)) {
    for (const stream of [child.stdout, child.stderr]) stream.removeAllListeners('data')
    child.off('close', onClose)
    for (const handle of handles) handle.unref()
    idleResidents.set(child, env?.TZ)
  }
  return { ...ended, code }
}

/** Variables that Node reads only as it starts. */
const READ_AT_START = /^(NODE_|UV_|SSL_|LC_|LANG$|DEBUG$)/

/**
 * Runs the command to its end. Starting Node costs more than most runs do, so tests reuse a process, unless the run
 * has standard input, a program, a limit or a variable of its own. `fresh` asks for a new process, as the long tests do.
 */
export function run(args, options = {}) {
  const { env = {}, input, program, maxFileKb, fresh = !IS_TEST || process.env.LONG } = options
  const hasOwnInput = input !== undefined || args.some(word => /^(-|\/dev\/stdin)$/.test(word))
  const needsOwn =
    fresh || hasOwnInput || program || maxFileKb || Object.keys(env).some(name => READ_AT_START.test(name))
  return needsOwn ? start(args, options).ended : runInResident(args, options)
}

/** Runs the command, expects success and returns its JSON result with its stderr. */
export async function succeeds(args, options) {
  const { code, stdout, stderr } = await run([...args, '--json'], options)
  assert.equal(code, 0, stderr + stdout)
  return { ...JSON.parse(stdout), stderr }
}

/** Expects an ended run to have failed with one clear line. */
export function assertFailed({ code, stderr }, pattern, expectedCode = 1) {
  assert.equal(code, expectedCode, stderr)
  assert.match(stderr.trimEnd().split('\n').at(-1).replaceAll('\\"', '"'), pattern)
  assert.doesNotMatch(stderr, /^\s+at .*:\d+/m)
}

export async function fails(args, pattern, options = {}) {
  const ended = await run(args, options)
  assertFailed(ended, pattern, options.code)
  return ended
}

export async function until(check, what, limitMs = 90_000) {
  for (const started = Date.now(); Date.now() - started < limitMs; await sleep(50)) {
    const result = await check()
    if (result) return result
  }
  assert.fail(`gave up waiting for ${what}`)
}

/** Repeatable random numbers in [0, 1). */
export function seeded(state) {
  return () => (state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32
}

/** A logger for the library that keeps its lines. */
export function memoryLogger() {
  const lines = []
  const keep = line => void lines.push(line)
  return { lines, info: keep, error: keep, debug() {} }
}

/** The port that a run serves its endpoints on, and a way to call them. */
export async function endpointsOf(running) {
  const [, origin] = await running.logged(/metrics on (http:\/\/[\d.]+:\d+)/)
  return async (path, headers) => {
    const response = await fetch(origin + path, { headers })
    const text = await response.text()
    return { status: response.status, text, json: text.startsWith('{') ? JSON.parse(text) : undefined }
  }
}

/** Deletes the commit records of every table in an output. */
export function loseState(out) {
  for (const name of filesIn(out)) if (/_export\/\d+\.json$/.test(name)) rmSync(join(out, name))
}
