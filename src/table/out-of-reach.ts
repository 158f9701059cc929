// The files in which values would outlast an erasure or a later rule: the targets of links, and those that have been moved away.
import { ExportError } from '../common/errors.js'
import { checkNoLinks } from '../store/links.js'
import type { TableView } from './table.js'

/** Fails if a link stands for a file of an earlier version, or for a present one among some paths. */
export async function checkRemovable(table: TableView, paths: Set<string>): Promise<void> {
  const present = [...paths].flatMap(path => (table.file(path) ? table.keyOf(path) : []))
  checkNoLinks(table.runtime.store, [...present, ...(await table.history()).files.map(({ key }) => key)])
}

/** The paths of the missing files that could still come back. A snapshot and a table with a log take in none. */
export async function filesAway(table: TableView): Promise<string[]> {
  if (!table.allowsRemovedFiles || table.takenAt) return []
  return (await table.list()).missing.filter(path => !table.file(path)!.missedErasure)
}

export const missedErasure = (place: string): ExportError =>
  new ExportError(
    `${place} was away while rows were erased or a rule was applied, so it may still have those values. Move it away.`,
  )
