// Runs the manual's examples, each page in a folder, a database and a bucket of its own.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { after, test } from 'node:test'

import { PutObjectCommand } from '@aws-sdk/client-s3'
import escapeRegExp from 'escape-string-regexp'

import { COMMANDS } from '../dist/commands/index.js'
import { Catalog } from './support/catalog.js'
import { BIN, BRIEF_NODE, ROOT, run as runCommand, start, tempFolder } from './support/cli.js'
import { IS_LONG } from './support/effort.js'
import { Flowcore, HOUR } from './support/flowcore.js'
import { needsPyiceberg } from './support/iceberg.js'
import { s3 } from './support/places.js'
import { database } from './support/postgres.js'
import { freePort, postgresProgram, startPostgres } from './support/servers.js'

const pagesIn = folder =>
  readdirSync(join(ROOT, folder)).flatMap(name => (name.endsWith('.md') ? `${folder}/${name}` : []))
const GUIDES = pagesIn('docs')
const PAGES = ['README.md', ...GUIDES, ...pagesIn('docs/reference')]
/** What differs from run to run: sizes, the times in file names, and the day of the stand-in's events. */
const VARYING = [
  / *[\d.]+ [KM]?B\b/,
  /\d{4}-\d\d-\d\dT[\d-]+Z(\.\w{17})?/,
  /\d{8}T\d{9}Z/,
  /year=\d+\/month=\d+\/day=\d+\/shop/,
]
const CATALOG_URL = 'https://catalog.example'
/** A line that only a slow run logs. */
const PROGRESS = /^.*: .*, [\d,.]+\w*\/s\b.*\n/gm
const READY = /Caught up|Checked/
/** A line that is one run of the command, and ends by itself. The shell has only to split it into words. */
const isPlainRun = line =>
  /^export-parquet [^|<>&;]*$/.test(line) &&
  (/ --(once|no-live)\b/.test(line) || !/https:|--live|--config|postgres (sync|mirror)/.test(line))

const read = page => readFileSync(join(ROOT, page), 'utf8')
const blocksOf = page =>
  [...read(page).matchAll(/^```(\w*)\n([^]*?)^```/gm)].map(([, language, code]) => ({ language, code }))

const server = await startPostgres({ settings: ['wal_level = logical'] })
after(() => server.close())
const catalog = await Catalog.start()
const flowcore = await Flowcore.start()
for (const [index, total] of [25, 2.5, 140.75].entries())
  flowcore.add('order.0/order.placed.0', { orderId: 1001 + index, total }, (Math.floor(Date.now() / HOUR) - 48) * HOUR)

const programs = tempFolder()
const shim = (name, body) => writeFileSync(join(programs, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 })
shim('export-parquet', `exec ${[...BRIEF_NODE, BIN].map(word => `"${word}"`).join(' ')} "$@"`)
shim('psql', `exec "${postgresProgram('psql')}" "$@"`)
shim('curl', `exec "${process.execPath}" -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' "$2"`)

/** Fails unless an output is the one shown, in which a line of `...` stands for any lines. */
function assertShown(actual, shown) {
  const steady = text => VARYING.reduce((result, pattern) => result.replace(new RegExp(pattern, 'g'), '~'), text)
  const lines = steady(shown).split('\n').slice(0, -1)
  const pattern = lines.map(line => (line === '...' ? '(.*\n)*' : `${escapeRegExp(line)}\n`)).join('')
  assert.ok(new RegExp(`^${pattern}$`).test(steady(actual)), `The manual shows\n${shown}but the output is\n${actual}`)
}

