import { statSync } from 'node:fs'
import { copyFile, link, mkdir, open, readdir, readFile, rename, stat, symlink, unlink, writeFile } from 'node:fs/promises'
import { posix } from 'node:path'

import { codeOf, explain } from '../common/errors.js'
import { isAbandoned, ownTag } from '../common/process-id.js'
import { type Content, type Entry, joinKey, type Staged, type Store } from './store.js'

const HIDDEN = /^\.export-parquet-.*\.tmp$/

async function sync(path: string, flags: 'r' | 'r+'): Promise<void> {
  const file = await open(path, flags)
  try {
    await file.sync()
  } finally {
    await file.close()
  }
}

/** A new name lasts through a power cut only once its folder is synced. Windows has no such call. */
async function syncFolder(folder: string): Promise<void> {
  if (process.platform !== 'win32') await sync(folder, 'r')
}

async function makeFolder(folder: string): Promise<void> {
  const first = await mkdir(folder, { recursive: true })
  for (let made = folder; first && made.length >= first.length; made = posix.dirname(made)) await syncFolder(posix.dirname(made))
}

/** The result of a call, or undefined where the file does not exist. */
async function ifPresent<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch(error => {
    if (codeOf(error) !== 'ENOENT') throw error
    return undefined
  })
}

/** Files on disk. A staged file has a hidden name and is published by renaming it. */
export class LocalStore implements Store {
  locate(key: string): string {
    return key
  }

  async list(folder: string, depth: 'shallow' | 'deep'): Promise<Entry[]> {
    const names = await this.step(folder, 'list', ifPresent(readdir(folder, { recursive: depth === 'deep' }))) ?? []
    return names.sort().flatMap(name => {
      const key = joinKey(folder, name.split(process.platform === 'win32' ? '\\' : '/').join('/'))
      const found = statSync(key, { throwIfNoEntry: false })
      return found?.isFile() && !HIDDEN.test(posix.basename(key)) ? [{ key, bytes: found.size }] : []
    })
  }

  async size(key: string): Promise<number | undefined> {
    return (await this.step(key, 'read', ifPresent(stat(key))))?.size
  }

  async read(key: string, range?: { start: number, end: number }): Promise<Buffer | undefined> {
    if (!range) return this.step(key, 'read', ifPresent(readFile(key)))
    const file = await this.step(key, 'read', ifPresent(open(key)))
    const length = range.end - range.start
    return file?.read(Buffer.alloc(length), 0, length, range.start).then(read => read.buffer).finally(() => file.close())
  }

  async fetch(key: string, path: string): Promise<boolean> {
    if (await this.size(key) === undefined) return false
    await symlink(key, path)
    return true
  }

  async put(key: string, body: Buffer): Promise<void> {
    await this.publish(await this.stage(key, path => writeFile(path, body), posix.dirname(key)))
  }

  async create(key: string, body: Buffer): Promise<boolean> {
    const folder = posix.dirname(key)
    const hidden = await this.writeHidden(key, path => writeFile(path, body), folder)
    try {
      await link(hidden, key)
      await syncFolder(folder)
      return true
    } catch (error) {
      // a writer that took over may also have cleared the hidden file away
      if (codeOf(error) === 'EEXIST' || codeOf(error) === 'ENOENT') return false
      throw explain(error, `Cannot write ${key}`)
    } finally {
      await this.remove(hidden)
    }
  }

  async remove(key: string): Promise<void> {
    await this.step(key, 'remove', ifPresent(unlink(key)))
  }

  async stage(key: string, content: Content, folder: string): Promise<Staged> {
    const hidden = await this.writeHidden(key, content, folder)
    await syncFolder(folder)
    return { key, bytes: statSync(hidden).size, handle: posix.relative(posix.dirname(key), hidden) }
  }

  async publish({ key, bytes, handle }: Staged): Promise<boolean> {
    const folder = posix.dirname(key)
    await this.step(key, 'write', makeFolder(folder))
    await this.step(key, 'write', ifPresent(rename(posix.join(folder, handle), key)))
    await syncFolder(folder)
    return await this.size(key) === bytes
  }

  async discard({ key, handle }: Staged): Promise<void> {
    await this.remove(posix.join(posix.dirname(key), handle))
  }

  async discardLeftovers(folder: string, _owns: unknown, sole: boolean): Promise<void> {
    for (const name of await ifPresent(readdir(folder)) ?? []) {
      if (HIDDEN.test(name) && (sole || isAbandoned(name))) await this.remove(joinKey(folder, name))
    }
  }

  close(): void {}

  private async writeHidden(key: string, content: Content, folder: string): Promise<string> {
    const path = joinKey(folder, `.export-parquet-${ownTag()}.tmp`)
    try {
      await makeFolder(folder)
      if (typeof content === 'function') await content(path, () => statSync(path, { throwIfNoEntry: false })?.size ?? 0)
      else await copyFile(content.file, path)
      await sync(path, 'r+')
      return path
    } catch (error) {
      await unlink(path).catch(() => {})
      throw explain(error, `Cannot write ${key}`)
    }
  }

  private async step<T>(key: string, verb: string, call: Promise<T>): Promise<T> {
    return call.catch(error => {
      throw explain(error, `Cannot ${verb} ${key}`)
    })
  }
}
