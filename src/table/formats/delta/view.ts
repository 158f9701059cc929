// A Delta table's state, and how far its log still agrees with that.
import { groupBy } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import type { Column } from '../../../schema/column.js'
import type { State } from '../../state/chain.js'
import { type Loaded, Records } from '../../state/records.js'
import { Key, type TableFile } from '../../state/entries.js'
import { type Add, essenceOf, partitionValuesOf, schemaString, unmetNeed } from './actions.js'
import { DeltaLog } from './log.js'

/** What another engine has merged in one partition: our files by their paths, and its own by their stored ones. */
export interface Rewrite {
  replaced: string[]
  strangers: { path: string; bytes: number }[]
}

/** The log, and the records up to the one that it names. There are none if the state has been lost. */
export async function loadDelta(runtime: Runtime, folder: string): Promise<{ log: DeltaLog; loaded: Loaded }> {
  const [log, records] = [await DeltaLog.read(runtime, folder), new Records(runtime.store, folder)]
  for (;;) {
    const { record, version } = log
    const loaded = await records.load(({ number, awaitsLog }) =>
      record === undefined ? !awaitsLog : number === record,
    )
    // a living writer removes a record once the log names a later one
    await log.catchUp()
    if (log.version === version || log.record === record) return { log, loaded }
  }
}

export const rowsIn = ({ stats }: Add): number =>
  (JSON.parse(stats ?? '{}') as { numRecords?: number }).numRecords ?? NaN

/** The files that only the state has, and those that only the log has, by partition. */
function differences(log: DeltaLog, state: State): { replaced: [string, TableFile][]; strangers: [string, Add][] }[] {
  const own = [...state.entries<TableFile>(Key.file)]
  const stored = new Set(own.map(([, file]) => file.stored))
  const keyOf = (values: Add['partitionValues']): string =>
    String(log.metadata?.partitionColumns.map(name => Number(values[name])))
  const replaced = groupBy(
    own.filter(([, file]) => !file.removed && !log.files.has(file.stored!)),
    ([path]) => keyOf(partitionValuesOf(path)),
  )
  const strangers = groupBy(
    [...log.files].filter(([path]) => !stored.has(path)),
    ([, add]) => keyOf(add.partitionValues),
  )
  return [...new Set([...replaced.keys(), ...strangers.keys()])].map(key => ({
    replaced: replaced.get(key) ?? [],
    strangers: strangers.get(key) ?? [],
  }))
}

export function rewritesIn(log: DeltaLog, state: State): Rewrite[] {
  return differences(log, state).map(({ replaced, strangers }) => ({
    replaced: replaced.map(([path]) => path),
    strangers: strangers.map(([path, { size }]) => ({ path, bytes: size })),
  }))
}

/** What another engine has done to the table that cannot be followed, if anything. */
export function foreignChangeIn(log: DeltaLog, state: State): string | undefined {
  const { metadata } = log
  const schema = state.get<Column[]>(Key.schema)
  const change = unmetNeed(log.protocol, metadata) ?? log.foreignChange
  if (change || !metadata || !schema) return change
  if (essenceOf(metadata.schemaString) !== essenceOf(schemaString(schema, metadata.partitionColumns)))
    return 'changed the columns'
  // the entries may be gone, and then only the counts tell
  const isChanged = differences(log, state).some(({ replaced, strangers }) => {
    const gained =
      strangers.reduce((sum, [, add]) => sum + rowsIn(add), 0) - replaced.reduce((sum, [, { rows }]) => sum + rows, 0)
    return Math.abs(gained) > 0 || replaced.length === 0
  })
  return isChanged ? 'added or removed rows' : undefined
}