/** A new user's shell. */
async function shell() {
  const [cwd, place, port] = [tempFolder(), await s3(), await freePort()]
  const db = await database(read('examples/shop.sql'), server.url)
  cpSync(join(ROOT, 'examples'), join(cwd, 'examples'), { recursive: true })
  const log = { Bucket: place.bucket, Key: 'out/logs/trail.json', Body: read('examples/trail.json') }
  await place.client.send(new PutObjectCommand(log))
  mkdirSync(join(cwd, 'node_modules/@flowcore'), { recursive: true })
  symlinkSync(ROOT, join(cwd, 'node_modules/@flowcore/cli-plugin-export-parquet'))
  const env = { ...flowcore.env, ...db.env, ...place.env, HTTP_PORT: '0', PATH: `${programs}:${process.env.PATH}` }
  const localized = line =>
    line.replaceAll('s3://lake', place.url).replaceAll(CATALOG_URL, catalog.url).replaceAll('8080', port)
  const wordsOf = line =>
    execFileSync('bash', ['--norc', '-c', `printf '%s\\0' ${localized(line)}`], { cwd, env, encoding: 'utf8' })
      .split('\0')
      .slice(1, -1)
  /** Gives the ended run, or nothing for a line that goes on in the background. */
  async function inBash(line) {
    const running = start([], { cwd, env, program: ['bash', '--norc', '-c', localized(line.replace(/ &$/, ''))] })
    if (line.endsWith(' &')) return void (await running.logged(READY).then(() => after(() => running.stop())))
    // a service is stopped once it has done its first work
    running.child.stderr.on(
      'data',
      () =>
        /Serving/.test(running.stderr) && READY.test(running.stderr) && !running.child.killed && running.child.kill(),
    )
    return running.ended
  }
  // the manual leaves out most of the log of sync and mirror, which is JSON unless they end by themselves
  const shownOf = (log, shown) =>
    log.replace(/.*\n/g, line => {
      const text = line.startsWith('{') ? `${JSON.parse(line).msg}\n` : line
      return shown.split(/^/m).includes(text) ? text : ''
    })
  const outputOf = ({ stdout, stderr }, line, shown) =>
    ((/postgres (sync|mirror)/.test(line) ? shownOf(stderr, shown) : stderr.replace(PROGRESS, '')) + stdout)
      .replaceAll(cwd, '/data')
      .replaceAll(place.url, 's3://lake')
      .replaceAll(catalog.url, CATALOG_URL)
  return {
    async run(line, shown) {
      const [, name, value] = /^export (\w+)=(.*)/.exec(line) ?? []
      if (name) return void (env[name] = value)
      const ended = await (isPlainRun(line) && !IS_LONG ? runCommand(wordsOf(line), { cwd, env }) : inBash(line))
      if (!ended) return
      assert.equal(
        ended.code !== 0,
        /^(Error|Not proved)/m.test(shown ?? ''),
        `${line}\n${ended.stderr}${ended.stdout}`,
      )
      if (shown !== undefined) assertShown(outputOf(ended, line, shown), shown)
    },
    write: (name, text) => writeFileSync(join(cwd, name), text.replaceAll(CATALOG_URL, catalog.url)),
  }
}

/** What each kind of block does in a shell. A program's output is in its closing comments. */
const RUNNERS = {
  async console(code, { run }) {
    for (const [, line, shown] of code.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)) await run(line, shown)
  },
  async sh(code, { run }) {
    for (const line of code.trim().split('\n')) await run(line)
  },
  async js(code, { run, write }) {
    write('example.mjs', code)
    await run(`"${process.execPath}" example.mjs`, /(^\/\/ .*\n)*$(?!\n)/m.exec(code)[0].replace(/^\/\/ /gm, ''))
  },
  async python(code, { run, write }) {
    write('example.py', code)
    if (!needsPyiceberg.skip)
      await run(`"${process.env.ICEBERG_PYTHON}" example.py`, /(^# .*\n)*$(?!\n)/m.exec(code)[0].replace(/^# /gm, ''))
  },
}

const anchorsOf = page =>
  [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  )

for (const page of PAGES) {
  const examples = blocksOf(page).filter(({ language }) => language in RUNNERS)
  if (examples.length > 0)
    test(`${page}: its examples give the output that it shows`, async () => {
      const own = await shell()
      for (const { language, code } of examples) await RUNNERS[language](code, own)
    })

  test(`${page}: no command stands in a block that is not run, and its links lead somewhere`, () => {
    const others = blocksOf(page).filter(({ language }) => !(language in RUNNERS))
    assert.deepEqual(
      others.filter(({ code }) => /^(\$ )?export-parquet /m.test(code)),
      [],
    )
    const broken = [...read(page).matchAll(/]\(([^)#]*)#?([^)]*)\)/g)].filter(([, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page
      return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor))
    })
    assert.deepEqual(
      broken.map(([link]) => link),
      [],
    )
  })
}

for (const [id, { examples }] of Object.entries(COMMANDS))
  test(`the examples in the help of ${id} run`, async () => {
    const { run } = await shell()
    const outputs = {
      'exports/events': 'examples/orders.jsonl --resume',
      'exports/orders.parquet': 'examples/orders.jsonl -f orders',
      's3://lake/shop/events': 'examples/orders.jsonl --resume -o s3://lake/shop',
      archive: 'postgres sync --once -o archive',
      's3://lake/archive': 'postgres sync --once -o s3://lake/archive',
    }
    for (const { command } of examples) {
      const words = command.replace('<%= config.bin %> <%= command.id %>', '').trim()
      const needed =
        outputs[
          words
            .replace(/^--from /, '')
            .split(' ')[0]
            .replace('/table=orders', '')
        ]
      if (needed) await run(`export-parquet ${needed}`)
      await run(`${id.replaceAll(':', ' ')} ${words}${/^"https/.test(words) ? ' --http-port 0' : ''}`)
    }
  })

test('no guide has a command in its prose, where it would not be run', () => {
  for (const page of ['README.md', ...GUIDES]) assert.doesNotMatch(read(page), /`export-parquet /, page)
})

test('the guides stay short', () => {
  const words = GUIDES.map(read).join(' ').split(/\s+/).length
  assert.ok(words <= 7000, `They have ${words} words. Move rules and tables to docs/reference.`)
})

test('the command reference has every flag with its present summary', () => {
  const reference = read('docs/reference/commands.md').replace(/\s+/g, ' ')
  for (const [name, { summary }] of Object.values(COMMANDS).flatMap(({ flags }) => Object.entries(flags))) {
    assert.ok(reference.includes(name) && reference.includes(summary), `run "npm run docs" for --${name}`)
  }
})
