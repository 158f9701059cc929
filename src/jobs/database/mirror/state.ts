// What a mirror's table remembers.
import type { TableView } from '../../../table/table.js'
import type { Manifest } from '../snapshot/manifest.js'

export const MIRRORED = 'mirror'
export const RANGES = 'ranges'

/** Which table of the database a mirror is of. */
export interface Mirrored {
  schema: string
  name: string
  origin: string
  oid: number
  /** A digest of all that can change its values with no row being written. */
  shape: string
  /** The folders that it had under other names. What was erased there stays out here. */
  formerFolders: string[]
}

/** How a table's files divide its pages. A table that has taken changes by key has none. */
export interface Ranges {
  /** The pages in each, of every partition. The last has all further ones. It is 0 where there is one range for good. */
  pages: number
  cells: { fingerprint: string; paths: string[] }[]
}

export const mirroredOf = (table: TableView): Mirrored | undefined => table.position(MIRRORED)

export function manifestOfMirror(
  table: TableView,
): Pick<Manifest, 'schema' | 'table' | 'hasChosenColumns' | 'files' | 'columns'> | undefined {
  const mirrored = mirroredOf(table)
  const { hasChosenColumns = false } = table.settings as Pick<Manifest, 'hasChosenColumns'>
  return (
    mirrored && { schema: mirrored.schema, table: mirrored.name, hasChosenColumns, files: [], columns: table.schema }
  )
}
