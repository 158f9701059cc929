import { randomUUID } from 'node:crypto'
import { readFile, rename, symlink, truncate, writeFile } from 'node:fs/promises'

import { removePath, sizeSoFar, type TempFolder } from '../common/temp-folder.js'
import { isHeartbeat } from './lease.js'
import { type Content, type Entry, joinKey, type Staged, type Store } from './store.js'

/** A file that the dry run has written: a path in the temporary folder, or the key of the real file that it copies. */
type DryRunFile = { bytes: number } & ({ path: string } | { of: string })

/**
 * A store for a dry run. It reads the real store and keeps its own changes in the temporary folder. It hides the
 * heartbeats of leases, so that a running export does not block it.
 */
export class DryRunStore implements Store {
  /** Null marks a file that has been removed. */
  private readonly changed: Map<string, DryRunFile | null> = new Map()
  private readonly staged: Map<string, DryRunFile> = new Map()

  constructor(
    private readonly real: Store,
    private readonly temp: TempFolder,
  ) {}

  locate(key: string): string {
    return this.real.locate(key)
  }

  async list(folder: string, depth: 'shallow' | 'deep', start: string = ''): Promise<Entry[]> {
    const stored = (await this.real.list(folder, depth, start)).filter(({ key }) => !this.changed.has(key))
    const own = this.below(folder).filter(
      ({ path }) => path.startsWith(start) && (depth === 'deep' || !path.includes('/')),
    )
    return [...stored, ...own].sort((a, b) => (a.key < b.key ? -1 : 1))
  }

  async folders(folder: string): Promise<string[]> {
    const own = this.below(folder).flatMap(({ path }) => /^[^/]+(?=\/)/.exec(path) ?? [])
    return [...new Set([...(await this.real.folders(folder)), ...own])]
  }

  async stat(key: string): Promise<Entry | undefined> {
    const own = this.changed.get(key)
    return own ? { key, bytes: own.bytes } : own === null ? undefined : this.real.stat(key)
  }

  async read(key: string, range?: { start: number; end: number }): Promise<Buffer | undefined> {
    const file = this.find(key)
    if (!file) return undefined
    return 'of' in file
      ? this.real.read(file.of, range)
      : (await readFile(file.path)).subarray(range?.start, range?.end)
  }

  async fetch(key: string, path: string): Promise<boolean> {
    const file = this.find(key)
    if (!file) return false
    return 'of' in file ? this.real.fetch(file.of, path) : symlink(file.path, path).then(() => true)
  }

  async put(key: string, body: Buffer): Promise<void> {
    const path = this.temp.path()
    await writeFile(path, body)
    this.changed.set(key, { path, bytes: body.length })
  }

  async create(key: string, body: Buffer): Promise<boolean> {
    return !(await this.stat(key)) && this.put(key, body).then(() => true)
  }

  async copy(from: string, key: string): Promise<boolean> {
    const bytes = (await this.stat(from))?.bytes
    if (bytes !== undefined) this.changed.set(key, { ...this.find(from)!, bytes })
    return bytes !== undefined
  }

  async remove(key: string): Promise<void> {
    this.changed.set(key, null)
  }

  async stage(key: string, content: Content): Promise<Staged> {
    if ('copyOf' in content) return this.stageFullCopy(content.copyOf, key)
    const path = this.temp.path()
    const size = (): number => sizeSoFar(path)
    await ('file' in content ? rename(content.file, path) : content.write(path, size))
    const bytes = size()
    // streamed files are never read back, and those of a whole database would fill the temporary folder
    if ('write' in content && content.streamed) await truncate(path)
    return this.hold(key, { path, bytes })
  }

  async stageFullCopy(from: string, key: string): Promise<Staged> {
    return this.hold(key, { ...this.find(from)!, bytes: (await this.stat(from))!.bytes })
  }

  /** Ignores files that a real run has staged, since a dry run must not publish them. */
  async publish(files: Staged[]): Promise<Staged[]> {
    for (const { key, handle } of files) if (this.staged.has(handle)) this.changed.set(key, this.staged.get(handle)!)
    return []
  }

  async discard({ handle }: Staged): Promise<void> {
    const file = this.staged.get(handle)
    if (file && 'path' in file) await removePath(file.path)
  }

  async removeOldVersions(): Promise<void> {}

  async probe(): Promise<void> {}

  async checkCreate(): Promise<void> {}

  async discardLeftovers(): Promise<void> {}

  close(): void {
    this.real.close()
  }

  private find(key: string): DryRunFile | null {
    if (this.changed.has(key)) return this.changed.get(key)!
    return isHeartbeat(key) ? null : { of: key, bytes: NaN }
  }

  private hold(key: string, file: DryRunFile): Staged {
    const handle = randomUUID()
    this.staged.set(handle, file)
    return { key, bytes: file.bytes, handle }
  }

  private below(folder: string): (Entry & { path: string })[] {
    const prefix = folder && `${joinKey(folder)}/`
    return [...this.changed].flatMap(([key, file]) =>
      file && key.startsWith(prefix) ? [{ key, bytes: file.bytes, path: key.slice(prefix.length) }] : [],
    )
  }
}
