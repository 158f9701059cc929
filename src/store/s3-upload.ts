import type { Readable } from 'node:stream'

import {
  type CompletedMultipartUpload,
  CompleteMultipartUploadCommand,
  CreateMultipartUploadCommand,
  PutObjectCommand,
  type S3Client,
  UploadPartCommand,
} from '@aws-sdk/client-s3'
import { Upload } from '@aws-sdk/lib-storage'

import { MIB } from '../common/units.js'
import type { Staged } from './store.js'

/** An upload has at most 10,000 parts, so this allows files of 78 GiB. */
export const PART_BYTES = 8 * MIB

/** What completes the upload with a handle, which lists the upload's id and the tags of its parts. */
export function uploadOf(handle: string): { UploadId: string; MultipartUpload: CompletedMultipartUpload } {
  const [UploadId, ...tags] = JSON.parse(handle) as string[]
  return { UploadId, MultipartUpload: { Parts: tags.map((ETag, index) => ({ ETag, PartNumber: index + 1 })) } }
}

/** Makes a multipart upload of a stream, or of a buffer that fits one part, and leaves it uncompleted. */
export async function stageUpload(
  client: S3Client,
  object: { Bucket: string; Key: string },
  body: Readable | Buffer,
): Promise<Staged> {
  let bytes = 0
  let handle: (string | undefined)[] = []
  const sendAlone = async (Body: Uint8Array): Promise<object> => {
    const { UploadId } = await client.send(new CreateMultipartUploadCommand(object))
    const { ETag } = await client.send(new UploadPartCommand({ ...object, UploadId, PartNumber: 1, Body }))
    bytes = Body.length
    handle = [UploadId, ETag]
    return {}
  }
  // the library's client holds back the one request that would make the file visible
  const send = async (command: object): Promise<unknown> => {
    if (command instanceof PutObjectCommand) return sendAlone(command.input.Body as Uint8Array)
    if (command instanceof CompleteMultipartUploadCommand) {
      handle = [command.input.UploadId, ...command.input.MultipartUpload!.Parts!.map(part => part.ETag)]
      return {}
    }
    if (command instanceof UploadPartCommand) bytes += (command.input.Body as Uint8Array).length
    return client.send(command as UploadPartCommand)
  }
  const holding = { config: client.config, send } as unknown as S3Client
  await (Buffer.isBuffer(body)
    ? sendAlone(body)
    : new Upload({ client: holding, params: { ...object, Body: body }, partSize: PART_BYTES, queueSize: 3 }).done())
  return { key: object.Key, bytes, handle: JSON.stringify(handle) }
}
