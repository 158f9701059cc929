// Stages files in a bucket. It must become impossible to publish a staged file once another run has published or
// discarded it, or a paused writer could bring back a file that has since been removed. That rules out a plain PUT
// after the commit.
import { randomUUID } from 'node:crypto'
import { createReadStream, existsSync, readFileSync, statSync } from 'node:fs'
import { isAbsolute, posix } from 'node:path'
import type { Readable } from 'node:stream'

import {
  AbortMultipartUploadCommand,
  CompleteMultipartUploadCommand,
  ListMultipartUploadsCommand,
  type ListMultipartUploadsOutput,
  ListPartsCommand,
} from '@aws-sdk/client-s3'

import { crc32 } from '../common/checksum.js'
import { explain } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { removePath, type TempFolder } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import { makePipe, throughPipe } from './pipe.js'
import { type Bucket, folderPrefix } from './s3-bucket.js'
import { httpStatusOf } from './s3-errors.js'
import { PART_BYTES, stageUpload, TOKEN, uploadOf } from './s3-upload.js'
import {
  ChangedCopyError,
  type Content,
  HIDDEN_START,
  hiddenName,
  isHidden,
  joinKey,
  MissingCopyError,
  type Staged,
  STATE_FOLDER,
} from './store.js'

/**
 * Small files are staged as hidden objects only once this many files wait, since a versioned bucket keeps each for
 * good.
 */
const MANY_FILES = 32
const SMALL_BYTES = MIB

/** The key of the hidden object, if the file was staged as one. */
const hiddenKeyOf = ({ key, handle }: Staged): string | undefined =>
  !isAbsolute(handle) && isHidden(handle) ? posix.join(posix.dirname(key), handle) : undefined

function newHidden(key: string, folder: string): { key: string; hidden: string; handle: string; token: string } {
  const token = randomUUID()
  const hidden = joinKey(folder, hiddenName(token))
  return { key, hidden, token, handle: posix.relative(`/${posix.dirname(key)}`, `/${hidden}`) }
}

/**
 * The three ways in which a file waits to be published in a bucket. Its handle tells which.
 *
 * - As a multipart upload that has not been completed, which takes three requests.
 * - As a hidden object, which is copied and then deleted along with many others. That takes two.
 * - On the local disk, if no commit record will name it. That takes one.
 */
export class S3Staging {
  private readonly idlePipes: string[] = []
  private waiting: number = 0

  constructor(
    private readonly bucket: Bucket,
    private readonly temp: TempFolder,
  ) {}

  async stage(key: string, content: Content, folder: string): Promise<Staged> {
    const isOneOfMany = ++this.waiting > MANY_FILES && content.holdBytes === undefined
    if ('copyOf' in content) return this.hideCopy(key, content.copyOf, content.revision, folder)
    if ('write' in content && content.streamed) {
      const pipe = this.idlePipes.pop() ?? (await makePipe(this.temp.path()))
      const staged = await throughPipe(pipe, content.write, body => this.upload(key, body))
      this.idlePipes.push(pipe)
      return staged
    }
    const file = 'file' in content ? content.file : this.temp.path()
    let staysLocal = false
    try {
      if ('write' in content)
        await content
          .write(file, () => 0)
          .catch(error => Promise.reject(explain(error, 'Cannot write in the temporary folder')))
      const { size } = statSync(file)
      if (size > PART_BYTES) return await this.upload(key, createReadStream(file, { highWaterMark: MIB }))
      if ((staysLocal = size < (content.holdBytes ?? 0))) return { key, bytes: size, handle: file }
      const body = readFileSync(file)
      return await (isOneOfMany && size <= SMALL_BYTES ? this.hide(key, body, folder) : this.upload(key, [body]))
    } finally {
      if (!staysLocal) await removePath(file)
    }
  }

  /** Publishes staged files, and returns those that no longer exist. */
  async publish(files: Staged[]): Promise<Staged[]> {
    const isPublished = await mapSettled(files, 16, file => this.publishOne(file))
    await this.bucket.removeAll(files.flatMap(file => hiddenKeyOf(file) ?? []))
    this.waiting = Math.max(this.waiting - files.length, 0)
    return files.filter((_, index) => !isPublished[index])
  }

  async discard(file: Staged): Promise<void> {
    const hidden = hiddenKeyOf(file)
    this.waiting = Math.max(this.waiting - 1, 0)
    if (hidden) await this.bucket.remove(hidden)
    else if (isAbsolute(file.handle)) await removePath(file.handle)
    else await this.abort(file.key, uploadOf(file.handle).UploadId)
  }

