// The commands on outputs that exist.
import { cpSync, rmSync } from 'node:fs'
import { join } from 'node:path'

import { ByteSink } from '../build/common/byte-sink.js'
import { DatasetSink } from '../build/jobs/events/dataset/dataset-sink.js'
import { intakeFor } from '../build/jobs/events/intake.js'
import { writeSettings } from '../build/jobs/events/options.js'
import { EventRun } from '../build/jobs/events/run.js'
import { adaptLogger } from '../build/monitor/logger.js'
import { BIN, MEASURED_NODE, memoryLogger, start, succeeds, tempFolder } from '../test/support/cli.js'
import { parquetFiles } from '../test/support/read.js'
import { measure, ours, prepareOutput, prove, report, script, wanted } from './measure.js'
import { eventAt, linesFile, PAYLOADS } from './payloads.js'
import { flagsOf, interfaces, prepareHost, reportInterfaces } from './shapes.js'

const { BASELINE } = process.env

/** A run of a command that takes no output. */
export const command =
  (args, options, bin = BIN) =>
  out =>
    start(args(out), { program: [...MEASURED_NODE, bin], ...options })

/** Times `verify --source` beside the export that it proves. */
export async function reportVerify(title, args, source, options, runs) {
  const out = tempFolder()
  await prepareOutput([...args, '-o', out], options)
  const baseline = BASELINE && command(() => ['verify', `${out}_base`, '--source', source], options, BASELINE)
  const results = await measure(
    { ours: command(() => ['verify', out, '--source', source], options), baseline, 'the export': ours(args, options) },
    runs,
  )
  report(title, results)
  rmSync(out, { recursive: true })
}

/** A dataset of equal files. A sink is told to publish after each, as a live export's timer would. */
export async function rolled(count, rows, options, onRoll = () => {}) {
  const outputDir = tempFolder()
  const run = await EventRun.open(
    { outputDir, format: options.format },
    writeSettings(options),
    adaptLogger(memoryLogger()),
  )
  const sink = await DatasetSink.open(run, run.settings.asked, { isLive: true })
  const intake = intakeFor(run, sink)
  for (let file = 0; file < count; file++) {
    for (let n = 0; n < rows; n++) {
      const line = new ByteSink()
      line.text(`${eventAt(file * rows + n, PAYLOADS.order, { stepMs: 10_000 / rows })}\n`)
      await intake.add(line)
    }
    await sink.roll()
    onRoll(join(outputDir, 'events'))
  }
  await run.close()
  return join(outputDir, 'events')
}

/** Each command through each interface, on a dataset of some files of real data. */
async function eachCommand(count) {
  const source = linesFile(count, n => eventAt(n, PAYLOADS.earthquakes))
  const made = tempFolder()
  await prepareOutput([source, '--resume', '--file-size-threshold', Math.max(count * 2, 10_000), '-o', made])
  const [all, where] = [`FROM '${made}/events/*.parquet'`, `id = '${PAYLOADS.earthquakes(7).id}'`]
  const jobs = {
    verify: { options: { source } },
    cat: { copy: [all, 'out.json'] },
    inspect: {},
    compact: { copy: [`${all} ORDER BY _event_time`, 'out.parquet'], changes: true },
    erase: { options: { where }, copy: [`${all} WHERE NOT ${where}`, 'out.parquet'], changes: true },
  }
  prepareHost()
  for (const [name, { options = {}, copy, changes }] of Object.entries(jobs)) {
    const launcher = (program, from = made) =>
      Object.assign(
        out =>
          start([], {
            program: [
              'sh',
              '-c',
              '"$@" > "$0/_stdout"',
              out,
              ...program([name, out, ...flagsOf(options)], [name, out, options]),
            ],
          }),
        {
          prepare: out => cpSync(from, out, { recursive: true }),
          prove: changes ? out => prove(out, source) : undefined,
        },
      )
    const own = Object.entries(interfaces).map(([title, program]) => [title, launcher(program)])
    const baseline = BASELINE && launcher(words => [...MEASURED_NODE, BASELINE, ...words], `${made}_base`)
    const results = await measure({ ...Object.fromEntries(own), baseline, peer: copy && script('copy.js', copy) })
    reportInterfaces(`commands: ${name}, ${count} events in ${parquetFiles(made).length} files`, results)
  }
  rmSync(source)
}

export async function storedOutputs() {
  for (const count of wanted('commands:') ? [1000, 300_000] : []) await eachCommand(count)
  for (const count of [1e6, 1e7]) {
    const title = `verify: ${count / 1e6}M events`
    if (!wanted(title)) continue
    const input = linesFile(count, n => eventAt(n, PAYLOADS.order))
    await reportVerify(title, [input], input)
    rmSync(input)
  }
  if (wanted('compact: 2,000 files')) {
    const folder = await rolled(2000, 100, {})
    const prepare = out => cpSync(folder, join(out, 'events'), { recursive: true })
    const results = await measure({
      ours: Object.assign(
        command(out => ['compact', out]),
        { prepare, prove: out => succeeds(['verify', out]) },
      ),
      "DuckDB's COPY": script('copy.js', [`FROM '${folder}/*.parquet' ORDER BY _event_time`, 'out.parquet']),
    })
    report(`compact: ${parquetFiles(folder).length} files of 100 events`, results)
  }
}
