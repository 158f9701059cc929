import { devNull } from 'node:os'

import { UsageError } from '../../common/errors.js'
import { TempFolder } from '../../common/temp-folder.js'
import type { Logger } from '../../monitor/logger.js'
import type { Progress } from '../../monitor/progress.js'
import { DIALECTS } from '../../sources/json/input/dialects.js'
import { findInputs, type Inputs } from '../../sources/json/input/files.js'
import { parseRecordsPath } from '../../sources/json/input/framer.js'
import { JsonInput, type ReadSettings } from '../../sources/json/input/input.js'
import { Rejects } from '../../sources/json/input/rejects.js'
import { encodingNamed } from '../../sources/json/input/text.js'
import type { TimeRange } from '../../sources/json/time-range.js'
import type { S3Options } from '../../store/s3-client.js'
import { checkChoice } from '../../common/choices.js'
import { FileSink } from './file-sink.js'
import { LineFeed } from './line-feed.js'
import type { EventResult, Reading } from './options.js'
import type { EventRun } from './run.js'

/** How files of JSON are read. Each option is the flag of the same name. */
export interface InputOptions extends Reading {
  /** The file that takes malformed records. */
  rejects?: string
  s3?: S3Options
}

export function readSettings(
  { records, dialect, encoding = 'utf-8' }: Reading = {},
  hidesText: boolean = false,
): ReadSettings {
  checkChoice(dialect, DIALECTS, '--dialect')
  const path = records === undefined ? undefined : { text: records, path: parseRecordsPath(records) }
  return { records: path, dialect, encoding: encodingNamed(encoding), hidesText }
}

/** The options that say how to read files, once they have been checked, or undefined if none is given. */
export function readingOf({ records, dialect, encoding }: Reading): Reading | undefined {
  const reading = { records, dialect, encoding }
  readSettings(reading)
  return (records ?? dialect ?? encoding) === undefined ? undefined : reading
}

/** Finds the files that some words stand for, and runs a task on them. */
export async function withInputs<T>(
  words: string[],
  s3: S3Options | undefined,
  log: Logger,
  task: (inputs: Inputs) => Promise<T>,
): Promise<T> {
  const temp = await TempFolder.create()
  let inputs: Inputs | undefined
  try {
    return await task((inputs = await findInputs(words, s3 ?? {}, temp, log)))
  } finally {
    inputs?.close()
    await temp.remove()
  }
}

/** Exports the records of files, to one-off files or to datasets. */
export async function exportFiles(
  inputs: Inputs,
  run: EventRun,
  { toDataset, rejects: path, ...limits }: { toDataset: boolean; rejects?: string; range: TimeRange; max: number },
  progress: Progress,
): Promise<EventResult> {
  const { shape } = run.settings
  const placeOf = (line: number): string => input.placeOf(line)
  const sink = toDataset
    ? await (await import('./dataset/dataset-sink.js')).DatasetSink.forLines(run, { placeOf, isLive: false })
    : new FileSink(run)
  if (path !== undefined && shape.redactions)
    throw new UsageError(
      '--rejects would keep malformed records with the values that are to be dropped or hashed. Leave it out, and correct those records.',
    )
  const feed = new LineFeed(run, sink, { placeOf, ...limits })
  const rejects = path === undefined ? undefined : new Rejects(run.runtime.isDry ? devNull : path, inputs.files)
  const settings = { ...readSettings(shape.reading, Boolean(shape.redactions)), rejects }
  const input: JsonInput = new JsonInput(inputs, settings, run.spools.scanner)
  try {
    for await (const block of input.blocks(run.runtime.signal)) {
      await feed.add(block)
      progress.update(feed.rows, input.share())
      if (feed.isFull) break
    }
  } finally {
    rejects?.close()
  }
  await feed.settle()
  progress.update(feed.rows, 1)
  return { ...(await sink.finish()), input: input.report }
}
