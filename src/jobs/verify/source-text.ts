import { appendFileSync, closeSync, openSync, readSync } from 'node:fs'

import { explain } from '../../common/errors.js'
import type { PlaceOf } from '../../sources/json/line-events.js'

/** The source's text as it was compared. A stream and standard input cannot be read again to show a row. */
export class SourceText {
  private readonly blocks: { start: number; lines: number }[] = []
  private bytes: number = 0
  placeOf?: PlaceOf

  constructor(private readonly path: string) {}

  /** Returns the place of the block's first byte. */
  add(text: Buffer, lines: number): number {
    try {
      appendFileSync(this.path, text)
    } catch (error) {
      throw explain(error, 'Cannot write in the temporary folder')
    }
    this.blocks.push({ start: this.bytes, lines })
    return (this.bytes += text.length) - text.length
  }

  /** The record at a place, and its line if the source has lines. */
  at(place: number): { text: string; line?: string } {
    const index = this.blocks.findLastIndex(({ start }) => start <= place)
    const { start, lines } = this.blocks[index]
    const block = Buffer.alloc((this.blocks[index + 1]?.start ?? this.bytes) - start)
    const file = openSync(this.path, 'r')
    readSync(file, block, 0, block.length, start)
    closeSync(file)
    const before = block.toString('latin1', 0, place - start).split(/\r\n|\r|\n/).length
    return {
      text: block.toString('utf8', place - start).split(/[\n\r\x1E]/, 1)[0],
      line: this.placeOf?.(lines + before),
    }
  }
}
