import { statSync } from 'node:fs'
import { mkdir, readdir, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'

import { explain } from './errors.js'
import { isAbandoned, ownTag } from './process-id.js'

const PREFIX = 'export-parquet-'

/** A temporary folder for one run, which other users cannot read. */
export class TempFolder {
  private serial: number = 0

  private constructor(private readonly root: string) {}

  /** Makes the folder, and removes those that killed runs left beside it. */
  static async create(): Promise<TempFolder> {
    const parent = resolve(tmpdir())
    const root = join(parent, PREFIX + ownTag())
    await mkdir(root, { mode: 0o700 }).catch(error => {
      throw explain(error, 'Cannot make a temporary folder in TMPDIR')
    })
    const names = await readdir(parent).catch(() => [])
    for (const name of names.filter(name => name.startsWith(PREFIX) && isAbandoned(name))) {
      await removePath(join(parent, name)).catch(() => {})
    }
    return new TempFolder(root)
  }

  /** A path in the folder that nothing uses yet. */
  path(): string {
    return join(this.root, String(this.serial++))
  }

  async remove(): Promise<void> {
    await removePath(this.root)
  }
}

export async function removePath(path: string): Promise<void> {
  await rm(path, { recursive: true, force: true, maxRetries: 3 })
}

/** The size of a file that is being written, and may not be there yet. */
export const sizeSoFar = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0
