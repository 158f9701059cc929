import type { Runtime } from '../run/runtime.js'
import type { Tidied } from '../jobs/compact/tidied.js'
import { openDataset, type OpenDataset } from '../jobs/events/dataset/open.js'
import { tidiedDataset } from '../jobs/events/dataset/tidied.js'
import { stampsAfter } from '../jobs/events/stamps.js'
import { mirroredOf } from '../jobs/database/mirror/state.js'
import { openMirror } from '../jobs/database/mirror/tidied.js'
import { tidiedSnapshot } from '../jobs/database/snapshot/tidied.js'
import { Archive, openSuperseded } from '../jobs/database/archive/archive.js'
import { tidiedArchive, tidiedSuperseded } from '../jobs/database/archive/tidied.js'
import type { Stored } from './find.js'

export interface OpenStored extends Tidied {
  dataset?: OpenDataset
  archive?: Archive
}

/** Opens a table in order to change it. That waits for a turn if it has a living writer. */
export async function openToChange(runtime: Runtime, { kind, table }: Stored): Promise<OpenStored> {
  const { folder } = table!
  if (mirroredOf(table!)) return openMirror(runtime, folder)
  if (kind === 'snapshot') return tidiedSnapshot(runtime, folder)
  if (kind === 'superseded') return tidiedSuperseded(await openSuperseded(runtime, folder))
  if (kind === 'archive') {
    const archive = await Archive.open(runtime, folder)
    return { ...tidiedArchive(archive.table), archive }
  }
  const dataset = await openDataset(runtime, folder)
  return { ...tidiedDataset(dataset, stampsAfter(dataset.table)), dataset }
}
