// Deletion vectors: bitmaps of the rows of a file that readers are to pass over. All vectors of one commit are stored in one file.
import { randomBytes } from 'node:crypto'
import { crc32 } from 'node:zlib'

import { asUuid } from '../../../common/uuid.js'
import type { DeletionVector } from './actions.js'

const FILE_VERSION = 1
const MAGIC = 1_681_511_377
/** The magic number, the count of bitmaps in eight bytes, and the upper half of the positions in the only one. */
const HEADER_BYTES = 16
const NAME = /^deletion_vector_([\da-f]{8})-([\da-f]{4})-[\da-f-]+\.bin$/
const Z85 = '0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#'
const ID_CHARACTERS = 20

function toZ85(bytes: Buffer): string {
  const words = Array.from({ length: bytes.length / 4 }, (_, index) => bytes.readUInt32BE(index * 4))
  return words.flatMap(word => [4, 3, 2, 1, 0].map(power => Z85[Math.floor(word / 85 ** power) % 85])).join('')
}

function hexOfZ85(text: string): string {
  const words = text.match(/.{5}/g)!.map(word => [...word].reduce((sum, digit) => sum * 85 + Z85.indexOf(digit), 0))
  return words.map(word => word.toString(16).padStart(8, '0')).join('')
}

/** The path of the file that holds a vector, if that lies in the table's folder. */
export function vectorPath(vector: DeletionVector | null | undefined): string | undefined {
  if (vector?.storageType !== 'u' || vector.pathOrInlineDv.length !== ID_CHARACTERS) return undefined
  return `deletion_vector_${asUuid(hexOfZ85(vector.pathOrInlineDv))}.bin`
}

/** Where a vector lies in its file, with its length before it and its checksum after. */
export function rangeOf({ offset, sizeInBytes }: DeletionVector): { start: number; end: number } {
  return { start: offset ?? 0, end: (offset ?? 0) + sizeInBytes + 8 }
}

/** When a file of vectors was written. Its id starts with that time. */
export function vectorWrittenMs(path: string): number | undefined {
  const [, high, low] = NAME.exec(path) ?? []
  return high ? Number.parseInt(high + low, 16) : undefined
}

/** A file with a vector for each list of positions. */
export async function encodeVectors(lists: Uint32Array[]): Promise<{ body: Buffer; vectors: DeletionVector[] }> {
  const { RoaringBitmap32 } = await import('roaring-wasm')
  const id = randomBytes(16)
  id.writeUIntBE(Date.now(), 0, 6)
  const parts = [Buffer.of(FILE_VERSION)]
  let offset = 1
  const vectors = lists.map((positions): DeletionVector => {
    const bitmap = new RoaringBitmap32(positions)
    bitmap.optimize()
    const data = Buffer.concat([Buffer.alloc(HEADER_BYTES), bitmap.serialize(true)])
    bitmap.dispose()
    data.writeUInt32LE(MAGIC)
    data.writeUInt32LE(1, 4)
    const framed = Buffer.alloc(data.length + 8)
    framed.writeUInt32BE(data.length)
    framed.writeUInt32BE(crc32(data), 4 + data.copy(framed, 4))
    parts.push(framed)
    const own = { offset, sizeInBytes: data.length, cardinality: positions.length }
    offset += framed.length
    return { storageType: 'u', pathOrInlineDv: toZ85(id), ...own }
  })
  return { body: Buffer.concat(parts), vectors }
}

/** The positions in a vector, given its bytes with their length and checksum. It is undefined if those are damaged. */
export async function decodeVector(framed: Buffer, { sizeInBytes }: DeletionVector): Promise<Uint32Array | undefined> {
  const data = framed.subarray(4, -4)
  if (data.length !== sizeInBytes || framed.readUInt32BE(4 + sizeInBytes) !== crc32(data)) return undefined
  const { RoaringBitmap32 } = await import('roaring-wasm')
  const bitmap = RoaringBitmap32.deserialize(data.subarray(HEADER_BYTES), true)
  const positions = bitmap.toUint32Array()
  bitmap.dispose()
  return positions
}
