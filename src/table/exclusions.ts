// A copy of what `--exclude` has left out of an output. It lies outside the state, so that it outlasts the loss of that.
import { hash } from 'node:crypto'
import { writeFile } from 'node:fs/promises'

import { DamageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { FileSource } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { joinKey } from '../store/store.js'
import { type Changes, type Excluded, Key } from './state/entries.js'
import type { TableView } from './table.js'

export const EXCLUSIONS = '_excluded.json'
/** The folder in an output for those of a run that has had no table to record them in, as a shard may. */
const WITHOUT_TABLE = '_excluded'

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

async function readExclusions({ store }: Runtime, key: string): Promise<Excluded[]> {
  const text = (await store.read(key))?.toString() ?? '[]'
  try {
    return (JSON.parse(text) as Excluded[]).map(({ name, table }) => ({ name, table }))
  } catch {
    throw new DamageError(`${store.locate(key)} is damaged. Delete it, and run again with all of your --exclude.`)
  }
}

/** The change that gives a table without a state its exclusions back, if it has had any. */
export async function lostExclusionsOf(table: TableView): Promise<Changes> {
  const isIntact = table.descriptor !== undefined || table.excluded.length > 0
  const excluded = isIntact ? [] : await readExclusions(table.runtime, table.keyOf(EXCLUSIONS))
  return new Map(excluded.length > 0 ? [[Key.excluded, excluded]] : [])
}

export async function recordWithoutTable({ store, root }: Runtime, excluded: Excluded[]): Promise<void> {
  const text = textOf(excluded)
  const key = joinKey(root, WITHOUT_TABLE, `${hash('md5', text)}.json`)
  if (excluded.length > 0 && !(await store.stat(key))) await store.put(key, Buffer.from(text))
}

export async function exclusionsWithoutTable(runtime: Runtime): Promise<Excluded[]> {
  const files = await runtime.store.list(joinKey(runtime.root, WITHOUT_TABLE), 'shallow')
  return (await mapSettled(files, 8, ({ key }) => readExclusions(runtime, key))).flat()
}
