// How files of JSON are read, for an export and for its proof alike.
import { hash } from 'node:crypto'

import { checkChoice } from '../../../common/choices.js'
import { TempFolder } from '../../../common/temp-folder.js'
import type { Logger } from '../../../monitor/logger.js'
import type { DeclaredDigits } from '../../../schema/decimals.js'
import { type Carried, parseCarried } from './carry.js'
import { type Dialect, DIALECTS } from './dialects.js'
import { findInputs, type InputChoice, type Inputs } from './files.js'
import type { LogRules } from './logs.js'
import { parseRecordsPath, type RecordsPath } from './records-path.js'
import type { Rejects } from './rejects.js'
import { encodingNamed } from './text.js'

/** Each option is the flag of the same name. */
export interface Reading {
  /** The path to the records inside each document, such as `data.items`. */
  records?: string
  /** Fields from outside the records to copy into each, such as `resource`. */
  carry?: string[]
  dialect?: Dialect
  encoding?: string
}

export interface ReadSettings {
  /** The path as the user wrote it, and its steps. */
  records?: { text: string; path: RecordsPath }
  carry: Carried[]
  dialect?: Dialect
  /** Gets the digits of the numbers under each key, where the dialect can declare decimals. */
  digits?: Map<string, DeclaredDigits>
  encoding: string
  rejects?: Rejects
  /** Keeps the text of a malformed record out of the message about it. */
  hidesText: boolean
  /** Set if the elements of each array in a file are records, and not just those of a single one. */
  unpacksArrays?: boolean
  /** Set for a dataset, which reads only what it has not taken, and leaves a record that is not whole yet for later. */
  logs?: LogRules
  /** Set for `verify`, which fails if even a log changes under it. */
  isProof?: boolean
}

export async function readSettings(
  { records, carry = [], dialect, encoding }: Reading = {},
  hidesText: boolean = false,
): Promise<ReadSettings> {
  checkChoice(dialect, DIALECTS, '--dialect')
  const path = records === undefined ? undefined : { text: records, path: parseRecordsPath(records) }
  const fields = [...new Set(carry)].flatMap(text => parseCarried(text, path?.path))
  return {
    records: path,
    carry: fields,
    dialect,
    encoding: encoding === undefined ? 'utf-8' : await encodingNamed(encoding),
    hidesText,
  }
}

/** The options that say how to read files, once they have been checked, or undefined if none is given. */
export async function readingOf({ records, carry, dialect, encoding }: Reading): Promise<Reading | undefined> {
  const reading = { records, carry: carry?.length ? carry : undefined, dialect, encoding }
  await readSettings(reading)
  return (records ?? dialect ?? encoding) === undefined ? undefined : reading
}

/** The options for reading files that a run gives, over the remembered ones. What is carried belongs to its path of records. */
export function withReading({ records, carry, dialect, encoding }: Reading = {}, earlier: Reading = {}): Reading {
  return {
    records: records ?? earlier.records,
    carry: carry ?? ((records ?? earlier.records) === earlier.records ? earlier.carry : undefined),
    dialect: dialect ?? earlier.dialect,
    encoding: encoding ?? earlier.encoding,
  }
}

/** One word that tells which records a file gives. */
export const basisOf = ({ records, carry }: Reading = {}): string =>
  records ? hash('md5', JSON.stringify([records, carry])).slice(0, 8) : ''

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
