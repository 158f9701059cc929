import { closeSync, openSync, statSync, writeFileSync } from 'node:fs'

import type { ByteSink } from '../../../common/byte-sink.js'
import { explain, quoted, UsageError } from '../../../common/errors.js'
import { Byte } from '../scan/json-syntax.js'
import { LineError, LineParser, MAX_LINE_BYTES } from '../scan/line-parser.js'
import type { InputFile } from './files.js'

/** The file that takes malformed records, one after the other. */
export class Rejects {
  count: number = 0
  private readonly file: number

  constructor(
    private readonly path: string,
    inputs: InputFile[],
  ) {
    const own = statSync(path, { throwIfNoEntry: false })
    const isOwn = ({ path: other }: InputFile): boolean => {
      const found = own && other !== undefined ? statSync(other) : undefined
      return found !== undefined && found.ino === own!.ino && found.dev === own!.dev
    }
    if (inputs.some(isOwn))
      throw new UsageError(`--rejects would overwrite the input ${quoted(path)}. Choose a file elsewhere.`)
    this.file = this.explained(() => openSync(path, 'w'))
  }

  /** Writes a record and a line end, which is the record's own if it has one. */
  readonly add = (record: Uint8Array): void => {
    this.count++
    const hasEnd = record.at(-1) === Byte.newline || record.at(-1) === Byte.return
    this.explained(() => writeFileSync(this.file, hasEnd ? record : Buffer.concat([record, Buffer.of(Byte.newline)])))
  }

  /**
   * Moves a block's malformed lines to the file, and blanks them. Two kinds stay, for the scanner to report: a line
   * past the size limit, and a truncated one at the end of an input file. `cuts` are those ends.
   */
  removeMalformed(block: ByteSink, cuts: number[]): void {
    const { bytes } = block
    const blanks: [number, number][] = []
    for (const parser = new LineParser(block, false); ;) {
      try {
        if (!parser.nextLine()) break
      } catch (error) {
        if (!(error instanceof LineError)) throw error
        const { code, start: first = 0, end = 0 } = error.fault
        if (end - first > MAX_LINE_BYTES || (cuts.includes(end) && code === 'truncated')) continue
        let start = first
        while (bytes[start - 1] === Byte.space || bytes[start - 1] === Byte.tab) start--
        const isPair = bytes[end] === Byte.return && bytes[end + 1] === Byte.newline
        this.add(bytes.subarray(start, end + (isPair ? 2 : 1)))
        blanks.push([start, end])
      }
    }
    // blanking waits until now, because the parser compares each key with its bytes in earlier lines
    for (const [start, end] of blanks) bytes.fill(Byte.space, start, end)
  }

  close(): void {
    closeSync(this.file)
  }

  private explained<T>(step: () => T): T {
    try {
      return step()
    } catch (error) {
      throw explain(error, `Cannot write ${quoted(this.path)}`)
    }
  }
}
