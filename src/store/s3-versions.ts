// Deletes the earlier versions of objects, which a bucket with versioning keeps.
import { ListObjectVersionsCommand, type ListObjectVersionsOutput } from '@aws-sdk/client-s3'

import { ExportError, listedPaths, OutageError } from '../common/errors.js'
import { formatCount } from '../common/units.js'
import type { Bucket } from './s3-bucket.js'

/** The server does not tell whether there are any. */
export class UnlistedVersions extends ExportError {}

async function listNoncurrent(bucket: Bucket, Prefix: string): Promise<{ Key: string; VersionId: string }[]> {
  const found = []
  for (let page: ListObjectVersionsOutput | undefined; !page || page.IsTruncated;) {
    const query = {
      Bucket: bucket.name,
      Prefix,
      KeyMarker: page?.NextKeyMarker,
      VersionIdMarker: page?.NextVersionIdMarker,
    }
    page = await bucket.call(Prefix, () => bucket.client.send(new ListObjectVersionsCommand(query)))
    for (const { Key, VersionId, IsLatest } of page.Versions ?? [])
      if (!IsLatest) found.push({ Key: Key!, VersionId: VersionId! })
  }
  return found
}

/** Fails if any stays of those whose keys start with a prefix and that `owns` takes. */
export async function removeOldVersions(bucket: Bucket, prefix: string, owns: (key: string) => boolean): Promise<void> {
  const all = await listNoncurrent(bucket, prefix).catch(error => {
    if (error instanceof OutageError) throw error
    throw new UnlistedVersions(
      `The old versions under ${bucket.locate(prefix)} may still hold the values, and cannot be listed. Allow s3:ListBucketVersions and s3:DeleteObjectVersion, and run again.`,
    )
  })
  const own = all.filter(({ Key }) => owns(Key))
  const refused = await bucket
    .tryRemoving(own)
    .catch(error => (error instanceof OutageError ? Promise.reject(error) : own))
  if (refused.length > 0)
    throw new ExportError(
      `S3 did not delete ${formatCount(refused.length, 'old version')} that may still hold the values, of ${listedPaths([...new Set(refused.map(({ Key }) => bucket.locate(Key!)))])}. Allow s3:DeleteObjectVersion, lift any Object Lock, and run again.`,
    )
}
