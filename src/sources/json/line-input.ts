import { closeSync, createReadStream, openSync, readSync } from 'node:fs'
import { stat } from 'node:fs/promises'
import { addAbortSignal, pipeline, type Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'

import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js'

import type { ByteSink } from '../../common/byte-sink.js'
import { codeOf, explain, ExportError, messageOf, quoted } from '../../common/errors.js'
import { MIB } from '../../common/units.js'
import { Byte } from './scan/json-syntax.js'
import { MAX_LINE_BYTES } from './scan/line-parser.js'
import { BLOCK_BYTES } from './scan/scanner.js'

/** Reads a plain file straight into the memory that `space` gives, which saves a stream's new buffer and a copy. */
function* fileChunks(path: string, space: () => Uint8Array): Generator<Uint8Array> {
  const file = openSync(path, 'r')
  try {
    for (let buffer, count; (count = readSync(file, (buffer = space()))) > 0;) yield buffer.subarray(0, count)
  } finally {
    closeSync(file)
  }
}

/** Turns UTF-16 with a byte order mark, which is what PowerShell's `>` writes, into UTF-8. */
async function* asUtf8(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let decoder: InstanceType<typeof TextDecoder> | false | undefined
  for await (const chunk of chunks) {
    if (decoder === undefined) {
      const encoding = getBOMEncoding(chunk) ?? 'utf-8'
      decoder = encoding !== 'utf-8' && new TextDecoder(encoding, { fatal: true })
    }
    yield decoder ? Buffer.from(decoder.decode(chunk, { stream: true })) : chunk
  }
  if (decoder) decoder.decode()
}

/** A JSON Lines file, or standard input for `-`. */
export class LineInput {
  readonly label: string
  private bytesRead: () => number = () => 0

  private constructor(
    private readonly path: string,
    private readonly size: number | undefined,
  ) {
    this.label = path === '-' ? 'standard input' : quoted(path)
  }

  static async open(path: string): Promise<LineInput> {
    if (path === '-') return new LineInput(path, undefined)
    const found = await stat(path).catch(error => {
      if (codeOf(error) !== 'ENOENT') throw explain(error, `Cannot read ${quoted(path)}`)
      throw new ExportError(
        `There is no file ${quoted(path)}. Give a JSON Lines file, - for standard input, or a URL like "https://flowcore.io/<tenant>/<data core>/*".`,
      )
    })
    if (found.isDirectory())
      throw new ExportError(`${quoted(path)} is a folder. Give one JSON Lines file, or pipe several to -.`)
    return new LineInput(path, found.isFile() ? found.size : undefined)
  }

  /** The size of the text, if it is known. */
  get textBytes(): number | undefined {
    return this.isGzipped ? undefined : this.size
  }

  private get isGzipped(): boolean {
    return /\.gz$/i.test(this.path)
  }

  /** How much has been read, from 0 to 1, if the size is known. */
  share(): number | undefined {
    return this.size ? this.bytesRead() / this.size : undefined
  }

  /** The input in blocks of whole lines. It stops after the start of a line that is too long, which the parser then refuses. */
  async *blocks(newBlock: () => ByteSink, signal: AbortSignal): AsyncGenerator<ByteSink> {
    let block = newBlock()
    let lineStart = 0
    const space = (): Uint8Array => {
      block.reserve(MIB)
      return block.bytes.subarray(block.length, block.length + MIB)
    }
    try {
      for await (const chunk of asUtf8(this.chunks(space, signal))) {
        signal.throwIfAborted()
        const from = block.length
        if (chunk.buffer === block.bytes.buffer) block.length += chunk.length
        else block.append(chunk)
        const added = block.bytes.subarray(from, block.length)
        const cut = added.lastIndexOf(Byte.newline) + 1 || added.subarray(0, -1).lastIndexOf(Byte.return) + 1
        if (cut > 0) lineStart = from + cut
        if (block.length - lineStart > MAX_LINE_BYTES + 1) break
        if (block.length < BLOCK_BYTES || lineStart === 0) continue
        const full = block
        block = newBlock()
        block.append(full.bytes.subarray(lineStart, full.length))
        full.length = lineStart
        lineStart = 0
        yield full
      }
    } catch (error) {
      signal.throwIfAborted()
      if (codeOf(error)?.startsWith('Z_'))
        throw new ExportError(`${this.label} is not a whole gzip file (${messageOf(error)}). Make or copy it again.`)
      throw explain(error, `Cannot read ${this.label}`)
    }
    block.byte(Byte.newline)
    yield block
  }

  private async *chunks(space: () => Uint8Array, signal: AbortSignal): AsyncGenerator<Uint8Array> {
    if (this.textBytes !== undefined) {
      let count = 0
      this.bytesRead = () => count
      for (const chunk of fileChunks(this.path, space)) {
        count += chunk.length
        yield chunk
      }
      return
    }
    const file = this.path === '-' ? undefined : createReadStream(this.path, { highWaterMark: MIB })
    this.bytesRead = () => file?.bytesRead ?? 0
    const stream: Readable = this.isGzipped
      ? pipeline(file!, createGunzip({ chunkSize: MIB, highWaterMark: BLOCK_BYTES } as object), () => {})
      : (file ?? process.stdin)
    yield* addAbortSignal(signal, stream)
  }
}
