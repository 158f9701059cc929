// What a table stores: the entries of its state, and the footer from which those can be rebuilt.
import type { Footer } from '../../parquet/footer.js'
import type { Column } from '../../schema/column.js'
import type { Redacted, Redactions } from '../../schema/redactions.js'
import type { ConflictRule } from '../../schema/validate.js'

/** The keys of the state. Those that end in a space are prefixes. */
export const enum Key {
  descriptor = 'descriptor',
  schema = 'schema',
  source = 'source',
  settings = 'settings',
  sourceTable = 'sourceTable',
  lineage = 'lineage',
  takenAt = 'takenAt',
  /** In a mirror, when the snapshot was taken that last changed its rows, by the database's clock. */
  changedMs = 'changedMs',
  /** Set while files may have other columns or types than the schema. The next commit conforms them, so no record has it. */
  drift = 'drift',
  formerNames = 'formerNames',
  excluded = 'excluded',
  /** The names of the folders beside its own that an archive has moved from. */
  formerFolders = 'formerFolders',
  /** Set from the commit that applies a late rule until the bucket's old versions of the table's files are gone. */
  owesVersionRemoval = 'owesPurge',
  /** Reserved for the table's format. */
  retention = 'upkeep',
  file = 'file ',
  /** The checksum of a file that holds no rows, such as a manifest. */
  document = 'document ',
  position = 'position ',
  /** The JSON of the value that gave a column its type, by the column's name. */
  cause = 'position cause ',
  matchedRules = 'position redacted',
}

/** Entries of a state to set. Null removes one. */
export type Changes = Map<string, unknown>

/** A value as a record gives it back. Undefined becomes null. */
export const asJson = <T>(value: T): T => JSON.parse(JSON.stringify(value ?? null)) as T

/** A `backfill` is written once, by the shards of a run. `superseded` holds the versions of rows that an archive has replaced. */
export type TableKind = 'dataset' | 'backfill' | 'snapshot' | 'archive' | 'superseded' | 'mirror'

/** A kind of output, as a message names it. */
export const withArticle = (kind: string): string =>
  kind === 'superseded' ? 'superseded rows' : `${/^[aeiou]/.test(kind) ? 'an' : 'a'} ${kind}`

/** What a table is. With the schema, whose columns say which are the key, it is all that maintenance needs to know. */
export interface Descriptor {
  kind: TableKind
  /** The columns that date a row, by their names in the source. The first that is not NULL counts. */
  time: string[]
  /** The keys of its folders, such as `year` and `month`. */
  partitions: string[]
  /** What the names of a dataset's files start with. */
  prefix?: string
  /** Set if the rows lack the ids of their events, which are then in files of their own. */
  hasIdFiles?: boolean
  /** The only event type that it takes, as `flow type/event type`. */
  eventType?: string
  /** The largest file that compaction may make, if the writer needs them smaller than the threshold. 0 forbids merging. */
  maxFileBytes?: number
}

/** The table of a database that the rows come from, by name. A query has a name and no schema. */
export interface SourceTableName {
  schema: string
  name: string
  query?: string
  /** The condition that the exported rows meet. */
  where?: string
}

/** Identifies the source table by its oid, which a rename does not change. */
export interface Lineage {
  /** Names this table among the others of its output, also after its folder has moved. */
  id: string
  /** The database in which the oids count. */
  origin: string
  oid: number
  /** The oids of the tables whose rows it takes now, such as partitions, and of those that it took before. */
  members: number[]
  former: number[]
  /** The ids of the other tables of the output that have held rows of its members. Their erasures hold here too. */
  related: string[]
  /** The columns that the table is partitioned by, under their names in the source. */
  partitionKey?: string[]
}

/**
 * An entry of `--exclude`, and a table that it has left out, by its database and oid. `table` is empty where it stands for
 * the entry itself: a pattern, or the name of an input file or event type.
 */
export interface Excluded {
  name: string
  table: string
}

/** The moment of the database that a snapshot shows. */
export interface TakenAt {
  snapshot: { id: string; transactions: string; takenAt: string }
  walPosition: string | null
}

/** Whether a new column is added to the earlier files too, or goes only into later ones. */
export const NEW_COLUMNS = ['all', 'forward'] as const
export type NewColumns = (typeof NEW_COLUMNS)[number]

