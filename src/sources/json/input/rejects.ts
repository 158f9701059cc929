import { hash } from 'node:crypto'
import { closeSync, fstatSync, fsyncSync, openSync, readFileSync, statSync, writeFileSync } from 'node:fs'

import type { ByteSink } from '../../../common/byte-sink.js'
import { explain, quoted, UsageError } from '../../../common/errors.js'
import { Byte } from '../scan/json-syntax.js'
import { LineError, LineParser, MAX_LINE_BYTES } from '../scan/line-parser.js'
import type { InputFile } from './file.js'

const lineDigests = (text: Uint8Array): string[] =>
  Buffer.from(text)
    .toString('latin1')
    .split(/[\n\r]+/)
    .filter(Boolean)
    .map(line => hash('md5', line, 'base64'))

/** The file that takes malformed records, one after the other. */
export class Rejects {
  count: number = 0
  private readonly file: number
  /** The digests of the lines that the file had, each with the number of times that it has not come again. */
  private earlier?: Map<string, number>
  /** The indent of a line that has ended too early, while deeper lines follow it. Those are parts of the same record. */
  private openIndent: number = Infinity

  /** With `appends` the file keeps what it has, and takes no record a second time. */
  constructor(
    private readonly path: string,
    inputs: InputFile[],
    private readonly appends: boolean,
  ) {
    const own = statSync(path, { throwIfNoEntry: false })
    const isOwn = ({ entry }: InputFile): boolean =>
      own !== undefined && entry?.inode === own.ino && statSync(entry.key).dev === own.dev
    if (inputs.some(isOwn))
      throw new UsageError(`--rejects would overwrite the input ${quoted(path)}. Choose a file elsewhere.`)
    this.file = this.explained(() => openSync(path, appends ? 'a' : 'w'))
  }

  /** Writes a record and a line end, which is the record's own if it has one. */
  readonly add = (record: Uint8Array): void => {
    this.count++
    const hasEnd = record.at(-1) === Byte.newline || record.at(-1) === Byte.return
    const text = hasEnd ? record : Buffer.concat([record, Buffer.of(Byte.newline)])
    this.explained(() => (this.appends && this.holds(text)) || writeFileSync(this.file, text))
  }

  /** Makes the records outlast a crash, since the input may be deleted next. */
  sync(): void {
    if (this.count > 0 && fstatSync(this.file).isFile()) this.explained(() => fsyncSync(this.file))
  }

  /**
   * Moves a block's malformed lines to the file, and blanks them. Two kinds stay, for the scanner to report: a line
   * past the size limit, and a truncated one at the end of an input file. `cuts` are those ends.
   */
  removeMalformed(block: ByteSink, cuts: number[]): void {
    const { bytes } = block
    const blanks: [number, number][] = []
    const indentAt = (first: number): number => {
      let start = first
      while (bytes[start - 1] === Byte.space || bytes[start - 1] === Byte.tab) start--
      return first - start
    }
    const reject = (first: number, end: number): void => {
      const [start, isPair] = [first - indentAt(first), bytes[end] === Byte.return && bytes[end + 1] === Byte.newline]
      this.add(bytes.subarray(start, end + (isPair ? 2 : 1)))
      blanks.push([start, end])
    }
    for (const parser = new LineParser(block, false); ;) {
      try {
        if (!parser.nextLine()) break
        if (indentAt(parser.start) > this.openIndent) reject(parser.start, parser.position)
        else this.openIndent = Infinity
      } catch (error) {
        if (!(error instanceof LineError)) throw error
        const { code, start: first = 0, end = 0 } = error.fault
        if (end - first > MAX_LINE_BYTES || (cuts.includes(end) && code === 'truncated')) continue
        reject(first, end)
        if (indentAt(first) <= this.openIndent) this.openIndent = code === 'truncated' ? indentAt(first) : Infinity
      }
    }
    // blanking waits until now, because the parser compares each key with its bytes in earlier lines
    for (const [start, end] of blanks) bytes.fill(Byte.space, start, end)
  }

  close(): void {
    closeSync(this.file)
  }

  private holds(record: Uint8Array): boolean {
    if (!this.earlier) {
      const text = fstatSync(this.file).isFile() ? readFileSync(this.path) : Buffer.alloc(0)
      // a run that was killed may have left half a record
      if (text.length > 0 && text.at(-1) !== Byte.newline && text.at(-1) !== Byte.return) writeFileSync(this.file, '\n')
      this.earlier = new Map()
      for (const line of lineDigests(text)) this.earlier.set(line, (this.earlier.get(line) ?? 0) + 1)
    }
    const [earlier, lines] = [this.earlier, lineDigests(record)]
    if (!lines.every(line => earlier.get(line))) return false
    for (const line of lines) earlier.set(line, earlier.get(line)! - 1)
    return true
  }

  private explained<T>(step: () => T): T {
    try {
      return step()
    } catch (error) {
      throw explain(error, `Cannot write ${quoted(this.path)}`)
    }
  }
}
