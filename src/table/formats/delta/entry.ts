// The actions that tell a Delta table's readers of a commit.
import { randomUUID } from 'node:crypto'

import type { Column } from '../../../schema/column.js'
import type { State } from '../../state/chain.js'
import { Key, type TableFile } from '../../state/entries.js'
import type { Commit } from '../format.js'
import { type Action, comparableSchema, encodePath, partitionValuesOf, protocolFor, schemaString } from './actions.js'
import type { DeltaLog } from './log.js'
import { BOUNDED_PROPERTY, boundedColumns } from './statistics.js'

export type LoggedCommit = Pick<Commit, 'changes'> & Partial<Pick<Commit, 'files' | 'removedExternal' | 'changesRows'>>

function fileActions(log: DeltaLog, before: State, commit: LoggedCommit): Action[] {
  const { changes, files = [], removedExternal = [], changesRows: dataChange = true } = commit
  const nowMs = Date.now()
  const gone = [...changes].flatMap(([key, file]) => {
    const stored = key.startsWith(Key.file) ? before.get<TableFile>(key)?.stored : undefined
    return stored && stored !== (file as TableFile | null)?.stored ? stored : []
  })
  const removes = [...removedExternal, ...gone]
    .flatMap(path => log.files.get(path) ?? [])
    .map(({ path, partitionValues, size }) => ({
      remove: { path, deletionTimestamp: nowMs, dataChange, extendedFileMetadata: true, partitionValues, size },
    }))
  const adds = files.map(({ path, stored, bytes: size, statistics: stats }) => {
    const partitionValues = partitionValuesOf(path)
    return { add: { path: encodePath(stored!), partitionValues, size, modificationTime: nowMs, stats, dataChange } }
  })
  return [...removes, ...adds]
}

/** The actions for some columns, where the log has others. The folders of the first files name the partitions. */
function schemaActions({ metadata, protocol, files: live }: DeltaLog, columns: Column[], files: Action[]): Action[] {
  const first = files.find(({ add }) => add)?.add
  const replacesAll = first && files.filter(({ remove }) => remove).length === live.size
  const partitionColumns = replacesAll ? Object.keys(first.partitionValues) : (metadata?.partitionColumns ?? [])
  const schema = schemaString(columns, partitionColumns)
  const before = metadata?.configuration[BOUNDED_PROPERTY]
  const bounded = boundedColumns(
    files.flatMap(({ add }) => add?.stats ?? []),
    replacesAll ? undefined : (before ?? ''),
  )
  if (metadata && comparableSchema(metadata.schemaString) === comparableSchema(schema) && bounded === before) return []
  const fresh = { id: randomUUID(), format: { provider: 'parquet', options: {} }, createdTime: Date.now() }
  const configuration = { ...metadata?.configuration, [BOUNDED_PROPERTY]: bounded }
  const needed = protocolFor(schema, protocol)
  return [
    ...(needed ? [{ protocol: needed }] : []),
    { metaData: { ...fresh, ...metadata, schemaString: schema, partitionColumns, configuration } },
  ]
}

/** There are none for a commit that changes nothing which readers see. `before` is the state without the commit. */
export function actionsOf(log: DeltaLog, before: State, commit: LoggedCommit): Action[] {
  const { changes } = commit
  const columns = changes.has(Key.schema)
    ? (changes.get(Key.schema) as Column[] | null)
    : before.get<Column[]>(Key.schema)
  const files = fileActions(log, before, commit)
  return [...(columns ? schemaActions(log, columns, files) : []), ...files]
}
