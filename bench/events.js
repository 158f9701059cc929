import { execFileSync } from 'node:child_process'
import { appendFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

import { MEASURED_NODE, sleep, start, tempFolder } from '../test/support/cli.js'
import { measure, ours, peer, polars, prove, python, report, script, wanted } from './measure.js'
import { eventAt, irregularAt, linesFile, PAYLOADS } from './payloads.js'
import { distinctOrders } from './peers/distinct.js'
import { reportShape } from './shapes.js'

const eventsFile = (count, shape, options) => linesFile(count, n => eventAt(n, PAYLOADS[shape], options))
const duckdb = (input, mode) => script('duckdb.js', [input, mode])

function bytesIn(folder) {
  const sizeOf = name => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0
  try {
    return readdirSync(folder, { recursive: true }).reduce((sum, name) => sum + sizeOf(name), 0)
  } catch {
    // the run has just removed its folder
    return 0
  }
}

/** The most temporary space that an export takes, over the size of its output. Watching slows it, so this run is not timed. */
async function temporaryShare(input) {
  const [TMPDIR, out] = [tempFolder(), tempFolder()]
  const { child } = ours([input], { env: { TMPDIR } })(out)
  let most = 0
  for (; child.exitCode === null; await sleep(10)) most = Math.max(most, bytesIn(TMPDIR))
  const share = most / bytesIn(out)
  rmSync(out, { recursive: true })
  return `temporary space ${share.toFixed(2)} times the output`
}

function gzipped(file) {
  execFileSync('gzip', ['-1', file])
  return `${file}.gz`
}

const inArray = (count, line) => n => `${n === 0 ? '[' : ','}${line(n)}${n === count - 1 ? ']' : ''}`
const bare = name => n => JSON.stringify(PAYLOADS[name](n))

/** The records of vega-datasets are real, and repeated to make up the number. */
const OTHER_FILES = {
  'irregular records': () => linesFile(1.5e6, irregularAt),
  '10M events': () => eventsFile(1e7, 'order'),
  'gzip of 1M orders': () => gzipped(eventsFile(1e6, 'order')),
  'one array of 1M orders': () =>
    linesFile(
      1e6,
      inArray(1e6, n => eventAt(n, PAYLOADS.order)),
    ),
  'vega flights, 5M': () => linesFile(5e6, bare('flights')),
  'vega movies, 1M': () => linesFile(1e6, bare('movies')),
  'vega earthquakes, 500,000': () => linesFile(5e5, bare('earthquakes')),
}

export async function eventFiles() {
  for (const shape of ['order', 'narrow', 'wide']) {
    const title = `file: 1M ${shape} events`
    if (!wanted(title)) continue
    const input = eventsFile(1e6, shape)
    const contenders = {
      ours: ours([input]),
      'DuckDB, all rows': duckdb(input, 'all'),
      'DuckDB, sampling': duckdb(input, 'sample'),
      pyarrow: python && script('from_json.py', [input]),
      'nodejs-polars': script('polars.js', [polars(), input]),
    }
    const results = await measure(contenders)
    report(`${title} of ${Math.round(statSync(input).size / 1e6)} bytes`, results, await temporaryShare(input))
    rmSync(input)
  }
  for (const [shape, count] of [
    ['order', 1e6],
    ['wide', 1e6],
    ['order', 1e7],
  ]) {
    const title = `nested: ${count / 1e6}M ${shape} events with --nested struct`
    if (!wanted(title)) continue
    const input = eventsFile(count, shape)
    const own = Object.assign(ours([input, '--nested', 'struct']), { baseline: undefined })
    report(title, await measure({ ours: own, 'DuckDB, sampling': duckdb(input, 'sample') }))
    rmSync(input)
  }
  for (const [name, make] of Object.entries(OTHER_FILES)) {
    if (!wanted(`file: ${name}`)) continue
    const input = make()
    const title = `file: ${name}, ${Math.round(statSync(input).size / 1e6)} MB`
    report(title, await measure({ ours: ours([input]), 'DuckDB, sampling': duckdb(input, 'sample') }))
    rmSync(input)
  }
  if (wanted('file: a conflict')) {
    const [clean, odd] = [eventsFile(1e6, 'order'), eventsFile(1e6, 'order')]
    const texts = () => Object.fromEntries(Object.keys(PAYLOADS.order(0)).map(key => [key, 'text']))
    appendFileSync(odd, eventAt(1e6, texts))
    report(
      'file: a conflict in every column of the last line of 1M',
      await measure({ ours: ours([odd]), 'without it': ours([clean]) }),
    )
    for (const input of [clean, odd]) rmSync(input)
  }
  if (wanted('file: 100 events')) {
    const input = eventsFile(100, 'order')
    report(
      'file: 100 events',
      await measure(
        { ours: ours([input]), 'loading oclif and DuckDB': script('idle.js', []), DuckDB: duckdb(input, 'all') },
        15,
      ),
    )
  }
}

/** The same records in other layouts, and in many small files. */
export async function eventLayouts() {
  const count = 1e6
  const record = (n, indent) => JSON.stringify(JSON.parse(eventAt(n, PAYLOADS.order)), null, indent)
  const layouts = { 'JSON Lines': record, 'one array': inArray(count, record), 'pretty-printed': n => record(n, 2) }
  if (wanted('layout: 1M events')) {
    const inputs = Object.entries(layouts).map(([name, line]) => [name, linesFile(count, line)])
    const results = await measure(Object.fromEntries(inputs.map(([name, input]) => [name, ours([input])])))
    for (const [name, input] of inputs) {
      const rate = statSync(input).size / 2 ** 20 / results[name].seconds
      report(`layout: 1M events as ${name}`, { ours: results[name] }, `${rate.toFixed(0)} MB/s`)
      rmSync(input)
    }
  }
  if (wanted('layout: 10M events')) {
    const input = linesFile(1e7, inArray(1e7, record), '')
    const title = `layout: 10M events as one array, on one line of ${Math.round(statSync(input).size / 1e6)} MB`
    report(title, await measure({ ours: Object.assign(ours([input]), { baseline: undefined }) }, 1))
    rmSync(input)
  }
  if (wanted('layout: 10,000 files')) {
    const folder = tempFolder()
    for (let file = 0; file < 10_000; file++) {
      const lines = Array.from({ length: 10 }, (_, n) => `${eventAt(file * 10 + n, PAYLOADS.order)}\n`)
      writeFileSync(join(folder, `${file}.jsonl`), lines.join(''))
    }
    const glob = join(folder, '*.jsonl')
    const contenders = {
      ours: Object.assign(ours([folder]), { baseline: undefined }),
      'DuckDB, all rows': duckdb(glob, 'all'),
      'DuckDB, sampling': duckdb(glob, 'sample'),
    }
    report('layout: 10,000 files of 10 events', await measure(contenders))
  }
}

export async function eventLibrary() {
  const input = eventsFile(10_000, 'order')
  for (const count of [3e5, 1e6]) {
    const title = `library: ${count / 1e6}M events through process()`
    if (!wanted(title)) continue
    const orderAt = distinctOrders(input)
    const all = linesFile(count, n => JSON.stringify(orderAt(n)))
    const service = Object.assign(out => start([peer('service.js'), input, count, out], { program: MEASURED_NODE }), {
      prove: out => prove(out, all),
    })
    report(title, await measure({ ours: service, 'a file for DuckDB': script('stringify.js', [input, count]) }))
    rmSync(all)
  }
}

export async function eventShapes() {
  const shape = (title, count, line, { mode = 'columns', options, packed, piped } = {}) =>
    reportShape(`event shape: ${title}`, async (share, time) => {
      const file = linesFile(count * share, line)
      const input = packed ? gzipped(file) : file
      await time({
        call: 'exportEvents',
        stream: piped ? '-' : input,
        options,
        peer: ['duckdb.js', piped ? '/dev/stdin' : input, mode],
        stdin: piped && input,
        source: input,
      })
      rmSync(dirname(input), { recursive: true })
    })
  const events = (name, options) => n => eventAt(n, PAYLOADS[name], options)
  const whole = { mode: 'all' }
  const hourly = { mode: 'timeBucket', options: { partitionBy: 'hour' } }

  await shape('orders, 1M events', 1e6, events('order'), whole)
  await shape('500 sparse columns, 300,000 events', 3e5, events('sparse'))
  await shape('60 KB payloads, 5,000 events', 5000, events('large'))
  await shape('escapes and other scripts, 500,000 events', 5e5, events('escaped'))
  await shape('columns that end as JSON, 500,000 events', 5e5, events('mixed'))
  await shape('17-digit doubles, 500,000 events', 5e5, events('doubles'))
  await shape('vega flights, 2M bare payloads', 2e6, bare('flights'), whole)
  await shape('vega movies, 500,000 bare payloads', 5e5, bare('movies'), whole)
  await shape('vega earthquakes, 300,000 bare payloads', 3e5, bare('earthquakes'), whole)
  await shape(
    '200 event types with --split, 1M events',
    1e6,
    n => eventAt(n, PAYLOADS.order, { type: `flow${n % 10}/type${n % 200}` }),
    { mode: 'eventType', options: { split: true } },
  )
  await shape('1,000 hourly partitions, 1M events', 1e6, events('order', { stepMs: 3600 }), hourly)
  await shape('a year of hourly partitions of 3 events', 26_280, events('order', { stepMs: 1_200_000 }), hourly)
  await shape('1,500 small files in a Delta table', 4500, events('order', { stepMs: 1_200_000 }), {
    ...hourly,
    options: { ...hourly.options, format: 'delta' },
  })
  await shape('gzip, 1M events', 1e6, events('order'), { ...whole, packed: true })
  await shape('standard input, 1M events', 1e6, events('order'), { ...whole, piped: true })
}
