import { resolve, sep } from 'node:path'

import { quoted, UsageError } from '../common/errors.js'
import type { TempFolder } from '../common/temp-folder.js'
import type { Logger } from '../monitor/logger.js'
import type { OnBrokenLink } from './links.js'
import { LocalStore } from './local.js'
import type { StoreOptions } from './s3-client.js'
import type { Store } from './store.js'

/** The store behind a folder or an `s3://bucket/prefix` URL, and the key of that place in it. */
export async function openStore(
  location: string,
  options: StoreOptions & { onBrokenLink?: OnBrokenLink },
  temp: TempFolder,
  log: Logger,
): Promise<{ store: Store; root: string }> {
  const [, bucket, prefix] = /^s3:\/\/([^/]+)(.*)$/is.exec(location) ?? []
  if (bucket) {
    const { S3Store } = await import('./s3.js')
    return { store: new S3Store(bucket, options, temp, log), root: prefix.split('/').filter(Boolean).join('/') }
  }
  if (/^[a-z][\da-z]+:\/\//i.test(location)) {
    throw new UsageError(`${quoted(location)} is neither a path nor s3://bucket/prefix. Give one of those.`)
  }
  const root = resolve(location).replaceAll(sep, '/')
  return { store: new LocalStore(root, options.onBrokenLink), root }
}
