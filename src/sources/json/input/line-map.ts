import { Byte } from '../scan/json-syntax.js'
import type { InputFile } from './file.js'
import type { LogRead } from './log-read.js'

/** `before` is how many lines come before the file's. */
interface Part {
  file: InputFile
  before: number
  read?: LogRead
}

/** Lines are numbered across all input files. This turns such a number back into a file and a line. */
export class LineMap {
  count: number = 0
  private readonly parts: Part[] = []
  private lastAsked: number = 0

  get beforeLastFile(): number {
    return this.parts.at(-1)!.before
  }

  addFile(file: InputFile, read: LogRead | undefined): void {
    this.parts.push({ file, before: this.count, read })
  }

  addText(text: Buffer): void {
    for (let at = text.indexOf(Byte.newline); at >= 0; at = text.indexOf(Byte.newline, at + 1)) this.count++
    for (let at = text.indexOf(Byte.return); at >= 0; at = text.indexOf(Byte.return, at + 1))
      if (text[at + 1] !== Byte.newline) this.count++
  }

  readonly placeOf = (line: number): string => {
    const { file, before, read } = this.partAt(line)
    return `line ${line - before + (read?.linesBefore ?? 0)} of ${file.label}`
  }

  /** The reading of a log that a line belongs to, if any. */
  readonly readAt = (line: number): LogRead | undefined => this.partAt(line).read

  /** Lines are mostly asked for in their order. */
  partAt(line: number): Part {
    const { parts } = this
    while (this.lastAsked > 0 && parts[this.lastAsked].before >= line) this.lastAsked--
    while (this.lastAsked + 1 < parts.length && parts[this.lastAsked + 1].before < line) this.lastAsked++
    return parts[this.lastAsked]
  }
}
