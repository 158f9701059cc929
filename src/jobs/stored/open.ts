import type { Output } from '../../parquet/output.js'
import type { Tidied } from '../compact/tidied.js'
import { openDataset, type OpenDataset } from '../export/dataset/open.js'
import { tidiedDataset } from '../export/dataset/tidied.js'
import { stampsAfter } from '../export/stamps.js'
import { mirroredOf } from '../mirror/state.js'
import { openMirror } from '../mirror/tidied.js'
import { tidiedSnapshot } from '../snapshot/tidied.js'
import { Archive, openSuperseded } from '../sync/archive.js'
import { tidiedArchive, tidiedSuperseded } from '../sync/tidied.js'
import type { Stored } from './find.js'

export interface OpenStored extends Tidied {
  dataset?: OpenDataset
  archive?: Archive
}

/** Opens a table in order to change it. That waits for a turn if it has a living writer. */
export async function openToChange(output: Output, { kind, table }: Stored): Promise<OpenStored> {
  const { folder } = table!
  if (mirroredOf(table!)) return openMirror(output, folder)
  if (kind === 'snapshot') return tidiedSnapshot(output, folder)
  if (kind === 'superseded') return tidiedSuperseded(await openSuperseded(output, folder))
  if (kind === 'archive') {
    const archive = await Archive.open(output, folder)
    return { ...tidiedArchive(archive.table), archive }
  }
  const dataset = await openDataset(output, folder)
  return { ...tidiedDataset(dataset, stampsAfter(dataset.table)), dataset }
}
