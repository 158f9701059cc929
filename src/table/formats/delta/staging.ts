import { randomUUID } from 'node:crypto'

import type { FileSource, Runtime, StagedRows } from '../../../run/runtime.js'
import { joinKey, pathIn, type Staged } from '../../../store/store.js'
import { type Spare, SPARE_ENDING } from '../../state/records.js'
import type { Staging } from '../../staging.js'
import { storedPath, upload } from './files.js'

/** Writes a Delta table's files under names of their own, and gathers what its log has to say of them. */
export class DeltaStaging implements Staging {
  readonly notes = { stats: new Map<string, string | undefined>(), documents: [] as Spare[] }

  constructor(
    private readonly runtime: Runtime,
    private readonly folder: string,
    private readonly stateFolder: string,
  ) {}

  async file(path: string, source: FileSource): Promise<StagedRows> {
    const stored = storedPath(path)
    const { stats, ...staged } = await upload(
      this.runtime,
      joinKey(this.folder, stored),
      source,
      this.stateFolder,
      true,
    )
    this.notes.stats.set(stored, stats)
    return staged
  }

  /** The commit cannot be taken back, so nothing of it may wait in an upload that can expire. */
  async document(path: string, source: FileSource): Promise<Staged> {
    const key = joinKey(this.stateFolder, randomUUID() + SPARE_ENDING)
    const staged = await upload(this.runtime, key, source, this.stateFolder, false)
    this.notes.documents.push({ key, of: joinKey(this.folder, path) })
    return staged
  }

  async discard({ key }: Staged): Promise<void> {
    await this.runtime.store.remove(key)
  }

  storedPath(key: string): string {
    return pathIn(this.folder, key)
  }
}
