import { randomUUID } from 'node:crypto'

import {
  AbortMultipartUploadCommand,
  type CompletedMultipartUpload,
  CreateMultipartUploadCommand,
  type S3Client,
  UploadPartCommand,
} from '@aws-sdk/client-s3'

import { crc32 } from '../common/checksum.js'
import { MIB } from '../common/units.js'
import type { Staged } from './store.js'

/** An upload has at most 10,000 parts, so this allows files of 78 GiB. */
export const PART_BYTES = 8 * MIB
const PARTS_AT_ONCE = 3
/** The name of a staged file's token in the object's metadata. */
export const TOKEN = 'export-parquet-upload'

/**
 * The request that completes a staged upload. Its handle is a JSON list of the upload's id and the ETags of its parts.
 */
export function uploadOf(handle: string): { UploadId: string; MultipartUpload: CompletedMultipartUpload } {
  const [UploadId, ...tags] = JSON.parse(handle) as string[]
  return { UploadId, MultipartUpload: { Parts: tags.map((ETag, index) => ({ ETag, PartNumber: index + 1 })) } }
}

type Chunks = AsyncIterable<Buffer> | Iterable<Buffer>

/** Cuts bytes into parts. All but the last have the same size, since some servers insist on that. */
async function* partsOf(body: Chunks): AsyncGenerator<Buffer> {
  let held: Buffer[] = []
  let heldBytes = 0
  for await (let chunk of body) {
    while (heldBytes + chunk.length > PART_BYTES) {
      const room = PART_BYTES - heldBytes
      yield Buffer.concat([...held, chunk.subarray(0, room)])
      chunk = chunk.subarray(room)
      held = []
      heldBytes = 0
    }
    held.push(chunk)
    heldBytes += chunk.length
  }
  yield Buffer.concat(held)
}

/** Makes a multipart upload and leaves it uncompleted, which the SDK's own uploader cannot do. */
export async function stageUpload(
  client: S3Client,
  object: { Bucket: string; Key: string },
  body: Chunks,
): Promise<Staged> {
  const token = randomUUID()
  const { UploadId } = await client.send(new CreateMultipartUploadCommand({ ...object, Metadata: { [TOKEN]: token } }))
  const sending: Promise<string | undefined>[] = []
  let bytes = 0
  let sum = 0
  try {
    for await (const Body of partsOf(body)) {
      const command = new UploadPartCommand({ ...object, UploadId, PartNumber: sending.length + 1, Body })
      const tag = client.send(command).then(({ ETag }) => ETag)
      // a failure is thrown where the part is awaited
      tag.catch(() => {})
      sending.push(tag)
      bytes += Body.length
      sum = crc32(Body, sum)
      await sending.at(-PARTS_AT_ONCE)
    }
    const handle = JSON.stringify([UploadId, ...(await Promise.all(sending))])
    return { key: object.Key, bytes, crc32: sum, token, handle }
  } catch (error) {
    await Promise.allSettled(sending)
    // an upload that cannot be aborted now is cleared by the next run
    await client.send(new AbortMultipartUploadCommand({ ...object, UploadId })).catch(() => {})
    throw error
  }
}
