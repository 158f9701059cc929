// How files of JSON are read, for an export and for its proof alike.
import { checkChoice } from '../../../common/choices.js'
import { TempFolder } from '../../../common/temp-folder.js'
import type { Logger } from '../../../monitor/logger.js'
import { type Dialect, DIALECTS } from './dialects.js'
import { findInputs, type InputChoice, type Inputs } from './files.js'
import { parseRecordsPath } from './framer.js'
import type { ReadSettings } from './input.js'
import { encodingNamed } from './text.js'

/** Each option is the flag of the same name. */
export interface Reading {
  /** The path to the records inside each document, such as `data.items`. */
  records?: string
  dialect?: Dialect
  encoding?: string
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

/** Finds the files that are chosen, and runs a task on them. */
export async function withInputs<T>(
  choice: InputChoice,
  log: Logger,
  task: (inputs: Inputs) => Promise<T>,
): Promise<T> {
  const temp = await TempFolder.create()
  let inputs: Inputs | undefined
  try {
    return await task((inputs = await findInputs(choice, temp, log)))
  } finally {
    inputs?.close()
    await temp.remove()
  }
}
