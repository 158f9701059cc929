// What keeps a table's current metadata, and swaps it in a commit.
import { joinKey } from '../../../store/store.js'
import type { CatalogTable } from '../options.js'
import type { Metadata, Update } from './metadata.js'
import type { Field } from './schema.js'

export const METADATA_FOLDER = 'metadata'
export const DATA_FOLDER = 'data'

/** The file in which a table's folder remembers its catalog. It lies apart from the state, so that it outlasts a loss of that. */
export const registrationKey = (folder: string): string => joinKey(folder, '_catalog', 'table.json')

export interface LoadedTable {
  metadata: Metadata
  /** The name of the file that holds the metadata. Absent if that is not written, or not known. */
  file?: string
  /** The key of the folder that the table lies in. After a move, that is not the location which its metadata names. */
  folder: string
  /** Set if this metadata was computed here and not loaded, since another commit has followed ours. */
  isPredicted?: boolean
  /** Set if readers would still get an earlier version. */
  isUnfinished?: boolean
}

export interface Catalog {
  /** Absent for a table that is kept in its folder. */
  readonly table?: CatalogTable
  /** Whether the names of columns must be in lower case. */
  readonly lowersNames: boolean
  load(): Promise<LoadedTable | undefined>
  /** Prepares for commits, given the table as it has been loaded. */
  claim(loaded: LoadedTable | undefined): Promise<void>
  /** Makes a table without rows. Its fields may have other ids than these. */
  create(fields: Field[]): Promise<LoadedTable>
  /** Gives undefined if `base` is outdated. That may be by these very updates, if the answer to them got lost. */
  commit(base: LoadedTable, updates: Update[]): Promise<LoadedTable | undefined>
}

/** The version in the name of a metadata file, as in `v7.metadata.json` or `00007-<uuid>.metadata.json`. NaN for other names. */
export const versionOf = (name: string = ''): number =>
  Number(/^v?(\d+)[-.](.*\.)?metadata\.json(\.gz)?$/.exec(name)?.[1])
