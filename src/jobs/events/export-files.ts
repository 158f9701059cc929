// Exports the records of files: to one-off files, to datasets, or live.
import { randomUUID } from 'node:crypto'
import { devNull } from 'node:os'

import { OutageError, quoted, UsageError } from '../../common/errors.js'
import { pause } from '../../common/tasks.js'
import type { Progress } from '../../monitor/progress.js'
import type { Status } from '../../monitor/status.js'
import { keyOf, type Redactions, withSecret } from '../../schema/redactions.js'
import type { Carried } from '../../sources/json/input/carry.js'
import type { InputChoice, Inputs } from '../../sources/json/input/files.js'
import { JsonInput, type RangeTaker } from '../../sources/json/input/input.js'
import type { LogRules } from '../../sources/json/input/logs.js'
import type { Matched } from '../../sources/json/input/option-checks.js'
import { basisOf, readSettings, withInputs } from '../../sources/json/input/reading.js'
import { Rejects } from '../../sources/json/input/rejects.js'
import { emptyReport, type InputReport } from '../../sources/json/input/report.js'
import { Redactor } from '../../sources/json/redactor.js'
import type { DatasetSink, DatasetSinkOptions } from './dataset/dataset-sink.js'
import type { InputState } from './dataset/input-state.js'
import { FileSink } from './file-sink.js'
import { LineFeed } from './line-feed.js'
import { inputNotices } from './notices.js'
import type { EventResult } from './options.js'
import type { Budget, EventRun, EventTaker } from './run.js'

export interface FileInput extends InputChoice {
  /** Set to read the files again that a dataset has read. */
  scan: boolean
}

/** Fails if a ruled field would get a name that no rule has. */
function checkCarried(carry: Carried[], rules: Redactions): void {
  const { payload } = new Redactor(withSecret(rules)!)
  for (const { text, name, keys } of carry) {
    const paths = [...keys.keys()].map(start => keys.slice(start).join('.'))
    if (paths.some(path => payload.actionAt(path)) && !payload.actionAt(name))
      throw new UsageError(
        `--carry ${quoted(text)} would export a ruled field as ${quoted(name)}. Add a rule for that name.`,
      )
  }
}

/** Feeds one sink with files, in one pass or in many. */
export class FileFeeder {
  private input!: JsonInput
  private logs?: LogRules
  private state?: InputState

  constructor(
    private readonly run: EventRun,
    private readonly choice: FileInput,
    private readonly progress: Progress,
  ) {}

  /** What the options have found in the last pass. */
  get matched(): Matched {
    return this.input.matched
  }

  async openDatasets(more: DatasetSinkOptions = {}): Promise<DatasetSink> {
    const { run, choice } = this
    const { DatasetSink } = await import('./dataset/dataset-sink.js')
    const lines: DatasetSinkOptions['lines'] = {
      placeOf: line => this.input.lines.placeOf(line),
      readAt: line => this.input.lines.readAt(line),
    }
    const sink = await DatasetSink.open(
      run,
      { ...run.settings.asked, unpacksArrays: true },
      { lines, scan: choice.scan, ...more },
    )
    const { reading, redactions, idKey, onRepeat = 'fail' } = sink.settings
    const key = redactions?.key ?? idKey
    // Without a key, a digest would confirm a guess of a dropped value. So no later run can use it, and that reads a changed file whole.
    const secret = key ? keyOf(key, 'The dataset') : redactions ? randomUUID() : ''
    const basis = basisOf(reading)
    this.state = sink.inputs
    this.logs = {
      ledger: sink.inputs!.ledger,
      secret: secret + basis,
      basis,
      range: run.limits.range,
      choosesVersions: onRepeat !== 'fail',
    }
    return sink
  }

