// Apache Iceberg, version 2. Its code loads only when a table needs it.
import { joinKey } from '../../../store/store.js'
import type { TableFormat } from '../format.js'
import { withoutEscapes } from '../stored-files.js'
import { METADATA_FOLDER, registrationKey, versionOf } from './catalog.js'
import { icebergDdl, icebergQuery } from './ddl.js'

export const ICEBERG: TableFormat = {
  name: 'iceberg',
  hasLog: true,
  substitutesTypes: true,
  marksRowsByDefault: true,
  folderFor: withoutEscapes,
  ownsFile: path => /^(data|metadata)\//.test(path),
  async exists({ store }, folder) {
    const entries = await store.list(joinKey(folder, METADATA_FOLDER), 'shallow')
    return (
      entries.some(({ key }) => versionOf(key.split('/').at(-1)) >= 0) ||
      Boolean(await store.stat(registrationKey(folder)))
    )
  },
  read: async (runtime, folder, loaded) => (await import('./open.js')).readIceberg(runtime, folder, loaded),
  open: async (runtime, folder, options) => (await import('./open.js')).openIceberg(runtime, folder, options),
  query: icebergQuery,
  ddl: icebergDdl,
}
