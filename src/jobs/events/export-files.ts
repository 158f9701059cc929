import { devNull } from 'node:os'

import { UsageError } from '../../common/errors.js'
import type { Progress } from '../../monitor/progress.js'
import type { Inputs } from '../../sources/json/input/files.js'
import { JsonInput } from '../../sources/json/input/input.js'
import { readSettings } from '../../sources/json/input/reading.js'
import { Rejects } from '../../sources/json/input/rejects.js'
import { FileSink } from './file-sink.js'
import { LineFeed } from './line-feed.js'
import type { EventResult } from './options.js'
import type { EventRun } from './run.js'

export interface FileInput {
  /** Files, folders, globs, `s3://` places, or `-`. */
  words: string[]
  /** Patterns for the files to leave out. */
  exclude?: string[]
  /** The file that takes malformed records. */
  rejects?: string
}

/** Exports the records of files, to one-off files or to datasets. */
export async function exportFiles(
  run: EventRun,
  inputs: Inputs,
  { toDataset, rejects: path }: FileInput & { toDataset: boolean },
  progress: Progress,
): Promise<EventResult> {
  const { asked } = run.settings
  const placeOf = (line: number): string => input.placeOf(line)
  const sink = toDataset
    ? await (await import('./dataset/dataset-sink.js')).DatasetSink.open(run, asked, { placeOf })
    : new FileSink(run, asked)
  const { redactions, reading } = sink.settings
  if (path !== undefined && redactions)
    throw new UsageError(
      '--rejects would keep malformed records with the values that are to be dropped or hashed. Leave it out, and correct those records.',
    )
  const feed = new LineFeed(run, sink, placeOf)
  const rejects = path === undefined ? undefined : new Rejects(run.runtime.isDry ? devNull : path, inputs.files)
  const settings = { ...readSettings(reading, Boolean(redactions)), rejects }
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
