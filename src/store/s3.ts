import { createReadStream, createWriteStream, existsSync, readFileSync, statSync } from 'node:fs'
import { posix } from 'node:path'
import type { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'

import {
  AbortMultipartUploadCommand,
  CompleteMultipartUploadCommand,
  CopyObjectCommand,
  DeleteObjectCommand,
  GetObjectCommand,
  HeadObjectCommand,
  type HeadObjectOutput,
  ListMultipartUploadsCommand,
  type ListMultipartUploadsOutput,
  type ListObjectsV2Output,
  ListObjectsV2Command,
  ListPartsCommand,
  paginateListObjectsV2,
  PutObjectCommand,
  type S3Client,
} from '@aws-sdk/client-s3'
import pRetry from 'p-retry'

import { codeOf, explain, ExportError, messageOf } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { removePath, type TempFolder } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import type { Logger } from '../monitor/logger.js'
import type { StoreOptions } from './open.js'
import { makePipe, throughPipe } from './pipe.js'
import { createClient, isDirectoryBucket } from './s3-client.js'
import { explainS3, type S3Failure, statusOf } from './s3-errors.js'
import { PART_BYTES, stageUpload, TOKEN, uploadOf } from './s3-upload.js'
import { type Content, type Entry, joinKey, type Staged, STATE_FOLDER, type Store } from './store.js'

/** Every run uses this one name, and so removes the probe of a killed one. */
const PROBE = '.export-parquet-probe.tmp'

const prefixOf = (folder: string): string => folder && `${folder}/`

/** The SDK retries neither a conflict nor a body that is cut after its headers. Its own errors have `$metadata`. */
function isWorthRetrying(error: S3Failure): boolean {
  const isCut = !error.$metadata && /^(ECONNRESET|ERR_STREAM_PREMATURE_CLOSE)$/.test(codeOf(error) ?? '')
  return isCut || statusOf(error) === 409
}

function retried<T>(request: () => Promise<T>): Promise<T> {
  return pRetry(request, {
    retries: 4,
    minTimeout: 100,
    randomize: true,
    shouldRetry: ({ error }) => isWorthRetrying(error),
  })
}

/** Objects in one bucket. A staged file is a multipart upload that has not been completed. */
export class S3Store implements Store {
  private readonly client: S3Client
  private readonly idlePipes: string[] = []
  /** Small files that wait on the local disk. Each then takes one request instead of three. */
  private readonly held: Set<string> = new Set()
  private isConditional: boolean = true
  private hasProbed: boolean = false
  private hasWarned: boolean = false

  constructor(
    private readonly bucket: string,
    private readonly options: StoreOptions,
    private readonly temp: TempFolder,
    private readonly log: Logger,
  ) {
    this.client = createClient(bucket, options.s3 ?? {})
  }

  locate(key: string): string {
    return `s3://${this.bucket}/${key}`
  }

  async list(folder: string, depth: 'shallow' | 'deep', start: string = ''): Promise<Entry[]> {
    // S3 Express takes only a folder as the prefix, and lists in no order
    const pages = await this.listPages(folder, isDirectoryBucket(this.bucket) ? '' : start, depth)
    const entries = pages.flatMap(({ Contents = [] }) => Contents.map(({ Key, Size }) => ({ key: Key!, bytes: Size! })))
    return entries
      .filter(({ key }) => key.startsWith(prefixOf(folder) + start))
      .sort((a, b) => (a.key < b.key ? -1 : 1))
  }

  async folders(folder: string): Promise<string[]> {
    const pages = await this.listPages(folder, '', 'shallow')
    return pages.flatMap(({ CommonPrefixes = [] }) => CommonPrefixes.map(({ Prefix }) => posix.basename(Prefix!)))
  }

  async size(key: string): Promise<number | undefined> {
    return (await this.head(key))?.ContentLength
  }

  async read(key: string, range?: { start: number; end: number }): Promise<Buffer | undefined> {
    return this.ifPresent(key, async () => {
      const Range = range && `bytes=${range.start}-${range.end - 1}`
      const { Body } = await this.client.send(new GetObjectCommand({ ...this.at(key), Range }))
      return Buffer.from(await Body!.transformToByteArray())
    })
  }

  async fetch(key: string, path: string): Promise<boolean> {
    return (
      (await this.ifPresent(key, async () => {
        const { Body } = await this.client.send(new GetObjectCommand(this.at(key)))
        await pipeline(Body as Readable, createWriteStream(path)).catch(error => {
          throw codeOf(error) === 'ENOSPC' ? explain(error, `Cannot download ${this.locate(key)}`) : error
        })
        return true
      })) ?? false
    )
  }

  /** Health checks repeat this, and a versioned bucket keeps every write, so only the first call writes. */
  async probe(folder: string): Promise<void> {
    if (this.hasProbed) {
      const query = { Bucket: this.bucket, Prefix: prefixOf(folder), MaxKeys: 1 }
      await this.call(folder, () => this.client.send(new ListObjectsV2Command(query)))
      return
    }
    const probe = this.at(joinKey(folder, PROBE))
    await this.call(folder, async () => {
      await this.client.send(new PutObjectCommand({ ...probe, Body: Buffer.from('access check') }))
      await this.client.send(new DeleteObjectCommand(probe))
    })
    this.hasProbed = true
  }

  async put(key: string, body: Buffer): Promise<void> {
    await this.call(key, () => this.client.send(new PutObjectCommand({ ...this.at(key), Body: body })))
  }

  async create(key: string, body: Buffer): Promise<boolean> {
    if (this.isConditional) return this.call(key, () => this.putIfAbsent(key, body))
    if ((await this.size(key)) !== undefined) return false
    await this.put(key, body)
    return true
  }

  async checkCreate(key: string, body: Buffer): Promise<void> {
    const isHonoured = await this.call(key, () =>
      this.putIfAbsent(key, body).then(
        wasWritten => !wasWritten,
        error => (statusOf(error) === 501 ? false : Promise.reject(error)),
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
    const CopySource = `${this.bucket}/${from}`.split('/').map(encodeURIComponent).join('/')
    const copied = await this.ifPresent(from, () =>
      this.client.send(new CopyObjectCommand({ ...this.at(key), CopySource })).catch(async (error: Error) => {
        // one request copies at most 5 GiB
        if (!/^(InvalidRequest|EntityTooLarge)$/.test(error.name)) throw error
        return this.complete(await this.stageCopy(from, key))
      }),
    )
    return Boolean(copied)
  }

  async remove(key: string): Promise<void> {
    await this.call(key, () => this.client.send(new DeleteObjectCommand(this.at(key))))
  }

  async stage(key: string, content: Content): Promise<Staged> {
    const upload = (body: Readable | Buffer[]): Promise<Staged> =>
      // a stream cannot be read twice, so this is not retried as a whole
      stageUpload(this.client, this.at(key), body).catch(error => this.fail(key, error))
    if ('write' in content && content.streamed) {
      const pipe = this.idlePipes.pop() ?? (await makePipe(this.temp.path()))
      const staged = await throughPipe(pipe, content.write, upload)
      this.idlePipes.push(pipe)
      return staged
    }
    const file = 'file' in content ? content.file : this.temp.path()
    try {
      if ('write' in content) await content.write(file, () => 0)
      const { size } = statSync(file)
      if (size > PART_BYTES) return await upload(createReadStream(file, { highWaterMark: MIB }))
      if (size >= (content.holdBytes ?? 0)) return await upload([readFileSync(file)])
      this.held.add(file)
      return { key, bytes: size, handle: file }
    } finally {
      if (!this.held.has(file)) await removePath(file)
    }
  }

  async stageCopy(from: string, key: string): Promise<Staged> {
    const file = this.temp.path()
    if (!(await this.fetch(from, file)))
      throw new ExportError(`${this.locate(from)} was removed while it was copied. Run again.`)
    return this.stage(key, { file })
  }

  async publish(files: Staged[]): Promise<Staged[]> {
    const completed = await mapSettled(files, 16, async file => {
      if (!this.held.has(file.handle)) return this.complete(file)
      // one that is gone has been sent
      if (existsSync(file.handle)) await this.put(file.key, readFileSync(file.handle))
      await removePath(file.handle)
      return true
    })
    return files.filter((_, index) => !completed[index])
  }

  async discard({ key, handle }: Staged): Promise<void> {
    // a held file goes with the temporary folder
    if (!this.held.has(handle)) await this.abort(key, uploadOf(handle).UploadId)
  }

  async discardLeftovers(folder: string, owns: (key: string, ageMs: number) => boolean): Promise<void> {
    await this.abortUploads(folder, owns).catch(error => {
      if (!this.hasWarned) this.log.warn(`Any uploads that killed runs left stay in the bucket. ${messageOf(error)}`)
      this.hasWarned = true
    })
  }

  close(): void {
    this.client.destroy()
  }

  private async putIfAbsent(key: string, body: Buffer): Promise<boolean> {
    return this.client.send(new PutObjectCommand({ ...this.at(key), Body: body, IfNoneMatch: '*' })).then(
      () => true,
      error => (statusOf(error) === 412 ? false : Promise.reject(error)),
    )
  }

  private async abortUploads(folder: string, owns: (key: string, ageMs: number) => boolean): Promise<void> {
    // an upload is listed under the key it will have, which is beside the state folder
    const Prefix = folder.endsWith(STATE_FOLDER) ? folder.slice(0, -STATE_FOLDER.length) : prefixOf(folder)
    let page: ListMultipartUploadsOutput | undefined
    do {
      const query = {
        Bucket: this.bucket,
        Prefix,
        KeyMarker: page?.NextKeyMarker,
        UploadIdMarker: page?.NextUploadIdMarker,
      }
      page = await this.call(folder, () => this.client.send(new ListMultipartUploadsCommand(query)))
      for (const { Key, UploadId, Initiated } of page.Uploads ?? []) {
        if (owns(Key!, Date.now() - Number(Initiated))) await this.abort(Key!, UploadId!)
      }
    } while (page.IsTruncated)
  }

  private async listPages(folder: string, start: string, depth: 'shallow' | 'deep'): Promise<ListObjectsV2Output[]> {
    const query = {
      Bucket: this.bucket,
      Prefix: prefixOf(folder) + start,
      Delimiter: depth === 'deep' ? undefined : '/',
    }
    return this.call(folder, async () => {
      const pages: ListObjectsV2Output[] = []
      for await (const page of paginateListObjectsV2({ client: this.client }, { ...query })) pages.push(page)
      return pages
    })
  }

  private async complete({ key, bytes, handle, token }: Staged): Promise<boolean> {
    const { UploadId, MultipartUpload } = uploadOf(handle)
    const command = new CompleteMultipartUploadCommand({ ...this.at(key), UploadId, MultipartUpload })
    try {
      await this.call(key, () => this.client.send(command))
      return true
    } catch (error) {
      // servers differ in what they answer for an upload that is already complete or aborted
      const isOpen =
        statusOf((error as Error).cause ?? error) !== 404 &&
        (await this.ifPresent(key, () =>
          this.client.send(new ListPartsCommand({ ...this.at(key), UploadId, MaxParts: 1 })),
        ))
      if (isOpen) throw error
      // the file that was to be replaced may have the same size
      const found = await this.head(key)
      return found?.ContentLength === bytes && (!token || found.Metadata?.[TOKEN] === token)
    }
  }

  private async head(key: string): Promise<HeadObjectOutput | undefined> {
    return this.ifPresent(key, () => this.client.send(new HeadObjectCommand(this.at(key))))
  }

  private async abort(key: string, UploadId: string): Promise<void> {
    await this.ifPresent(key, () => this.client.send(new AbortMultipartUploadCommand({ ...this.at(key), UploadId })))
  }

  private at(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.bucket, Key: key }
  }

  private async call<T>(key: string, request: () => Promise<T>): Promise<T> {
    return retried(request).catch(error => this.fail(key, error))
  }

  private fail(key: string, error: unknown): never {
    const explained = explainS3(error, this.locate(key))
    throw explained === error ? error : Object.assign(explained, { cause: error })
  }

  private async ifPresent<T>(key: string, request: () => Promise<T>): Promise<T | undefined> {
    return this.call(key, () =>
      request().catch(error => {
        if (statusOf(error) !== 404 || (error as Error).name === 'NoSuchBucket') throw error
        return undefined
      }),
    )
  }
}