  async removeHidden(folder: string): Promise<void> {
    const pages = await this.bucket.listPages(folder, HIDDEN_START, 'shallow')
    await this.bucket.removeAll(pages.flatMap(({ Contents = [] }) => Contents.map(({ Key }) => Key!)).filter(isHidden))
  }

  async abortUploads(folder: string, owns: (key: string, ageMs: number) => boolean): Promise<void> {
    const { bucket } = this
    // uploads are listed by their final keys, which lie beside the state folder and not in it
    const Prefix = folder.endsWith(STATE_FOLDER) ? folder.slice(0, -STATE_FOLDER.length) : folderPrefix(folder)
    let page: ListMultipartUploadsOutput | undefined
    do {
      const query = {
        Bucket: bucket.name,
        Prefix,
        KeyMarker: page?.NextKeyMarker,
        UploadIdMarker: page?.NextUploadIdMarker,
      }
      page = await bucket.call(folder, () => bucket.client.send(new ListMultipartUploadsCommand(query)))
      for (const { Key, UploadId, Initiated } of page.Uploads ?? []) {
        if (owns(Key!, Date.now() - Number(Initiated))) await this.abort(Key!, UploadId!)
      }
    } while (page.IsTruncated)
  }

  /** Starts a multipart upload. Only its single requests are retried, since a stream cannot be read twice. */
  private async upload(key: string, body: Readable | Buffer[]): Promise<Staged> {
    const { bucket } = this
    return stageUpload(bucket.client, bucket.at(key), body).catch(error => bucket.fail(key, error))
  }

  private async hide(key: string, body: Buffer, folder: string): Promise<Staged> {
    const { hidden, ...staged } = newHidden(key, folder)
    await this.bucket.put(hidden, body, { [TOKEN]: staged.token })
    return { ...staged, bytes: body.length, crc32: crc32(body) }
  }

  /** No byte passes through this machine. */
  private async hideCopy(key: string, from: string, revision: string | undefined, folder: string): Promise<Staged> {
    const [{ bucket }, { hidden, ...staged }] = [this, newHidden(key, folder)]
    const found = await bucket.head(from)
    if (found && revision !== undefined && found.ETag !== revision) throw new ChangedCopyError(bucket.locate(from))
    if (!found || !(await bucket.copy(from, hidden, { [TOKEN]: staged.token })))
      throw new MissingCopyError(bucket.locate(from))
    return { ...staged, bytes: found.ContentLength! }
  }

  private async publishOne(file: Staged): Promise<boolean> {
    const { bucket } = this
    const { key, bytes, handle, token } = file
    if (isAbsolute(handle)) {
      // if the local file is gone, an earlier call has uploaded it
      if (existsSync(handle)) await bucket.put(key, readFileSync(handle))
      await removePath(handle)
      return true
    }
    const hidden = hiddenKeyOf(file)
    if (await (hidden ? bucket.copy(hidden, key) : this.complete(file))) return true
    // The staged file is gone, perhaps because another run has published it. The token confirms that, since an older
    // file under this key could have the same size.
    const found = await bucket.head(key)
    return found?.ContentLength === bytes && (!token || found.Metadata?.[TOKEN] === token)
  }

  /** Completes an upload, or returns false if it is no longer open. */
  private async complete({ key, handle }: Staged): Promise<boolean> {
    const { bucket } = this
    const { UploadId, MultipartUpload } = uploadOf(handle)
    const command = new CompleteMultipartUploadCommand({ ...bucket.at(key), UploadId, MultipartUpload })
    try {
      await bucket.call(key, () => bucket.client.send(command))
      return true
    } catch (error) {
      // servers differ in what they answer for an upload that is already complete or aborted
      const isOpen =
        httpStatusOf((error as Error).cause ?? error) !== 404 &&
        (await bucket.ifPresent(key, () =>
          bucket.client.send(new ListPartsCommand({ ...bucket.at(key), UploadId, MaxParts: 1 })),
        ))
      if (isOpen) throw error
      return false
    }
  }

  private async abort(key: string, UploadId: string): Promise<void> {
    const { bucket } = this
    await bucket.ifPresent(key, () =>
      bucket.client.send(new AbortMultipartUploadCommand({ ...bucket.at(key), UploadId })),
    )
  }
}
