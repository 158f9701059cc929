// A file that another thread writes, part by part, while this one makes the next part.
import { writeFile, writeFileSync } from 'node:fs'
import { promisify } from 'node:util'

import { ByteSink } from '../common/byte-sink.js'
import { crc32 } from '../common/checksum.js'
import type { Appender } from './page.js'

const write = promisify(writeFile)

export class BackgroundFile implements Appender {
  /** The CRC-32 of the parts that have been ended. */
  checksum: number = 0
  private part: ByteSink = new ByteSink()
  private last: ByteSink = new ByteSink()
  private writing?: Promise<void>

  constructor(private readonly file: number) {}

  append(bytes: Uint8Array): void {
    this.part.append(bytes)
  }

  /** Starts to write what has been appended, once the part before it has been written. */
  async endPart(): Promise<void> {
    const bytes = await this.take()
    // a failure is thrown by the next call
    ;(this.writing = write(this.file, bytes)).catch(() => {})
  }

  async end(): Promise<void> {
    writeFileSync(this.file, await this.take())
  }

  /** Waits until the file may be closed. */
  async settle(): Promise<void> {
    await this.writing?.catch(() => {})
  }

  private async take(): Promise<Buffer> {
    const { part, last } = this
    this.checksum = crc32(part.contents(), this.checksum)
    await this.writing
    last.length = 0
    ;[this.part, this.last] = [last, part]
    return part.contents()
  }
}
