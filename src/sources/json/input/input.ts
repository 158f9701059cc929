import type { ByteSink } from '../../../common/byte-sink.js'
import { explain, ExportError, quoted } from '../../../common/errors.js'
import { explainLine } from '../line-events.js'
import { Byte } from '../scan/json-syntax.js'
import { MAX_LINE_BYTES } from '../scan/line-parser.js'
import { BLOCK_BYTES, type Scanner } from '../scan/scanner.js'
import { type Dialect, unwrap } from './dialects.js'
import type { InputFile, Inputs } from './files.js'
import { Framer, NOTED_KEYS, type RecordsPath } from './framer.js'
import type { Rejects } from './rejects.js'
import { firstByteAt, isLines, likelyDialect, likelyRecords } from './layout.js'
import { openText } from './text.js'

/** How much of a file's start is read to detect its layout. */
const HEAD_BYTES = 256 * 1024

export interface ReadSettings {
  /** The path as the user wrote it, and its steps. */
  records?: { text: string; path: RecordsPath }
  dialect?: Dialect
  encoding: string
  rejects?: Rejects
  /** Keeps the text of a malformed record out of the message about it. */
  hidesText: boolean
}

/** What reading found besides the records. */
export interface InputReport {
  files: number
  /** How many files in folders were skipped because they are not JSON. */
  passedOver: number
  /** The places of those that are not empty. */
  passedOverFiles: string[]
  rejected: number
  /** How many documents have nothing at `--records`. */
  unmatched: number
  /** The files that hold those, as messages name them. */
  unmatchedFiles: string[]
  /** The first thousand keys that lie beside the path of `--records`. */
  otherKeys: string[]
  /** Options that the first record seems to call for. */
  suggested: { records?: string; dialect?: Dialect }
}

function countLines(text: Buffer): number {
  let count = 0
  for (let at = text.indexOf(Byte.newline); at >= 0; at = text.indexOf(Byte.newline, at + 1)) count++
  for (let at = text.indexOf(Byte.return); at >= 0; at = text.indexOf(Byte.return, at + 1))
    if (text[at + 1] !== Byte.newline) count++
  return count
}

/**
 * The records of some files, as blocks for the scanner. Lines are numbered across all files, and `placeOf` turns such a
 * number back into a file and a line.
 */
export class JsonInput {
  readonly report: InputReport
  private block: ByteSink
  /**
   * `wholeEnd` is where the block's last whole record ends. `cuts` are where files in the block ended without a line
   * end.
   */
  private wholeEnd: number = 0
  private cuts: number[] = []
  private bytesRead: number = 0
  /** How many lines come before each file. With a single file, lines are not counted at all. */
  private readonly starts: { label: string; line: number }[] = []
  private lines: number = 0
  private counted: number = 0
  private matched: number = 0
  private hasSampled: boolean = false

  constructor(
    private readonly inputs: Inputs,
    private readonly settings: ReadSettings,
    private readonly scanner: Scanner,
  ) {
    const { passedOver } = inputs
    this.report = {
      ...{ files: 0, rejected: 0, unmatched: 0, unmatchedFiles: [], otherKeys: [], suggested: {} },
      passedOver: passedOver.length,
      passedOverFiles: passedOver.flatMap(({ bytes, place }) => (bytes ? place! : [])),
    }
    this.block = scanner.newBlock()
  }

  /** How much has been read, from 0 to 1, if the size is known. */
  share(): number | undefined {
    return this.bytesRead / this.inputs.bytes || undefined
  }

  readonly placeOf = (line: number): string => {
    const file = this.starts.findLast(start => start.line < line)!
    return `line ${line - file.line} of ${file.label}`
  }

  /** Blocks of whole records. It stops after the start of a line that is too long, which the scanner then refuses. */
  async *blocks(signal: AbortSignal): AsyncGenerator<ByteSink> {
    const { report, settings } = this
    for (const file of this.inputs.files) {
      try {
        yield* this.read(file, signal)
      } catch (error) {
        signal.throwIfAborted()
        const placed = explainLine(error, line => `line ${line} of ${file.label}`, settings.hidesText)
        throw explain(placed, `Cannot read ${file.label}`)
      }
      if (this.hasOverlongLine) break
    }
    if (report.files === 0)
      throw new ExportError(`None of the ${report.passedOver} files is JSON. Check the name of the folder.`)
    if (settings.records && this.matched === 0 && report.unmatched > 0)
      throw new ExportError(
        `No document has anything at --records ${quoted(settings.records.text)}. Check the path, or leave it out for a suggestion.`,
      )
    yield this.take(this.block.length)
  }

  private get hasOverlongLine(): boolean {
    return this.block.length - this.wholeEnd > MAX_LINE_BYTES + 1
  }

