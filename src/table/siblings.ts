// The tables that lie side by side in one output. Some have held rows of the same table of a database.
import { posix } from 'node:path'
import { isDeepStrictEqual } from 'node:util'

import { DamageError, explain, type ExportError, OutageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { Runtime } from '../run/runtime.js'
import { type Column, sourceNameOf } from '../schema/column.js'
import { liveColumns } from './identity.js'
import { nameInFolder } from './names.js'
import { readTable } from './open.js'
import type { Lineage } from './state/entries.js'
import { Records } from './state/records.js'
import type { TableView } from './table.js'

export interface Siblings {
  tables: TableView[]
  /** The error of one that cannot be read, as when its state is damaged. Whatever depends on all of them must fail with it. */
  readError?: ExportError
}

/** Reads the tables in some folders, but for those that are `open`. */
export async function readSiblings(
  runtime: Runtime,
  folders: string[],
  open?: Map<string, TableView>,
): Promise<Siblings> {
  let readError: ExportError | undefined
  const passOver = async (folder: string, error: unknown): Promise<[]> => {
    if (error instanceof OutageError) throw error
    // a folder without records may be another tool's
    if (error instanceof DamageError || (await new Records(runtime.store, folder).numbers()).length > 0)
      readError ??= explain(error)
    return []
  }
  const tables = await mapSettled(
    folders,
    16,
    async each =>
      open?.get(each) ?? readTable(runtime, each, { isKnownTable: true }).catch(error => passOver(each, error)),
  )
  return { tables: tables.flat(), readError }
}

/** A table that has lost its state gets the same id again. */
export const newLineageId = (origin: string, oid: number, folder: string): string =>
  `${origin}/${oid}/${posix.basename(folder)}`

/**
 * Whether a table was written from this very table of a database, and not just from one of its name. That is unknown once
 * its state has been lost. A query has no oid.
 */
export const isOutputOf = ({ lineage }: TableView, origin: string, { oid }: { oid: number }): boolean | undefined =>
  lineage && oid !== 0 && lineage.origin === origin && lineage.oid === oid

/** Whether a table lies in the folder that it was written to, and so is not the user's copy. */
export function isOriginal({ folder, lineage, sourceTable }: TableView): boolean {
  return (
    posix.basename(lineage?.id ?? '') === posix.basename(folder) ||
    isDeepStrictEqual(nameInFolder(folder), sourceTable ?? null)
  )
}

/**
 * A related table's column for each of some, where it has one. They go by their names in the source. If as many are left
 * on each side, those are taken in order, since they may have been renamed. Equal values then decide.
 */
export function relatedColumns(other: TableView, own: Column[]): (Column | undefined)[] {
  const live = liveColumns(other)
  const byName = new Map([...other.schema, ...live].map(column => [sourceNameOf(column), column]))
  const found = own.map(column => byName.get(sourceNameOf(column)))
  const taken = new Set(found)
  const rest = live.filter(column => !taken.has(column))
  return rest.length === found.filter(column => !column).length ? found.map(column => column ?? rest.shift()) : found
}

/** The folders of the tables that the one in `own` is related to. One that has been removed is left out. */
export function relatedFolders({ tables: all, readError }: Siblings, own: string, { related }: Lineage): string[] {
  const tables = all.filter(({ folder }) => folder !== own)
  return related.flatMap(id => {
    const table =
      tables.find(each => each.lineage?.id === id && isOriginal(each)) ??
      tables.find(({ lineage }) => lineage?.id === id) ??
      tables.find(({ lineage, folder }) => !lineage && posix.basename(folder) === posix.basename(id))
    if (!table && readError) throw readError
    return table?.folder ?? []
  })
}
