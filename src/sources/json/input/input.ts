import type { ByteSink } from '../../../common/byte-sink.js'
import { explain, ExportError, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import { explainLine } from '../line-events.js'
import { Byte } from '../scan/json-syntax.js'
import { MAX_LINE_BYTES } from '../scan/line-parser.js'
import { BLOCK_BYTES, type Scanner } from '../scan/scanner.js'
import { unwrap } from './dialects.js'
import { type InputFile, RemovedError } from './file.js'
import type { Inputs } from './files.js'
import { Framer, NOTED_KEYS } from './framer.js'
import { firstByteAt, isComplete, likelyDialect, likelyRecords } from './layout.js'
import type { Cut, LogRead } from './log-read.js'
import { type OpenedFile, Opener } from './opener.js'
import type { ReadSettings } from './reading.js'
import { emptyReport, type InputReport } from './report.js'

const OBJECTS_AHEAD = 16

/** A file whose records are in the blocks. `line` is how many lines come before them there. */
interface Part {
  label: string
  line: number
  read?: LogRead
}

function countLines(text: Buffer): number {
  let count = 0
  for (let at = text.indexOf(Byte.newline); at >= 0; at = text.indexOf(Byte.newline, at + 1)) count++
  for (let at = text.indexOf(Byte.return); at >= 0; at = text.indexOf(Byte.return, at + 1))
    if (text[at + 1] !== Byte.newline) count++
  return count
}

function checkCount({ label, expectedRecords }: InputFile, lines: number): void {
  if (expectedRecords === undefined || lines === expectedRecords) return
  throw new ExportError(
    `${label} has ${formatCount(lines, 'item')}, and its manifest says ${formatCount(expectedRecords)}. Copy the export again.`,
  )
}

/**
 * The records of some files, as blocks for the scanner. Lines are numbered across all files, and `placeOf` turns such a
 * number back into a file and a line.
 */
export class JsonInput {
  readonly report: InputReport = emptyReport()
  private readonly opener: Opener
  private block: ByteSink
  /**
   * `wholeEnd` is where the block's last whole record ends. `cuts` are where files in the block ended without a line
   * end.
   */
  private wholeEnd: number = 0
  private cuts: number[] = []
  private readonly parts: Part[] = []
  private lastPart: number = 0
  /** By log, the readings that have ended and still have records in the block, each with its number of lines. */
  private readonly ended: Map<string | undefined, [LogRead, number]> = new Map()
  /** A single file's lines are counted only if something depends on their number. */
  private countsLines: boolean = true
  private lines: number = 0
  private counted: number = 0
  private matched: number = 0
  private readonly carried: Set<string> = new Set()
  private hasUnwrapped: boolean = false
  private hasSampled: boolean = false

  constructor(
    inputs: Inputs,
    private readonly settings: ReadSettings,
    private readonly scanner: Scanner,
    private readonly signal: AbortSignal,
  ) {
    this.opener = new Opener(inputs, settings, this.report, signal)
    this.block = scanner.newBlock()
  }

  /** How much has been read, from 0 to 1, if the size is known. */
  share(): number | undefined {
    return this.opener.share
  }

  readonly placeOf = (line: number): string => {
    const part = this.partAt(line)
    return `line ${line - part.line + (part.read?.linesBefore ?? 0)} of ${part.label}`
  }

  /** The reading of a log that a line belongs to, if any. */
  readonly readAt = (line: number): LogRead | undefined => this.partAt(line).read

  /**
   * Blocks of whole records. It stops after the start of a line that is too long, which the scanner then refuses. A
   * block's records count as taken once the next is asked for.
   */
  async *blocks(): AsyncGenerator<ByteSink> {
    const { settings, signal } = this
    const files = await this.opener.filesToRead()
    this.countsLines = files.length > 1 || settings.logs !== undefined || files[0]?.expectedRecords !== undefined
    for (const [index, file] of files.entries()) {
      for (const next of files.slice(index, index + OBJECTS_AHEAD)) next.prefetch?.()
      try {
        yield* this.read(file)
      } catch (error) {
        signal.throwIfAborted()
        // a rotation may remove a file at any moment, and the next run finds what has taken its place
        if (error instanceof RemovedError && settings.logs) {
          this.report.waitingFiles.push(file.label)
          continue
        }
        const placed = explainLine(error, line => this.placeOf(this.parts.at(-1)!.line + line), settings.hidesText)
        throw explain(placed, `Cannot read ${file.label}`)
      } finally {
        await file.release?.()
      }
      if (this.hasOverlongLine) break
    }
    this.checkFound(files)
    yield* this.handOver(this.block.length)
    this.scanner.recycle(this.block)
  }

  private get hasOverlongLine(): boolean {
    return this.block.length - this.wholeEnd > MAX_LINE_BYTES + 1
  }

  /** Lines are mostly asked for in their order. */
  private partAt(line: number): Part {
    const { parts } = this
    while (this.lastPart > 0 && parts[this.lastPart].line >= line) this.lastPart--
    while (this.lastPart + 1 < parts.length && parts[this.lastPart + 1].line < line) this.lastPart++
    return parts[this.lastPart]
  }

  /** Fails if an option has found nothing. That the few new files of a dataset lack a field is no sign of a mistake. */
  private checkFound(files: InputFile[]): void {
    const { report, settings } = this
    if (report.files === 0 && files.length > 0 && !settings.logs)
      throw new ExportError(`None of the ${report.passedOver} files is JSON. Check the name of the folder.`)
    if (this.opener.isProven) return
    if (settings.records && this.matched === 0 && report.unmatched > 0)
      throw new ExportError(
        `No document has anything at --records ${quoted(settings.records.text)}. Check the path, or leave it out for a suggestion.`,
      )
    const lacking = settings.carry.find(({ text }) => !this.carried.has(text))
    if (lacking && this.matched > 0)
      throw new ExportError(`No document has anything at --carry ${quoted(lacking.text)}. Check the path.`)
  }

  private async *read(file: InputFile): AsyncGenerator<ByteSink> {
    const { report } = this
    let isDirect = false
    // plain lines are read straight into the block, which saves a copy
    const allocate = (bytes: number): Uint8Array => {
      if (!isDirect) return Buffer.allocUnsafe(bytes)
      this.block.reserve(bytes)
      return this.block.bytes.subarray(this.block.length, this.block.length + bytes)
    }
    const opened = yield* this.opener.open(file, allocate, log => this.settle(log))
    if (!opened) return
    const { read } = opened
    report.files++
    this.countTo(this.block.length)
    const part = { label: file.label, line: this.lines, read }
    this.parts.push(part)
    isDirect = opened.isRaw && opened.isLines
    const cut = yield* opened.isLines ? this.readLines(opened) : this.readDocuments(opened, file)
    if (this.hasOverlongLine) return
    const lacksLineEnd = this.block.length > 1 && this.block.bytes[this.block.length - 2] !== Byte.newline
    this.countTo(this.block.length)
    // each file has got one more line end
    const lines = this.lines - part.line - 1
    if (cut) report.waitingFiles.push(file.label)
    else if (!read?.linesBefore) checkCount(file, lines + Number(lacksLineEnd))
    read?.record({ cut })
    if (read && cut !== 'document') this.ended.set(read.log, [read, lines])
    this.sample(true)
  }

  /** Passes on the records that the block has of a log, since only then is it known how far that has been taken. */
  private async *settle(log: string): AsyncGenerator<ByteSink> {
    if (this.ended.has(log)) yield* this.handOver(this.block.length)
  }

  private async *readLines({ chunks, read, mayWait }: OpenedFile): AsyncGenerator<ByteSink, Cut> {
    for await (const chunk of chunks) {
      this.signal.throwIfAborted()
      const from = this.wholeEnd
      this.addLines(chunk)
      read?.add(this.block.bytes.subarray(from, this.wholeEnd))
      if (this.hasOverlongLine) return void this.block.byte(Byte.newline)
      if (this.block.length < BLOCK_BYTES || this.wholeEnd === 0) continue
      read?.record()
      yield* this.handOver(this.wholeEnd)
    }
    const { block, wholeEnd } = this
    const last = block.bytes.subarray(wholeEnd, block.length)
    const waits = mayWait && !isComplete(last)
    if (waits) block.length = wholeEnd
    else read?.add(last)
    // a log's last line is malformed once nothing more has come, while any other file may have lost more than that line
    if (last.length > 0 && !read) this.cuts.push(block.length)
    this.addLines(Buffer.of(Byte.newline))
    return waits ? 'line' : undefined
  }

  private async *readDocuments({ chunks, read, mayWait }: OpenedFile, file: InputFile): AsyncGenerator<ByteSink, Cut> {
    const { records, carry, rejects } = this.settings
    const framer = new Framer(records?.path ?? [], carry, this.block.length, rejects?.add)
    for await (const chunk of chunks) {
      this.signal.throwIfAborted()
      read?.add(chunk)
      framer.push(chunk, this.block)
      const end = (this.wholeEnd = framer.heldFrom ?? this.block.length)
      if (this.block.length < BLOCK_BYTES || end === 0) continue
      read?.record()
      yield* this.handOver(end)
      framer.shift(end)
    }
    const waits = mayWait && framer.isCutOff(this.block)
    if (waits) {
      this.block.length = Math.max(framer.documentsEnd, 0)
      this.block.byte(Byte.newline)
    } else framer.push(undefined, this.block)
    this.wholeEnd = this.block.length
    this.noteDocuments(framer, file)
    return waits ? 'document' : undefined
  }

  private noteDocuments({ documents, otherKeys, carried }: Framer, { label }: InputFile): void {
    const { report } = this
    this.matched += documents.matched
    for (const text of carried) this.carried.add(text)
    report.unmatched += documents.unmatched
    if (documents.unmatched > 0) report.unmatchedFiles.push(label)
    for (const key of otherKeys)
      if (report.otherKeys.length < NOTED_KEYS && !report.otherKeys.includes(key)) report.otherKeys.push(key)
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
    if (this.countsLines) this.lines += countLines(this.block.bytes.subarray(this.counted, end))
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

  private async *handOver(end: number): AsyncGenerator<ByteSink> {
    yield this.take(end)
    for (const [read, lines] of this.ended.values()) read.finish(lines)
    this.ended.clear()
  }

  /** The block up to a position. The next starts with the rest. */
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
    rejects?.sync()
    this.cuts = []
    this.report.rejected = rejects?.count ?? 0
    if (!dialect) return block
    const plain = scanner.newBlock()
    this.hasUnwrapped = unwrap(block, dialect, plain, this.settings.digits) > 0 || this.hasUnwrapped
    this.report.unusedDialect = this.hasSampled && !this.hasUnwrapped ? dialect : undefined
    scanner.recycle(block)
    return plain
  }
}
