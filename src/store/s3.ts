import { createWriteStream } from 'node:fs'
import { posix } from 'node:path'
import type { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'

import { DeleteObjectCommand, GetObjectCommand, ListObjectsV2Command, PutObjectCommand } from '@aws-sdk/client-s3'

import { codeOf, explain, ExportError, messageOf } from '../common/errors.js'
import type { TempFolder } from '../common/temp-folder.js'
import type { Logger } from '../monitor/logger.js'
import { Bucket, folderPrefix } from './s3-bucket.js'
import type { StoreOptions } from './s3-client.js'
import { httpStatusOf } from './s3-errors.js'
import { S3Staging } from './s3-staging.js'
import { removeOldVersions, UnlistedVersions } from './s3-versions.js'
import { type Content, type StoredEntry, hiddenName, isHidden, joinKey, type Staged, type Store } from './store.js'

/** The object that tests write access. Its name is fixed, so each run removes one that a killed run left. */
const PROBE = hiddenName('probe')

function entryOf(
  key: string,
  bytes: number,
  { LastModified, ETag }: { LastModified?: Date; ETag?: string },
): StoredEntry {
  // only a listing gives the milliseconds
  return { key, bytes, modifiedMs: LastModified && Math.floor(LastModified.getTime() / 1000) * 1000, revision: ETag }
}

/** The store for an S3 bucket. */
export class S3Store implements Store {
  private readonly bucket: Bucket
  private readonly staging: S3Staging
  private isConditional: boolean = true
  private hasProbed: boolean = false
  private hasWarned: boolean = false

  constructor(
    name: string,
    private readonly options: StoreOptions,
    private readonly temp: TempFolder,
    private readonly log: Logger,
  ) {
    this.bucket = new Bucket(name, options.s3)
    this.staging = new S3Staging(this.bucket, temp)
  }

  locate(key: string): string {
    return this.bucket.locate(key)
  }

  async list(folder: string, depth: 'shallow' | 'deep', start: string = ''): Promise<StoredEntry[]> {
    const pages = await this.bucket.listPages(folder, start, depth)
    const entries = pages.flatMap(({ Contents = [] }) => Contents.map(each => entryOf(each.Key!, each.Size!, each)))
    // S3 Express lists in no order
    return entries
      .filter(({ key }) => key.startsWith(folderPrefix(folder) + start) && !isHidden(key))
      .sort((a, b) => (a.key < b.key ? -1 : 1))
  }

  async folders(folder: string): Promise<string[]> {
    const pages = await this.bucket.listPages(folder, '', 'shallow')
    return pages.flatMap(({ CommonPrefixes = [] }) => CommonPrefixes.map(({ Prefix }) => posix.basename(Prefix!)))
  }

  async stat(key: string): Promise<StoredEntry | undefined> {
    const found = await this.bucket.head(key)
    return found && entryOf(key, found.ContentLength!, found)
  }

  async read(key: string, range?: { start: number; end: number }): Promise<Buffer | undefined> {
    return this.bucket.ifPresent(key, async () => {
      const Range = range && `bytes=${range.start}-${range.end - 1}`
      const { Body } = await this.bucket.client.send(new GetObjectCommand({ ...this.bucket.at(key), Range }))
      return Buffer.from(await Body!.transformToByteArray())
    })
  }

  async fetch(key: string, path: string): Promise<boolean> {
    return (
      (await this.bucket.ifPresent(key, async () => {
        const { Body } = await this.bucket.client.send(new GetObjectCommand(this.bucket.at(key)))
        await pipeline(Body as Readable, createWriteStream(path)).catch(error => {
          throw codeOf(error) === 'ENOSPC' ? explain(error, `Cannot download ${this.locate(key)}`) : error
        })
        return true
      })) ?? false
    )
  }

  /** Only the first call writes, since health checks call this often and a versioned bucket keeps every write. */
  async probe(folder: string): Promise<void> {
    if (this.hasProbed) {
      const query = { Bucket: this.bucket.name, Prefix: folderPrefix(folder), MaxKeys: 1 }
      await this.bucket.call(folder, () => this.bucket.client.send(new ListObjectsV2Command(query)))
      return
    }
    const probe = this.bucket.at(joinKey(folder, PROBE))
    await this.bucket.call(folder, async () => {
      await this.bucket.client.send(new PutObjectCommand({ ...probe, Body: Buffer.from('access check') }))
      await this.bucket.client.send(new DeleteObjectCommand(probe))
    })
    this.hasProbed = true
  }

  async put(key: string, body: Buffer): Promise<void> {
    await this.bucket.put(key, body)
  }

  async create(key: string, body: Buffer): Promise<boolean> {
    if (this.isConditional) return this.bucket.call(key, () => this.putIfAbsent(key, body))
    if (await this.stat(key)) return false
    await this.put(key, body)
    return true
  }

  async checkCreate(key: string, body: Buffer): Promise<void> {
    const isHonoured = await this.bucket.call(key, () =>
      this.putIfAbsent(key, body).then(
        wasWritten => !wasWritten,
        error => (httpStatusOf(error) === 501 ? false : Promise.reject(error)),
      ),
    )
    if (!isHonoured && !this.options.singleWriter) {
      throw new ExportError(
        `The server of ${this.locate('')} does not honour If-None-Match, so two exports at once could lose or repeat rows. Upgrade it, or make sure that only one export at a time writes these tables and pass --single-writer.`,
      )
    }
    this.isConditional = isHonoured
  }

  async copy(from: string, key: string): Promise<boolean> {
    return this.bucket.copy(from, key).catch(async (error: Error) => {
      // one request copies at most 5 GiB
      if (!/^(InvalidRequest|EntityTooLarge)$/.test(((error.cause as Error | undefined) ?? error).name)) throw error
      return (await this.publish([await this.stageFullCopy(from, key, posix.dirname(key))])).length === 0
    })
  }

  async remove(key: string): Promise<void> {
    await this.bucket.remove(key)
  }

  async removeOldVersions(folder: string, start: string, owns: (key: string) => boolean): Promise<void> {
    await removeOldVersions(this.bucket, folderPrefix(folder) + start, owns).catch(async error => {
      if (!(error instanceof UnlistedVersions)) throw error
      // a bucket without versioning needs no right to list them, and its objects have no version
      const { key } = (await this.list(folder, 'deep', start)).findLast(each => owns(each.key)) ?? {}
      if (key === undefined || (await this.bucket.head(key))?.VersionId) throw error
    })
  }

  async stage(key: string, content: Content, folder: string): Promise<Staged> {
    return this.staging.stage(key, content, folder)
  }

  async stageFullCopy(from: string, key: string, folder: string): Promise<Staged> {
    const file = this.temp.path()
    if (!(await this.fetch(from, file)))
      throw new ExportError(`${this.locate(from)} was removed while it was copied. Run again.`)
    return this.stage(key, { file }, folder)
  }

  async publish(files: Staged[]): Promise<Staged[]> {
    return this.staging.publish(files)
  }

  async discard(staged: Staged): Promise<void> {
    await this.staging.discard(staged)
  }

  async discardLeftovers(folder: string, owns: (key: string, ageMs: number) => boolean, sole: boolean): Promise<void> {
    const aborting = this.staging.abortUploads(folder, owns).catch(error => {
      if (!this.hasWarned) this.log.warn(`Any uploads that killed runs left stay in the bucket. ${messageOf(error)}`)
      this.hasWarned = true
    })
    await Promise.all([aborting, sole && this.staging.removeHidden(folder)])
  }

  close(): void {
    this.bucket.client.destroy()
  }

  private async putIfAbsent(key: string, body: Buffer): Promise<boolean> {
    const { bucket } = this
    return bucket.client.send(new PutObjectCommand({ ...bucket.at(key), Body: body, IfNoneMatch: '*' })).then(
      () => true,
      error => (httpStatusOf(error) === 412 ? false : Promise.reject(error)),
    )
  }
}
