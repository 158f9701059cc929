import type { ByteSink } from '../../../common/byte-sink.js'
import { explain, ExportError } from '../../../common/errors.js'
import { explainLine } from '../line-events.js'
import { Byte } from '../scan/json-syntax.js'
import { MAX_LINE_BYTES } from '../scan/line-parser.js'
import { BLOCK_BYTES, type Scanner } from '../scan/scanner.js'
import type { FileRange } from '../scan/task.js'
import { unwrap } from './dialects.js'
import { type Allocator, type Chunks, type InputFile, RemovedError } from './file.js'
import type { Inputs } from './files.js'
import { Framer } from './framer.js'
import { isComplete } from './layout.js'
import { LineMap } from './line-map.js'
import type { Cut, LogRead } from './log-read.js'
import { checkCount } from './manifests.js'
import { type OpenedFile, Opener } from './opener.js'
import { checkMatched, type Matched, OptionChecks } from './option-checks.js'
import type { ReadSettings } from './reading.js'
import { emptyReport, type InputReport } from './report.js'

const OBJECTS_AHEAD = 16

/** A consumer that scans lines unchanged, and so can take ranges of a file in place of blocks. */
export interface RangeTaker {
  addRange(range: FileRange): Promise<void>
  /** Waits until all of them have been read. */
  settle(): Promise<void>
}

/** The records of some files, as blocks for the scanner. */
export class JsonInput {
  readonly report: InputReport = emptyReport()
  readonly lines: LineMap = new LineMap()
  private readonly opener: Opener
  private readonly checks: OptionChecks
  private block: ByteSink
  private blockBytes: number = BLOCK_BYTES
  /**
   * `wholeEnd` is where the block's last whole record ends. `cuts` are where files in the block ended without a line
   * end.
   */
  private wholeEnd: number = 0
  private cuts: number[] = []
  /** By log, the readings that have ended and still have records in the block, each with its number of lines. */
  private readonly ended: Map<string | undefined, [LogRead, number]> = new Map()
  /** A single file's lines are counted only if something depends on their number. */
  private countsLines: boolean = true
  private taker?: RangeTaker
  private counted: number = 0
  private hasUnwrapped: boolean = false

  constructor(
    private readonly inputs: Inputs,
    private readonly settings: ReadSettings,
    private readonly scanner: Scanner,
    private readonly signal: AbortSignal,
  ) {
    this.opener = new Opener(inputs, settings, this.report, signal)
    this.checks = new OptionChecks(settings, this.report)
    this.block = scanner.newBlock()
  }

  get matched(): Matched {
    return this.checks.found
  }

  /** How much has been read, from 0 to 1, if the size is known. */
  share(): number | undefined {
    return this.opener.share
  }

  /**
   * Blocks of whole records. It stops after the start of a line that is too long, which the scanner then refuses. A
   * block's records count as taken once the next is asked for. Between two blocks, `taker` may be given ranges.
   */
  async *blocks(blockBytes: number = BLOCK_BYTES, taker?: RangeTaker): AsyncGenerator<ByteSink> {
    this.blockBytes = blockBytes
    const { settings, signal } = this
    const files = await this.opener.filesToRead()
    this.countsLines = files.length > 1 || settings.logs !== undefined || files[0]?.expectedRecords !== undefined
    this.taker = this.countsLines || settings.rejects || settings.dialect ? undefined : taker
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
        const placed = explainLine(
          error,
          line => this.lines.placeOf(this.lines.beforeLastFile + line),
          settings.hidesText,
        )
        throw explain(placed, `Cannot read ${file.label}`)
      } finally {
        await file.release?.()
      }
      if (this.hasOverlongLine) break
    }
    const reading = { records: settings.records?.text, carry: settings.carry.map(({ text }) => text) }
    // that the few new files of a dataset, or those of one shard, lack a field is no sign of a mistake
    if (!this.opener.isProven && !this.inputs.isShare)
      checkMatched(this.matched, reading, files.length === 0 || settings.logs !== undefined)
    yield* this.handOver(this.block.length)
    this.scanner.recycle(this.block)
  }

  private get hasOverlongLine(): boolean {
    return this.block.length - this.wholeEnd > MAX_LINE_BYTES + 1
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
    this.lines.addFile(file, read)
    isDirect = opened.isRaw && opened.isLines
    if (isDirect && this.taker && file.ranges) opened.chunks = this.aroundRanges(file, opened.chunks, allocate)
    const cut = yield* opened.isLines ? this.readLines(opened) : this.readDocuments(opened, file)
    // a log may be rotated at any moment, which the next export notices
    if ((!read || this.settings.isProof) && file.hasChanged?.())
      throw new ExportError(`${file.label} was changed or replaced while it was read. Stop its writer, and run again.`)
    if (this.hasOverlongLine) return
    const lacksLineEnd = this.block.length > 1 && this.block.bytes[this.block.length - 2] !== Byte.newline
    this.countTo(this.block.length)
    // each file has got one more line end
    const lines = this.lines.count - this.lines.beforeLastFile - 1
    if (cut) report.waitingFiles.push(file.label)
    else if (!read?.linesBefore) checkCount(file, lines + Number(lacksLineEnd))
    read?.record({ cut })
    if (read && cut !== 'document') this.ended.set(read.log, [read, lines])
    this.checks.sample(this.block, true)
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
      if (this.block.length < this.blockBytes || this.wholeEnd === 0) continue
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

  /**
   * The chunks of a file up to the end of its first block, which shows what its records are like, and those after its
   * ranges. The threads that scan those read them too, which saves a copy and keeps this one from being the limit.
   */
  private async *aroundRanges(file: InputFile, chunks: Chunks, allocate: Allocator): AsyncGenerator<Uint8Array> {
    const [first, taker] = [this.block, this.taker!]
    let position = 0
    for await (const chunk of chunks) {
      position += chunk.length
      yield chunk
      if (this.block !== first) break
    }
    if (this.block === first) return
    position -= this.block.length
    this.block.length = 0
    try {
      for (const range of file.ranges!(position, this.blockBytes)) {
        this.signal.throwIfAborted()
        this.opener.moveTo((position += range.length))
        await taker.addRange(range)
      }
    } finally {
      // the file must stay open while a thread reads it
      await taker.settle()
    }
    yield* this.opener.counting(file.chunks(allocate, this.signal, position))
  }

  private async *readDocuments({ chunks, read, mayWait }: OpenedFile, file: InputFile): AsyncGenerator<ByteSink, Cut> {
    const { records, carry, rejects } = this.settings
    const framer = new Framer(records?.path ?? [], carry, this.block.length, rejects?.add)
    for await (const chunk of chunks) {
      this.signal.throwIfAborted()
      read?.add(chunk)
      framer.push(chunk, this.block)
      const end = (this.wholeEnd = framer.carrier.heldFrom ?? this.block.length)
      if (this.block.length < this.blockBytes || end === 0) continue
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
    this.checks.noteDocuments(framer, file)
    return waits ? 'document' : undefined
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
    if (this.countsLines) this.lines.addText(this.block.bytes.subarray(this.counted, end))
    this.counted = end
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
    this.checks.sample(block, false)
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
    this.report.unusedDialect = this.checks.hasSampled && !this.hasUnwrapped ? dialect : undefined
    scanner.recycle(block)
    return plain
  }
}
