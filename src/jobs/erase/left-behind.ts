import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { joinKey, parentOf } from '../../store/store.js'
import type { Stored } from '../../stored/find.js'
import { supersededFolderOf } from '../../table/layouts.js'
import { isOriginal } from '../../table/siblings.js'
import type { TableView } from '../../table/table.js'

/**
 * Fails if an archive's folder has been renamed without its superseded rows, whose old versions would stay. They show as
 * superseded rows without an archive. `searched` are the outputs that are erased from anyway.
 */
export async function checkNoneLeftBehind(archive: TableView, searched: Stored[]): Promise<void> {
  if (isOriginal(archive)) return
  const [{ store }, { folder }] = [archive.runtime, archive]
  const own = supersededFolderOf(folder)
  const [names, archives] = await Promise.all([store.folders(posix.dirname(own)), store.folders(parentOf(folder))])
  if (names.includes(posix.basename(own))) return
  const orphan = names
    .filter(name => !archives.includes(name))
    .map(name => joinKey(posix.dirname(own), name))
    .find(each => !searched.some(({ table }) => table?.folder === each))
  if (orphan && (await store.list(orphan, 'shallow')).length > 0)
    throw new ExportError(
      `${store.locate(orphan)} may hold old versions of the rows of ${store.locate(folder)}, so nothing was erased there. Rename it to ${store.locate(own)}, or erase from the folder that holds both.`,
    )
}
