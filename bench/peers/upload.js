import { createReadStream, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'

import { S3Client } from '@aws-sdk/client-s3'
import { Upload } from '@aws-sdk/lib-storage'
import pLimit from 'p-limit'

/** Moves a folder's Parquet files to an `s3://` URL, 16 at once, with one request for a small file. */
export async function upload(folder, url) {
  const { host: Bucket, pathname } = new URL(url)
  const client = new S3Client({
    region: 'us-east-1',
    forcePathStyle: true,
    requestChecksumCalculation: 'WHEN_REQUIRED',
  })
  const names = readdirSync(folder, { recursive: true }).filter(name => name.endsWith('.parquet'))
  await pLimit(16).map(names, name => {
    const params = { Bucket, Key: `${pathname.slice(1)}/${name}`, Body: createReadStream(join(folder, name)) }
    return new Upload({ client, params }).done()
  })
  rmSync(folder, { recursive: true })
}
