// Lets a run reach the places that a catalog has chosen for its tables, besides its own output.
import { ExportError, quoted } from '../common/errors.js'
import { groupBy, mapSettled } from '../common/tasks.js'
import type { TempFolder } from '../common/temp-folder.js'
import type { Logger } from '../monitor/logger.js'
import { openStore } from './open.js'
import type { BucketOptions, StoreOptions } from './s3-client.js'
import type { Content, Staged, Store, StoredEntry } from './store.js'

const FILE_SCHEME = 'file://'

/** A store, and what its keys lack of the URLs that stand for them. */
interface Mount {
  store: Store
  prefix: string
}

/** A key that is a URL leads to the store that is mounted there, and any other to that of the output. */
export class MountingStore implements Store {
  private readonly mounts: Map<string, Mount> = new Map()
  private readonly own: Mount

  constructor(
    store: Store,
    private readonly options: StoreOptions,
    private readonly temp: TempFolder,
    private readonly log: Logger,
  ) {
    this.own = { store, prefix: '' }
  }

  /** Gives the key for an absolute path or an `s3://` URL. `access` replaces the run's options for S3 there. */
  async mount(location: string, access?: BucketOptions): Promise<string> {
    const url = location.startsWith('/') ? FILE_SCHEME + location : location
    if (this.mounts.has(url)) return url
    const options = { ...this.options, s3: { ...this.options.s3, ...access } }
    const { store, root } = await openStore(location, options, this.temp, this.log)
    if (!root || store.locate(root) !== location)
      throw new ExportError(`The location ${quoted(location)} has an empty or relative part. Give the catalog another.`)
    if (this.mounts.has(url)) store.close()
    else this.mounts.set(url, { store, prefix: url.slice(0, -root.length) })
    return url
  }

  locate(key: string): string {
    return this.at(key, (store, own) => store.locate(own))
  }

  async list(folder: string, depth: 'shallow' | 'deep', start?: string): Promise<StoredEntry[]> {
    const entries = await this.at(folder, (store, own) => store.list(own, depth, start))
    return this.mountOf(folder) === this.own ? entries : entries.map(entry => this.outside(folder, entry))
  }

  async folders(folder: string): Promise<string[]> {
    return this.at(folder, (store, own) => store.folders(own))
  }

  async stat(key: string): Promise<StoredEntry | undefined> {
    const entry = await this.at(key, (store, own) => store.stat(own))
    return entry && { ...entry, key }
  }

  async read(key: string, range?: { start: number; end: number }): Promise<Buffer | undefined> {
    return this.at(key, (store, own) => store.read(own, range))
  }

  async fetch(key: string, path: string): Promise<boolean> {
    return this.at(key, (store, own) => store.fetch(own, path))
  }

  async probe(folder: string): Promise<void> {
    return this.at(folder, (store, own) => store.probe(own))
  }

  async put(key: string, body: Buffer): Promise<void> {
    return this.at(key, (store, own) => store.put(own, body))
  }

  async create(key: string, body: Buffer): Promise<boolean> {
    return this.at(key, (store, own) => store.create(own, body))
  }

  async checkCreate(key: string, body: Buffer): Promise<void> {
    return this.at(key, (store, own) => store.checkCreate(own, body))
  }

  async copy(from: string, key: string): Promise<boolean> {
    return this.at(key, (store, own) => store.copy(this.inside(from), own))
  }

  async remove(key: string): Promise<void> {
    return this.at(key, (store, own) => store.remove(own))
  }

  async removeOldVersions(folder: string, start: string, owns: (key: string) => boolean): Promise<void> {
    const { prefix } = this.mountOf(folder)
    return this.at(folder, (store, own) => store.removeOldVersions(own, start, key => owns(prefix + key)))
  }

  async stage(key: string, content: Content, folder: string): Promise<Staged> {
    const inner = 'copyOf' in content ? { ...content, copyOf: this.inside(content.copyOf) } : content
    return this.outside(key, await this.at(key, (store, own) => store.stage(own, inner, this.inside(folder))))
  }

  async stageFullCopy(from: string, key: string, folder: string): Promise<Staged> {
    const staged = await this.at(key, (store, own) => store.stageFullCopy(this.inside(from), own, this.inside(folder)))
    return this.outside(key, staged)
  }

  async publish(files: Staged[]): Promise<Staged[]> {
    if (files.every(({ key }) => this.mountOf(key) === this.own)) return this.own.store.publish(files)
    const groups = groupBy(files, ({ key }) => this.mountOf(key))
    const lost = await mapSettled(groups, 1, async ([{ store }, own]) => {
      const failed = await store.publish(own.map(file => ({ ...file, key: this.inside(file.key) })))
      return failed.map(file => this.outside(own[0].key, file))
    })
    return lost.flat()
  }

  async discard(staged: Staged): Promise<void> {
    return this.at(staged.key, (store, key) => store.discard({ ...staged, key }))
  }

  async discardLeftovers(folder: string, owns: (key: string, ageMs: number) => boolean, sole: boolean): Promise<void> {
    const { prefix } = this.mountOf(folder)
    return this.at(folder, (store, own) => store.discardLeftovers(own, (key, ageMs) => owns(prefix + key, ageMs), sole))
  }

  close(): void {
    for (const { store } of [this.own, ...this.mounts.values()]) store.close()
  }

  private mountOf(key: string): Mount {
    for (let url = key; url.includes('://'); url = url.slice(0, url.lastIndexOf('/')))
      if (this.mounts.has(url)) return this.mounts.get(url)!
    return this.own
  }

  /** A key as its own store has it. */
  private inside(key: string): string {
    return key.slice(this.mountOf(key).prefix.length)
  }

  /** A file that the store of `place` has named, with the key that it has here. */
  private outside<T extends { key: string }>(place: string, file: T): T {
    return { ...file, key: this.mountOf(place).prefix + file.key }
  }

  private at<T>(key: string, call: (store: Store, key: string) => T): T {
    return call(this.mountOf(key).store, this.inside(key))
  }
}