/** What shapes the data of any table. Each job adds its own. */
export interface TableSettings {
  newColumns?: NewColumns
  onConflict?: ConflictRule
  /** The chosen types, by column. */
  columnTypes?: Record<string, string>
  redactions?: Redactions
  /** The names of `--keep-column` and, in a dataset, the look-alikes that it had when its rules came. */
  plainColumns?: string[]
  /** The columns of a database's table that `redactions` have applied to. */
  redacted?: Redacted[]
  /** Set if `--columns` has chosen its columns. */
  hasChosenColumns?: boolean
  portable?: boolean
  /** Set if rows may be marked as deleted, which spares writing their files again. */
  deletionVectors?: boolean
}

/** What a file keeps when it is written again. */
export interface FileHistory {
  /** How many times its rows have been merged into a larger file. */
  tier?: number
  /** Set if its writer has cut it to size, so that only `compact` merges it. */
  isSized?: boolean
  /** Names the partition of the source that all its rows are of. It is merged with no file of another. */
  sourcePartition?: string
  /** In a backfill, the shard that all its rows are of. */
  shard?: number
  /** Set if another engine has merged its rows, which may have changed their order. */
  isReordered?: boolean
  /** In a dataset's merged file, the first and last stamp among the files whose rows it has taken over. */
  covers?: [first: number, last: number]
  /** The stamps of the id files for its rows, where those are not just the one with its own stamp. */
  idStamps?: number[]
  /** Set if it was found in the folder, until the table's writer has brought its position up to date with it. */
  isUnindexed?: boolean
}

/** A file of a table. Its key in the state holds its path in the table. */
export interface TableFile extends FileHistory {
  /** Without those that are marked as deleted. */
  rows: number
  bytes: number
  /** How many rows are marked as deleted, and about how much has been written for those marks so far. */
  marks?: { count: number; spentBytes: number }
  /** Absent for a file that was adopted and not written here. */
  crc32?: number
  /** Set if another tool wrote it. It is never changed. */
  foreign?: boolean
  /** Set once the file has been found missing. If it comes back, it is adopted anew. */
  removed?: boolean
  /** Set if it was missing when rows were erased or a rule was applied. It is then not adopted. */
  missedErasure?: boolean
  /** Its path on the store, in a format that gives each version of a file a name of its own. */
  stored?: string
}

export interface TableFooter<Settings = TableSettings> extends Footer {
  columns: Column[]
  descriptor?: Descriptor
  source?: string
  settings?: Settings
  /** The columns in which NULL stands for an explicit null, in this file. In all others it stands for an absent key. */
  nullKeys?: string[]
  /** Without an envelope: the columns that have had only nulls. The file lacks them, but `_exact` may name them. */
  untyped?: Column[]
  /** Set if it has rows from format 1, which kept no offsets of times, and no nulls without an envelope. */
  hasOldRows?: boolean
}

/** Typed access to the entries of a state, for a committed table and for a transaction alike. */
export abstract class Entries<Settings extends TableSettings = TableSettings> {
  abstract get<T>(key: string): T | undefined

  /** Undefined until the table's first commit. */
  get descriptor(): Descriptor | undefined {
    return this.get(Key.descriptor)
  }

  get schema(): Column[] {
    return this.get(Key.schema) ?? []
  }

  /** Names what the rows come from: a stream, JSON or a database. */
  get source(): string | undefined {
    return this.get(Key.source)
  }

  get settings(): Partial<Settings> {
    return this.get(Key.settings) ?? {}
  }

  get sourceTable(): SourceTableName | undefined {
    return this.get(Key.sourceTable)
  }

  get lineage(): Lineage | undefined {
    return this.get(Key.lineage)
  }

  /** The names that the source's columns have had, each with the present one. A dropped column has none. */
  get formerNames(): [former: string, present: string | null][] {
    return this.get(Key.formerNames) ?? []
  }

  /** What the runs that wrote it have left out with `--exclude`. */
  get excluded(): Excluded[] {
    return this.get(Key.excluded) ?? []
  }

  get takenAt(): TakenAt | undefined {
    return this.get(Key.takenAt)
  }

  /** The redactions that have met a value. */
  get matchedRules(): string[] {
    return this.get(Key.matchedRules) ?? []
  }

  get hasDrift(): boolean {
    return Boolean(this.get(Key.drift))
  }

  file(path: string): TableFile | undefined {
    return this.get(Key.file + path)
  }

  /** A part of the source's position. Only the table's writer knows what it means. */
  position<T>(key: string): T | undefined {
    return this.get(Key.position + key)
  }
}

/** Whether a kind of table is a copy of its source as that was at one moment. The others keep rows that the source has lost. */
export const isCopy = (kind: string | undefined): boolean => kind === 'snapshot' || kind === 'mirror'

export const isOfEvents = (kind: string | undefined): boolean => kind === 'dataset' || kind === 'backfill'
