import {
  closeSync,
  type Dirent,
  existsSync,
  linkSync,
  lstatSync,
  openSync,
  readSync,
  realpathSync,
  renameSync,
  type Stats,
  statSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs'
import { copyFile, link, readdir, readFile, unlink } from 'node:fs/promises'
import { posix, relative } from 'node:path'

import { checksumOf } from '../common/checksum.js'
import { codeOf, explain, ExportError, quoted } from '../common/errors.js'
import { isAbandoned, ownTag } from '../common/process-id.js'
import { sizeSoFar } from '../common/temp-folder.js'
import { ifPresent, makeFolder, move, sync, syncFolders, syncWhileWritten } from './disk.js'
import { checkNoBrokenLink, checkNoLinks, type OnBrokenLink } from './links.js'
import {
  isRecord,
  type Content,
  type StoredEntry,
  hiddenName,
  isHidden,
  joinKey,
  MissingCopyError,
  type Staged,
  type Store,
} from './store.js'

/** Marks the hidden file of a `put`. Other runs put heartbeats into a writer's folder, so even a sole writer leaves it. */
const PUT_MARK = '.put'

const contentOf = (body: Buffer): Content => ({ write: async path => writeFileSync(path, body), holdBytes: 0 })

export function localEntry(key: string, { size, mtimeMs, ino, ctimeMs }: Stats): StoredEntry {
  return { key, bytes: size, modifiedMs: mtimeMs, inode: ino, revision: String(ctimeMs) }
}

/**
 * The store for a local disk. A staged file has a hidden name and is published by renaming it. Calls that only touch
 * names are synchronous, since with thousands of files Node's thread pool would be slower.
 */
export class LocalStore implements Store {
  /**
   * Folders with staged files that are not synced yet. They are synced together, before a commit record names the
   * files.
   */
  private readonly unsynced: Set<string> = new Set()
  private syncing?: Promise<void>
  private lastChecked?: string

  /** `root` is the folder that the user named. */
  constructor(
    private readonly root: string,
    private readonly onBrokenLink?: OnBrokenLink,
  ) {}

  locate(key: string): string {
    return key
  }

  async list(folder: string, depth: 'shallow' | 'deep', start: string = ''): Promise<StoredEntry[]> {
    const names = (await this.ifThere(folder, 'list', () => readdir(folder, { recursive: depth === 'deep' }))) ?? []
    const stale = new Set<string>()
    const entries = names
      .filter(name => name.startsWith(start))
      .sort()
      .flatMap(name => {
        const key = joinKey(folder, name.split(process.platform === 'win32' ? '\\' : '/').join('/'))
        const found = depth === 'deep' ? this.follow(key) : statSync(key, { throwIfNoEntry: false })
        // Node gives U+FFFD for the bytes of such a name, which then leads nowhere
        if (!found && depth === 'deep' && name.includes('\uFFFD'))
          throw new ExportError(`The name of ${quoted(key)} is not UTF-8, so it cannot be read. Rename it.`)
        if (!found && isRecord(key) && !lstatSync(key, { throwIfNoEntry: false })) stale.add(posix.dirname(key))
        return found?.isFile() && !isHidden(key) ? [localEntry(key, found)] : []
      })
    if (stale.size === 0) return entries
    // a record that has gone meanwhile has a successor, without which its table would seem to have no state
    const fresh = await Promise.all([...stale].map(each => this.list(each, 'shallow', each === folder ? start : '')))
    const others = entries.filter(({ key }) => !stale.has(posix.dirname(key)))
    return [...others, ...fresh.flat()].sort((a, b) => (a.key < b.key ? -1 : 1))
  }

  async folders(folder: string): Promise<string[]> {
    const entries = await this.ifThere(folder, 'list', () => readdir(folder, { withFileTypes: true }))
    const isFolder = (entry: Dirent): boolean =>
      entry.isSymbolicLink() ? Boolean(this.follow(joinKey(folder, entry.name))?.isDirectory()) : entry.isDirectory()
    return entries?.filter(isFolder).map(({ name }) => name) ?? []
  }

  async stat(key: string): Promise<StoredEntry | undefined> {
    const found = this.explainedSync(key, 'read', () => statSync(key, { throwIfNoEntry: false }))
    return found?.isFile() ? localEntry(key, found) : undefined
  }

  async read(key: string, range?: { start: number; end: number }): Promise<Buffer | undefined> {
    if (!range) return this.ifThere(key, 'read', () => readFile(key))
    return this.explainedSync(key, 'read', () => {
      const [file, bytes] = [openSync(key, 'r'), Buffer.alloc(range.end - range.start)]
      try {
        readSync(file, bytes, 0, bytes.length, range.start)
        return bytes
      } finally {
        closeSync(file)
      }
    })
  }

  async fetch(key: string, path: string): Promise<boolean> {
    if (!(await this.stat(key))) return false
    symlinkSync(key, path)
    return true
  }

  async probe(folder: string): Promise<void> {
    const staged = await this.stage(folder, contentOf(Buffer.from('access check')), folder).catch((error: Error) => {
      // the user never chose the probe's file name, so the message shows only the folder
      throw Object.assign(error, { message: error.message.replace(/\/\.export-parquet-[\w-]+\.tmp/g, '') })
    })
    await this.discard(staged)
    await this.discardLeftovers(folder, undefined, false)
  }

  async put(key: string, body: Buffer): Promise<void> {
    await this.publish([await this.stage(key, contentOf(body), posix.dirname(key), PUT_MARK)])
  }

  async create(key: string, body: Buffer): Promise<boolean> {
    const folder = posix.dirname(key)
    await this.syncStaged([])
    const { hidden, changed } = await this.writeHidden(key, contentOf(body), folder)
    try {
      linkSync(hidden, key)
      await syncFolders(changed)
      return true
    } catch (error) {
      // ENOENT: a writer that took over the table has removed the hidden file as a leftover
      if (codeOf(error) === 'EEXIST' || codeOf(error) === 'ENOENT') return false
      throw explain(error, `Cannot write ${key}`)
    } finally {
      await this.remove(hidden)
    }
  }

  async checkCreate(): Promise<void> {}

  /** Makes a hard link, which is as good as a copy because a published file never changes. */
  async copy(from: string, key: string): Promise<boolean> {
    return (await this.explained(key, 'write', ifPresent(link(from, key).then(() => true)))) ?? false
  }

  async remove(key: string): Promise<void> {
    if (key.endsWith('.parquet')) checkNoLinks(this, [key])
    this.explainedSync(key, 'remove', () => unlinkSync(key))
  }

  async removeOldVersions(): Promise<void> {}

  async stage(key: string, content: Content, folder: string, mark?: string): Promise<Staged> {
    const { hidden, changed, crc32 } = await this.writeHidden(key, content, folder, mark)
    for (const each of changed) this.unsynced.add(each)
    return { key, bytes: statSync(hidden).size, handle: posix.relative(posix.dirname(key), hidden), crc32 }
  }

  async stageFullCopy(from: string, key: string, folder: string): Promise<Staged> {
    return this.stage(key, { write: path => copyFile(from, path) }, folder)
  }

  async publish(files: Staged[]): Promise<Staged[]> {
    const renamed = new Set<string>()
    const changed = files.flatMap(({ key, handle }) => {
      try {
        const folders = makeFolder(posix.dirname(key))
        const hidden = posix.join(folders[0], handle)
        if (existsSync(key)) this.checkCase(key)
        if (!statSync(hidden, { throwIfNoEntry: false })) return folders
        renameSync(hidden, key)
        renamed.add(key)
        return folders
      } catch (error) {
        // another run that finishes the same commit has renamed the file first
        if (codeOf(error) === 'ENOENT') return []
        throw explain(error, `Cannot write ${key}`)
      }
    })
    await this.syncStaged(changed)
    // a file that this call did not rename may be an older one of the same size, so its checksum decides
    return files.filter(
      ({ key, bytes, crc32 }) =>
        statSync(key, { throwIfNoEntry: false })?.size !== bytes ||
        (!renamed.has(key) && crc32 !== undefined && checksumOf(key) !== crc32),
    )
  }

  async discard({ key, handle }: Staged): Promise<void> {
    await this.remove(posix.join(posix.dirname(key), handle))
  }

  async discardLeftovers(folder: string, _owns: unknown, sole: boolean): Promise<void> {
    for (const name of (await ifPresent(readdir(folder))) ?? []) {
      if (isHidden(name) && ((sole && !name.includes(PUT_MARK)) || isAbandoned(name)))
        await this.remove(joinKey(folder, name))
    }
  }

  close(): void {}

  /** What lies at a key, or at the end of a link there. A broken link may stand for a table on a disk that is not mounted. */
  private follow(key: string): Stats | undefined {
    const found = statSync(key, { throwIfNoEntry: false })
    // editors keep their locks in hidden links that lead nowhere
    if (!found && !posix.basename(key).startsWith('.')) checkNoBrokenLink(key, this.onBrokenLink)
    return found
  }

  /** macOS and Windows take `User` and `user` for one name, which would mix the files of two tables or event types. */
  private checkCase(key: string): void {
    const wanted = relative(this.root, key).normalize()
    if (wanted.startsWith('..')) return
    const found = relative(realpathSync.native(this.root), realpathSync.native(key)).normalize()
    if (found === wanted || found.toLowerCase() !== wanted.toLowerCase()) return
    throw new ExportError(
      `This disk takes ${quoted(wanted)} for ${quoted(found)}, which exists in ${this.root}. Export the two to different folders.`,
    )
  }

  private async syncStaged(others: string[]): Promise<void> {
    const folders = [...this.unsynced, ...others]
    this.unsynced.clear()
    // another call may still be syncing a folder that this one needs
    const synced = Promise.all([this.syncing, ifPresent(syncFolders(folders))])
    this.syncing = synced.then(
      () => {},
      () => {},
    )
    await synced
  }

  private async writeHidden(
    key: string,
    content: Content,
    folder: string,
    mark: string = '',
  ): Promise<{ hidden: string; changed: string[]; crc32?: number }> {
    const path = joinKey(folder, hiddenName(ownTag() + mark))
    try {
      const changed = makeFolder(folder)
      if (folder !== this.lastChecked) this.checkCase(folder)
      this.lastChecked = folder
      if (existsSync(key)) this.checkCase(key)
      const written = (): number => sizeSoFar(path)
      if ('write' in content) await syncWhileWritten(path, content.write(path, written))
      else if ('file' in content) await move(content.file, path)
      else if (!(await this.copy(content.copyOf, path))) throw new MissingCopyError(content.copyOf)
      // the checksum is computed while the sync waits for the disk
      const checksum = async (): Promise<number | undefined> => ('holdBytes' in content ? undefined : checksumOf(path))
      const [, crc32] = await Promise.all([sync(path, 'r+'), checksum()])
      return { hidden: path, changed, crc32 }
    } catch (error) {
      await unlink(path).catch(() => {})
      throw explain(error, `Cannot write ${key}`)
    }
  }

  /** Runs a synchronous file call and explains its failure. Gives undefined if the file does not exist. */
  private explainedSync<T>(key: string, verb: string, call: () => T): T | undefined {
    try {
      return call()
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return undefined
      throw explain(error, `Cannot ${verb} ${key}`)
    }
  }

  /** Reads what lies at a key, if anything. Most of what a new table looks for is absent, which a failed call is slow to tell. */
  private async ifThere<T>(key: string, verb: string, call: () => Promise<T>): Promise<T | undefined> {
    const found = this.explainedSync(key, verb, () => statSync(key, { throwIfNoEntry: false }))
    return found && this.explained(key, verb, ifPresent(call()))
  }

  private async explained<T>(key: string, verb: string, call: Promise<T>): Promise<T> {
    return call.catch(error => {
      throw explain(error, `Cannot ${verb} ${key}`)
    })
  }
}