  async pass(sink: EventTaker, inputs: Inputs, budget: Budget, signal: AbortSignal): Promise<InputReport> {
    const { run, progress, logs } = this
    const { redactions, reading, unpacksArrays } = sink.settings
    const { rejects: path, exclude, scan } = this.choice
    if (this.state) this.state.noteExclusions(inputs, exclude, scan)
    else if (!inputs.isShare) inputs.exclusions.check()
    if (path !== undefined && redactions)
      throw new UsageError(
        '--rejects would keep malformed records with the values that are to be dropped or hashed. Leave it out, and correct those records.',
      )
    const rejects =
      path === undefined ? undefined : new Rejects(run.runtime.isDry ? devNull : path, inputs.files, sink.isDataset)
    const settings = {
      ...(await readSettings(reading, Boolean(redactions))),
      rejects,
      logs,
      unpacksArrays,
      digits: run.spools.digits,
    }
    if (redactions) checkCarried(settings.carry, redactions)
    const input = (this.input = new JsonInput(inputs, settings, run.spools.scanner, signal))
    sink.lines = input.lines
    try {
      const feed = new LineFeed(run, sink, input.lines, budget)
      const report = (): void => progress.update(feed.rows, input.share())
      const taker: RangeTaker = { addRange: range => feed.addRange(range).then(report), settle: () => feed.settle() }
      for await (const block of input.blocks(feed.blockBytes, feed.takesRanges ? taker : undefined)) {
        await feed.add(block)
        report()
        if (feed.isFull) break
      }
      await feed.settle()
      progress.update(feed.rows, 1)
    } finally {
      rejects?.close()
    }
    return input.report
  }
}

export async function exportFiles(
  run: EventRun,
  inputs: Inputs,
  choice: FileInput,
  toDataset: boolean,
  progress: Progress,
): Promise<EventResult> {
  const feeder = new FileFeeder(run, choice, progress)
  const sink = toDataset ? await feeder.openDatasets() : new FileSink(run, run.settings.asked)
  if (sink instanceof FileSink) await sink.checkNames()
  const input = await feeder.pass(sink, inputs, { left: run.limits.max }, run.runtime.signal)
  // the event types of files are known only now
  if (sink instanceof FileSink && run.settings.split) await sink.checkNoDataset()
  return { ...(await sink.finish()), input }
}

/** Reads what is new in some files before each roll, until `stop` aborts. */
export async function followFiles(
  run: EventRun,
  choice: FileInput,
  progress: Progress,
  status: Status,
  stop: AbortSignal,
): Promise<EventResult> {
  const [{ log }, { rollMs }, { max, range }] = [run.runtime, run.settings, run.limits]
  const [{ Tally }, { throughOutages }] = await Promise.all([import('./dataset/tally.js'), import('./live.js')])
  const tally = new Tally(status)
  let [input, said, isUnreachable] = [emptyReport(), [] as string[], false]
  status.probes.set('source', async () => {
    if (isUnreachable) throw new OutageError('The input is unreachable.')
  })
  return throughOutages(run, status, stop, async attempt => {
    const feeder = new FileFeeder(run, { ...choice, scan: choice.scan && attempt === 1 }, progress)
    const sink = await feeder.openDatasets({ isLive: true, stop, tally })
    const budget = { left: max - tally.rows }
    try {
      for (let isFirst = attempt === 1; ; isFirst = false) {
        const startedMs = Date.now()
        isUnreachable = true
        // a link to a log leads nowhere while that is rotated, so it waits if another pass follows
        const links: string[] = []
        const onBrokenLink = isFirst || startedMs >= range.endMs ? undefined : (message: string) => links.push(message)
        const report = await withInputs({ ...choice, onBrokenLink }, log, inputs => {
          isUnreachable = false
          return feeder.pass(sink, inputs, budget, stop)
        }).catch(error => (stop.aborted && error === stop.reason ? emptyReport() : Promise.reject(error)))
        input = { ...report, files: input.files + report.files, rejected: input.rejected + report.rejected }
        // a log that is being written often ends in the middle of a line
        const notices = [...links, ...inputNotices({ ...report, waitingFiles: [] })]
        for (const notice of notices) if (!said.includes(notice)) log.warn(notice)
        said = [...new Set([...said, ...notices])].slice(-100)
        if (stop.aborted || budget.left <= 0 || startedMs >= range.endMs) break
        await sink.roll()
        await sink.forgetIds()
        status.completeUntilMs = startedMs
        if (isFirst) progress.stop()
        if (isFirst) log.info('Caught up. Following new records.')
        await pause(startedMs + rollMs - Date.now(), stop)
        if (stop.aborted) break
      }
      return { ...(await sink.finish()), input }
    } finally {
      await sink.discard()
    }
  })
}
