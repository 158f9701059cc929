// Deletes what a bucket with versioning keeps of a table's replaced and removed files.
import { joinKey, parentOf, pathIn } from '../store/store.js'
import { LAYOUTS, supersededFolderOf } from './layouts.js'
import { MANIFEST } from './manifest.js'
import { Key, type TableKind } from './state/entries.js'
import type { TableView } from './table.js'

const RECORDS = /^_(export|erased|runs)\//

/** It takes in an archive's superseded rows, and the folders that it has moved from. Users' own files keep their versions. */
export async function removeOldVersions(table: TableView): Promise<void> {
  const { runtime, folder, location, format, descriptor } = table
  const clear = (place: string, kinds: TableKind[]): Promise<void> =>
    runtime.store.removeOldVersions(place, '', key => {
      const path = pathIn(place, key)
      return (
        format.ownsFile(path) ||
        path === MANIFEST ||
        RECORDS.test(path) ||
        kinds.some(kind => LAYOUTS[kind].matches(path))
      )
    })
  // a table that has been emptied no longer says what it was
  const kinds = descriptor ? [descriptor.kind] : (Object.keys(LAYOUTS) as TableKind[])
  const former = (table.get<string[]>(Key.formerFolders) ?? []).map(name => joinKey(parentOf(folder), name))
  for (const place of new Set([folder, ...former])) {
    await clear(place, kinds)
    if (kinds.includes('archive')) await clear(supersededFolderOf(place), ['superseded'])
  }
  if (location !== folder) await clear(location, [])
}
