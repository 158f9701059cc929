// Decompresses zstd. fzstd does not verify checksums, so this walks the frames itself to find and check each one's.
import { Decompress } from 'fzstd'
import xxhash from 'xxhash-wasm'

import { messageOf } from '../../../common/errors.js'

const DATA_FRAME: number = 0xfd2fb528
/** The magic number of a skippable frame, without its lowest four bits, which may have any value. */
const SKIPPED_FRAME: number = 0x184d2a5

/** Hands out exact numbers of bytes. */
class ByteReader {
  private held: Buffer = Buffer.alloc(0)

  constructor(private readonly chunks: AsyncIterator<Uint8Array>) {}

  async has(bytes: number): Promise<boolean> {
    for (let next; this.held.length < bytes && !(next = await this.chunks.next()).done;)
      this.held = Buffer.concat([this.held, next.value])
    return this.held.length >= bytes
  }

  async take(bytes: number): Promise<Buffer> {
    if (!(await this.has(bytes))) throw new ZstdError('it is cut off', true)
    const taken = this.held.subarray(0, bytes)
    this.held = this.held.subarray(bytes)
    return taken
  }
}

export class ZstdError extends Error {
  constructor(
    message: string,
    readonly isCutOff: boolean = false,
  ) {
    super(message)
  }
}

const { create64 } = await xxhash()

/** One frame's data, from after its magic number. The layout is that of RFC 8878. */
async function* frame(reader: ByteReader, magic: Buffer): AsyncGenerator<Uint8Array> {
  const unpacked: Uint8Array[] = []
  const decoder = new Decompress(chunk => void unpacked.push(chunk))
  const hash = create64()
  const unpack = (parts: Buffer[], isLast: boolean): Uint8Array[] => {
    try {
      decoder.push(Buffer.concat(parts), isLast)
    } catch (error) {
      throw new ZstdError(messageOf(error))
    }
    for (const chunk of unpacked) hash.update(chunk)
    return unpacked.splice(0)
  }
  const descriptor = await reader.take(1)
  const [flags] = descriptor
  const isOneSegment = Number((flags & 0x20) > 0)
  const headerBytes = 1 - isOneSegment + [0, 1, 2, 4][flags & 3] + [isOneSegment, 2, 4, 8][flags >> 6]
  const parts = [magic, descriptor, await reader.take(headerBytes)]
  for (;;) {
    const header = await reader.take(3)
    const block = header.readUIntLE(0, 3)
    const isOneRepeatedByte = (block & 6) === 2
    parts.push(header, await reader.take(isOneRepeatedByte ? 1 : block >> 3))
    if (block & 1) break
    yield* unpack(parts.splice(0), false)
  }
  const checksum = await reader.take(flags & 4)
  yield* unpack([...parts, checksum], true)
  if (checksum.length > 0 && checksum.readUInt32LE() !== Number(BigInt.asUintN(32, hash.digest())))
    throw new ZstdError('its checksum does not match')
}

export async function* unzstd(chunks: AsyncIterator<Uint8Array>): AsyncGenerator<Uint8Array> {
  for (const reader = new ByteReader(chunks); await reader.has(1);) {
    const magic = await reader.take(4)
    if (magic.readUInt32LE() === DATA_FRAME) yield* frame(reader, magic)
    else if (magic.readUInt32LE() >>> 4 !== SKIPPED_FRAME) throw new ZstdError('other bytes follow its data')
    else
      for (let left = (await reader.take(4)).readUInt32LE(); left > 0; left -= 65_536)
        await reader.take(Math.min(left, 65_536))
  }
}
