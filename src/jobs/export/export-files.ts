import { TempFolder } from '../../common/temp-folder.js'
import type { Logger } from '../../monitor/logger.js'
import type { Progress } from '../../monitor/progress.js'
import { type Dialect, DIALECTS } from '../../sources/json/input/dialects.js'
import { findInputs, type Inputs } from '../../sources/json/input/files.js'
import { parseRecordsPath } from '../../sources/json/input/framer.js'
import { JsonInput, type ReadSettings } from '../../sources/json/input/input.js'
import { Rejects } from '../../sources/json/input/rejects.js'
import { encodingNamed } from '../../sources/json/input/text.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import type { S3Options } from '../../store/s3-client.js'
import { checkChoice } from '../choices.js'
import { FileSink } from './file-sink.js'
import { LineFeed } from './line-feed.js'
import type { EventResult } from './options.js'
import type { EventRun } from './run.js'

/** How files of JSON are read. Each option is the flag of the same name. */
export interface InputOptions {
  /** The path to the records inside each document, such as `data.items`. */
  records?: string
  dialect?: Dialect
  encoding?: string
  /** The file that takes malformed records. */
  rejects?: string
  s3?: S3Options
}

/** Files that have been found, and how to read them. */
export interface OpenInputs {
  inputs: Inputs
  settings: ReadSettings
  /** The size of their text, if it is known. */
  textBytes?: number
}

/** Checks the options, finds the files that some words stand for, and runs a task on them. */
export async function withInputs<T>(
  words: string[],
  options: InputOptions,
  log: Logger,
  task: (open: OpenInputs) => Promise<T>,
): Promise<T> {
  const { records, dialect, encoding = 'utf-8', s3 = {} } = options
  checkChoice(dialect, DIALECTS, '--dialect')
  const settings: ReadSettings = {
    records: records === undefined ? undefined : { text: records, path: parseRecordsPath(records) },
    dialect,
    encoding: encodingNamed(encoding),
  }
  const temp = await TempFolder.create()
  let inputs: Inputs | undefined
  try {
    inputs = await findInputs(words, s3, temp, log)
    if (options.rejects !== undefined) settings.rejects = new Rejects(options.rejects, inputs.files)
    const textBytes = inputs.files.reduce(
      (sum, { bytes = NaN, label }) => sum + (/\.(gz|zstd?)"$/i.test(label) ? NaN : bytes),
      0,
    )
    return await task({ inputs, settings, textBytes: Number.isNaN(textBytes) ? undefined : textBytes })
  } finally {
    settings.rejects?.close()
    inputs?.close()
    await temp.remove()
  }
}

/** Exports the records of files, to one-off files or to datasets. */
export async function exportFiles(
  { inputs, settings }: OpenInputs,
  run: EventRun,
  { toDataset, ...limits }: { toDataset: boolean; range: TimeRange; max: number },
  progress: Progress,
): Promise<EventResult> {
  const input = new JsonInput(inputs, settings, run.spools.scanner)
  const { placeOf } = input
  const sink = toDataset
    ? await (await import('./dataset/dataset-sink.js')).DatasetSink.forLines(run, { placeOf, isLive: false })
    : new FileSink(run)
  const feed = new LineFeed(run, sink, { placeOf, ...limits })
  for await (const block of input.blocks(run.output.signal)) {
    await feed.add(block)
    progress.update(feed.rows, input.share())
    if (feed.isFull) break
  }
  await feed.settle()
  progress.update(feed.rows, 1)
  return { ...(await sink.finish()), input: input.report }
}
