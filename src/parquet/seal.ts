// A file that has no table state beside it keeps its checksum in its own footer. The checksum is computed with zeros in
// the place where it will stand.
import { closeSync, fstatSync, openSync, readSync, writeSync } from 'node:fs'

import { checksumOf } from '../common/checksum.js'

/** What a footer has as `crc32` until the file is sealed. It must be the footer's last field. */
export const UNSEALED = '00000000'
const FIELD = '"crc32":"'

function withSeal<T>(path: string, flags: string, task: (file: number, at: number) => T): T | undefined {
  const file = openSync(path, flags)
  try {
    const { size } = fstatSync(file)
    const tail = (length: number): Buffer => {
      const bytes = Buffer.alloc(Math.min(length, size))
      readSync(file, bytes, 0, bytes.length, size - bytes.length)
      return bytes
    }
    const footer = tail(tail(8).readUInt32LE() + 8)
    const found = footer.lastIndexOf(FIELD)
    if (found < 0) return undefined
    return task(file, size - footer.length + found + FIELD.length)
  } finally {
    closeSync(file)
  }
}

const inHex = (checksum: number): string => checksum.toString(16).padStart(8, '0')

/** `checksum` is that of the whole file, which is not sealed yet. */
export function seal(path: string, checksum: number = checksumOf(path)): void {
  withSeal(path, 'r+', (file, at) => writeSync(file, inHex(checksum), at))
}

/** The checksum that the footer of a local file must have. */
export const sealOf = (path: string): string | undefined =>
  withSeal(path, 'r', (_, at) => inHex(checksumOf(path, { at, bytes: Buffer.from(UNSEALED) })))
