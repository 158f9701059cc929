// The tables that lie side by side in one output. Some have held rows of the same table of a database.
import { posix } from 'node:path'

import { DamageError, OutageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { Runtime } from '../run/runtime.js'
import { readTable } from './open.js'
import type { TableView } from './table.js'

export interface Siblings {
  tables: TableView[]
  /** The error of one whose state is damaged. Whatever depends on all of them must fail with it. */
  damage?: DamageError
}

/** Reads the tables in some folders, but for those that are `open`. */
export async function readSiblings(
  runtime: Runtime,
  folders: string[],
  open?: Map<string, TableView>,
): Promise<Siblings> {
  let damage: DamageError | undefined
  const passOver = (error: unknown): [] => {
    if (error instanceof OutageError) throw error
    if (error instanceof DamageError) damage ??= error
    return []
  }
  const tables = await mapSettled(
    folders,
    16,
    async each => open?.get(each) ?? readTable(runtime, each).catch(passOver),
  )
  return { tables: tables.flat(), damage }
}

/** A table that has lost its state gets the same id again. */
export const newLineageId = (origin: string, oid: number, folder: string): string =>
  `${origin}/${oid}/${posix.basename(folder)}`

/** The folders of the tables with some ids of lineage. One that has been removed is left out. */
export function foldersWithIds({ tables, damage }: Siblings, ids: string[]): string[] {
  return ids.flatMap(id => {
    const table =
      tables.find(({ lineage }) => lineage?.id === id) ??
      tables.find(({ lineage, folder }) => !lineage && posix.basename(folder) === posix.basename(id))
    if (!table && damage) throw damage
    return table?.folder ?? []
  })
}
