// The files in which values would outlast an erasure or a later rule: the targets of links, and those that have been moved away.
import { ExportError } from '../common/errors.js'
import { formatCount } from '../common/units.js'
import { checkNoLinks } from '../store/links.js'
import type { TableView } from './table.js'

/** Fails if a link stands for a present file among some paths or, `withHistory`, for a file of an earlier version. */
export async function checkRemovable(table: TableView, paths: Set<string>, withHistory: boolean): Promise<void> {
  const present = [...paths].flatMap(path => (table.file(path) ? table.keyOf(path) : []))
  const earlier = withHistory ? (await table.history()).files.map(({ key }) => key) : []
  checkNoLinks(table.runtime.store, [...present, ...earlier])
}

/** The paths of the missing files that could still come back. A snapshot and a table with a log take in none. */
export async function filesAway(table: TableView): Promise<string[]> {
  if (!table.allowsRemovedFiles || table.takenAt) return []
  return (await table.list()).missing.filter(path => !table.file(path)!.missedErasure)
}

/** The error for the missing files of one output. Only the user knows whether they have expired or been moved. */
export function missingFiles([first, ...others]: string[]): ExportError {
  const more =
    others.length > 0 ? `, and so ${others.length > 1 ? 'are' : 'is'} ${formatCount(others.length, 'other file')}` : ''
  return new ExportError(
    `${first} is missing${more}. Put back what has been moved, or pass --allow-missing-files if it has been deleted for good.`,
  )
}

export const missedErasure = (place: string): ExportError =>
  new ExportError(
    `${place} was away while rows were erased or a rule was applied, so it may still have those values. Move it away.`,
  )