  private async *read(file: InputFile, signal: AbortSignal): AsyncGenerator<ByteSink> {
    const { settings, report } = this
    let isDirect = false
    // plain lines are read straight into the block, which saves a copy
    const allocate = (bytes: number): Uint8Array => {
      if (!isDirect) return Buffer.allocUnsafe(bytes)
      this.block.reserve(bytes)
      return this.block.bytes.subarray(this.block.length, this.block.length + bytes)
    }
    const text = await openText(this.counting(file.chunks(allocate, signal)), HEAD_BYTES, file.label, settings.encoding)
    const first = text.head[firstByteAt(text.head)]
    if (file.mayNotBeJson && first !== Byte.openObject && first !== Byte.openArray) {
      report.passedOver++
      if (first !== undefined || !text.isWhole) report.passedOverFiles.push(file.place!)
      return void (await text.close())
    }
    report.files++
    this.countTo(this.block.length)
    this.starts.push({ label: file.label, line: this.lines })
    const isFramed = settings.records !== undefined || !isLines(text.head, text.isWhole)
    const framer = isFramed ? new Framer(settings.records?.path ?? [], settings.rejects?.add) : undefined
    isDirect = text.isRaw && !framer
    for await (const chunk of text.chunks) {
      signal.throwIfAborted()
      if (framer) this.frame(framer, chunk)
      else this.addLines(chunk)
      if (this.hasOverlongLine) return this.block.byte(Byte.newline)
      if (this.block.length >= BLOCK_BYTES && this.wholeEnd > 0) yield this.take(this.wholeEnd)
    }
    if (framer) this.frame(framer, undefined)
    if (this.wholeEnd < this.block.length) this.cuts.push(this.block.length)
    if (!framer) this.addLines(Buffer.of(Byte.newline))
    if (framer) this.noteDocuments(framer, file)
    this.sample(true)
  }

  private noteDocuments({ documents, otherKeys }: Framer, { label }: InputFile): void {
    const { report } = this
    this.matched += documents.matched
    report.unmatched += documents.unmatched
    if (documents.unmatched > 0) report.unmatchedFiles.push(label)
    for (const key of otherKeys)
      if (report.otherKeys.length < NOTED_KEYS && !report.otherKeys.includes(key)) report.otherKeys.push(key)
  }

  private async *counting(chunks: ReturnType<InputFile['chunks']>): AsyncGenerator<Uint8Array> {
    for await (const chunk of chunks) {
      this.bytesRead += chunk.length
      yield chunk
    }
  }

  private frame(framer: Framer, chunk: Uint8Array | undefined): void {
    framer.push(chunk, this.block)
    this.wholeEnd = this.block.length
  }

  private addLines(chunk: Uint8Array): void {
    const { block } = this
    const from = block.length
    if (chunk.buffer === block.bytes.buffer) block.length += chunk.length
    else block.append(chunk)
    const added = block.bytes.subarray(from, block.length)
    const cut = added.lastIndexOf(Byte.newline) + 1 || added.subarray(0, -1).lastIndexOf(Byte.return) + 1
    if (cut > 0) this.wholeEnd = from + cut
  }

  private countTo(end: number): void {
    if (this.inputs.files.length > 1) this.lines += countLines(this.block.bytes.subarray(this.counted, end))
    this.counted = end
  }

  /** Derives the suggested options from the first record. `isFileEnd` says that the block ends where its file does. */
  private sample(isFileEnd: boolean): void {
    const text = this.block.contents()
    const start = firstByteAt(text)
    if (this.hasSampled || start >= text.length) return
    this.hasSampled = true
    const ends = [Byte.newline, Byte.return, Byte.separator]
      .map(byte => text.indexOf(byte, start))
      .filter(at => at >= 0)
    const end = Math.min(...ends, text.length)
    const { records, dialect } = this.settings
    const record = text.subarray(start, Math.min(end, start + BLOCK_BYTES))
    this.report.suggested = {
      records: records
        ? undefined
        : likelyRecords(record, (isFileEnd || record.length >= BLOCK_BYTES) && firstByteAt(text, end) >= text.length),
      dialect: dialect ? undefined : likelyDialect(record.toString('utf8', 0, 1 << 16)),
    }
  }

  /** Hands over the block up to a position, and starts the next with the rest. */
  private take(end: number): ByteSink {
    const { block, scanner } = this
    const { rejects, dialect } = this.settings
    this.sample(false)
    this.countTo(end)
    this.block = scanner.newBlock()
    this.block.append(block.bytes.subarray(end, block.length))
    block.length = end
    this.wholeEnd = this.counted = 0
    rejects?.removeMalformed(block, this.cuts)
    this.cuts = []
    this.report.rejected = rejects?.count ?? 0
    if (!dialect) return block
    const plain = scanner.newBlock()
    unwrap(block, dialect, plain)
    scanner.recycle(block)
    return plain
  }
}
