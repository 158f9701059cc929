import { closeSync, openSync, readSync } from 'node:fs'
import { crc32, deflateRawSync } from 'node:zlib'

// zlib looks for the processor's CRC instructions, which are five times as quick, only once it has opened a stream
deflateRawSync('')
export { crc32 }

const chunk = Buffer.allocUnsafeSlow(256 * 1024)

/** The CRC-32 of a local file. With `blank`, the file's bytes at `blank.at` are taken to be `blank.bytes`. */
export function checksumOf(path: string, blank?: { at: number; bytes: Buffer }): number {
  const file = openSync(path, 'r')
  try {
    let sum = 0
    for (let count, at = 0; (count = readSync(file, chunk)) > 0; at += count) {
      if (blank && blank.at < at + count && blank.at + blank.bytes.length > at)
        blank.bytes.copy(chunk, Math.max(blank.at - at, 0), Math.max(at - blank.at, 0))
      sum = crc32(chunk.subarray(0, count), sum)
    }
    return sum
  } finally {
    closeSync(file)
  }
}
