import {
  CopyObjectCommand,
  DeleteObjectCommand,
  DeleteObjectsCommand,
  HeadObjectCommand,
  type HeadObjectOutput,
  type ListObjectsV2Output,
  type ObjectIdentifier,
  paginateListObjectsV2,
  PutObjectCommand,
  type S3Client,
} from '@aws-sdk/client-s3'
import pRetry from 'p-retry'

import { codeOf, OutageError } from '../common/errors.js'
import { batches, mapSettled } from '../common/tasks.js'
import { type BucketOptions, createClient, isDirectoryBucket, withBodyMd5 } from './s3-client.js'
import { explainS3, type S3Failure, httpStatusOf } from './s3-errors.js'

/** S3 allows 1,000 keys in a request, but a server handles several smaller requests in parallel. */
const KEYS_PER_DELETE = 250

export const folderPrefix = (folder: string): string => folder && `${folder}/`

/**
 * The failures that the SDK does not retry: a conflict, and a response whose body breaks off. An error without
 * `$metadata` arose after the SDK had returned.
 */
function isWorthRetrying(error: S3Failure): boolean {
  const isCut = !error.$metadata && /^(ECONNRESET|ERR_STREAM_PREMATURE_CLOSE)$/.test(codeOf(error) ?? '')
  // the answer to a copy starts with 200 before the work is done, and may end without a result
  const isUnreadable = httpStatusOf(error) === 200
  return isCut || isUnreadable || httpStatusOf(error) === 409
}

function retried<T>(request: () => Promise<T>): Promise<T> {
  return pRetry(request, {
    retries: 4,
    minTimeout: 100,
    randomize: true,
    shouldRetry: ({ error }) => isWorthRetrying(error),
  })
}

/** The requests to one bucket, retried and with their failures explained. */
export class Bucket {
  readonly client: S3Client

  constructor(
    readonly name: string,
    private readonly options: BucketOptions = {},
  ) {
    this.client = createClient(name, options)
  }

  locate(key: string): string {
    return `s3://${this.name}/${key}`
  }

  at(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.name, Key: key }
  }

  async call<T>(key: string, request: () => Promise<T>): Promise<T> {
    return retried(request).catch(error => this.fail(key, error))
  }

  /** Like `call`, but gives undefined if the key does not exist. */
  async ifPresent<T>(key: string, request: () => Promise<T>): Promise<T | undefined> {
    return this.call(key, () =>
      request().catch(error => {
        if (httpStatusOf(error) !== 404 || (error as Error).name === 'NoSuchBucket') throw error
        return undefined
      }),
    )
  }

  fail(key: string, error: unknown): never {
    const explained = explainS3(error, this.locate(key), Boolean(this.options.credentials))
    throw explained === error ? error : Object.assign(explained, { cause: error })
  }

  async head(key: string): Promise<HeadObjectOutput | undefined> {
    return this.ifPresent(key, () => this.client.send(new HeadObjectCommand(this.at(key))))
  }

  async put(key: string, Body: Buffer, Metadata?: Record<string, string>): Promise<void> {
    await this.call(key, () => this.client.send(new PutObjectCommand({ ...this.at(key), Body, Metadata })))
  }

  /** Copies an object inside the server, and says whether there was one. */
  async copy(from: string, key: string, Metadata?: Record<string, string>): Promise<boolean> {
    const CopySource = `${this.name}/${from}`.split('/').map(encodeURIComponent).join('/')
    const input = { ...this.at(key), CopySource, Metadata, MetadataDirective: Metadata && ('REPLACE' as const) }
    const copied = await this.ifPresent(key, () => this.client.send(new CopyObjectCommand(input))).catch(
      async error => {
        // SeaweedFS answers 400 for a missing source
        if (httpStatusOf((error as Error).cause ?? error) !== 400 || (await this.head(from))) throw error
      },
    )
    return copied !== undefined
  }

  async remove(key: string): Promise<void> {
    // Google's S3 interface answers 404 for a key that is gone already
    await this.ifPresent(key, () => this.client.send(new DeleteObjectCommand(this.at(key))))
  }

  /** What one request for all does not delete is tried key by key. Google's S3 interface has no such request. */
  async removeAll(keys: string[]): Promise<void> {
    const left = await this.tryRemoving(keys.map(Key => ({ Key }))).then(
      refused => refused.map(({ Key }) => Key!),
      error => (error instanceof OutageError ? Promise.reject(error) : keys),
    )
    await mapSettled(left, 16, key => this.remove(key))
  }

  /** Deletes some objects or versions, and returns those that the server has refused to. */
  async tryRemoving(objects: ObjectIdentifier[]): Promise<{ Key?: string; Code?: string }[]> {
    const refused = await mapSettled(batches(objects, KEYS_PER_DELETE), 4, async Objects => {
      const request = { Bucket: this.name, Delete: { Quiet: true, Objects } }
      const { Errors = [] } = await this.call(Objects[0].Key!, () =>
        this.client.send(withBodyMd5(new DeleteObjectsCommand(request), this.name)),
      )
      return Errors
    })
    return refused.flat()
  }

  async listPages(folder: string, start: string, depth: 'shallow' | 'deep'): Promise<ListObjectsV2Output[]> {
    const query = {
      Bucket: this.name,
      // S3 Express takes only a folder as the prefix
      Prefix: folderPrefix(folder) + (isDirectoryBucket(this.name) ? '' : start),
      Delimiter: depth === 'deep' ? undefined : '/',
    }
    return this.call(folder, async () => {
      const pages: ListObjectsV2Output[] = []
      for await (const page of paginateListObjectsV2({ client: this.client }, { ...query })) pages.push(page)
      return pages
    })
  }
}
