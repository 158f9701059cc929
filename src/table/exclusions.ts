// A copy of what `--exclude` has left out of an output. It lies outside the state, so that it outlasts the loss of that.
import { writeFile } from 'node:fs/promises'

import { DamageError } from '../common/errors.js'
import type { FileSource } from '../run/files.js'
import { type Changes, type Excluded, Key } from './state/entries.js'
import type { TableView } from './table.js'

export const EXCLUSIONS = '_excluded.json'

/** The entries for names that stand for no table of a database: those of input files and of event types. */
export const asExcluded = (names: string[] = []): Excluded[] | null =>
  names.length > 0 ? names.map(name => ({ name, table: '' })) : null

const textOf = (excluded: Excluded[]): string => `${JSON.stringify(excluded)}\n`

export function exclusionsFile(excluded: Excluded[]): FileSource {
  return { write: path => writeFile(path, textOf(excluded)).then(() => 0) }
}

/** The change that makes the next commit write the copy again, if that is missing or damaged. */
export async function lostCopyOf(table: TableView): Promise<Changes> {
  const key = Key.document + EXCLUSIONS
  if (table.get(key) === undefined) return new Map()
  const file = await table.runtime.store.read(table.keyOf(EXCLUSIONS))
  return new Map(file?.toString() === textOf(table.excluded) ? [] : [[key, null]])
}

/** The change that gives a table without a state its exclusions back, if it has had any. */
export async function lostExclusionsOf(table: TableView): Promise<Changes> {
  const isIntact = table.descriptor !== undefined || table.excluded.length > 0
  const file = isIntact ? undefined : await table.runtime.store.read(table.keyOf(EXCLUSIONS))
  try {
    const listed = file && (JSON.parse(file.toString()) as Excluded[]).map(({ name, table }) => ({ name, table }))
    return new Map(listed ? [[Key.excluded, listed]] : [])
  } catch {
    throw new DamageError(
      `${table.locate(EXCLUSIONS)} is damaged. Delete it, and run again with all of your --exclude.`,
    )
  }
}
