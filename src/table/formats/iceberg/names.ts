// The names of the files that are written here besides those of rows. Each tells when it was written.
import { randomBytes } from 'node:crypto'

import { asUuid } from '../../../common/uuid.js'
import { parseStored, storedPath } from '../stored-files.js'

/** A uuid of version 8, which is for custom layouts, with the time in its first 48 bits. */
const OWN_UUID = /([\da-f]{8})-([\da-f]{4})-8[\da-f]{3}-[\da-f]{4}-[\da-f]{12}(-m0)?\.avro$/
const DELETES = /^deletes-(\d+)\.parquet$/

function timedUuid(): string {
  const hex = `${Date.now().toString(16).padStart(12, '0')}8${randomBytes(10)
    .toString('hex')
    .replace(/(?<=^...)./, '8')}`
  return asUuid(hex)
}

// some catalogs accept no other forms than those of the Java library
export const manifestName = (): string => `${timedUuid()}-m0.avro`
export const listName = (snapshotId: bigint): string => `snap-${snapshotId}-1-${timedUuid()}.avro`

/** The name of a file of position deletes holds its checksum, for which a manifest has no place. */
export const deletesName = (crc32: number): string => storedPath(`deletes-${crc32}.parquet`)

/** That checksum. Another engine's file has none. */
export function checksumInName(stored: string): number | undefined {
  const [, crc32] = DELETES.exec(parseStored(stored)?.path ?? '') ?? []
  return crc32 ? Number(crc32) : undefined
}

/** When a file was written, or NaN if that was not here. */
export function writtenMs(key: string): number {
  const [, high, low] = OWN_UUID.exec(key) ?? []
  return high ? Number.parseInt(high + low, 16) : (parseStored(key)?.writtenMs ?? NaN)
}
