// Chooses the input files to read, and opens each where its new records start.
import { Readable } from 'node:stream'
import { finished } from 'node:stream/promises'

import { type Allocator, type Chunks, type InputFile, isRecent } from './file.js'
import type { Inputs } from './files.js'
import { detectLines, firstByteAt } from './layout.js'
import type { LogRead } from './log-read.js'
import type { Logs } from './logs.js'
import { withDataFiles } from './manifests.js'
import type { ReadSettings } from './reading.js'
import type { InputReport } from './report.js'
import { hasRecords } from './sniff.js'
import { CutOffError, openText, type Text } from './text.js'

export interface OpenedFile {
  chunks: Chunks
  /** Whether it is read line by line, and whether its bytes are its text. */
  isLines: boolean
  isRaw: boolean
  /** Whether a record that it ends in the middle of is left for a later run. */
  mayWait: boolean
  read?: LogRead
}

export class Opener {
  private bytesRead: number = 0
  private totalBytes: number = NaN
  private logs?: Logs

  constructor(
    private readonly inputs: Inputs,
    private readonly settings: ReadSettings,
    private readonly report: InputReport,
    private readonly signal: AbortSignal,
  ) {
    for (const file of inputs.passedOver) this.passOver(file)
  }

  /** How much has been read, from 0 to 1, if the size is known. */
  get share(): number | undefined {
    return Math.min(this.bytesRead / this.totalBytes, 1) || undefined
  }

  /** Whether an earlier run or pass has found records with the same options. */
  get isProven(): boolean {
    return Boolean(this.logs?.hasReadAny)
  }

  async filesToRead(): Promise<InputFile[]> {
    const { inputs, settings, report, signal } = this
    const logs = (this.logs =
      settings.logs && new (await import('./logs.js')).Logs(settings.logs, inputs, settings.encoding, signal))
    const all = settings.dialect === 'dynamodb' ? await withDataFiles(inputs, logs, signal) : inputs.files
    const due = logs?.due(all, (file, { isPassedOver, waits }) => {
      if (isPassedOver) this.passOver(file)
      if (waits) report.waitingFiles.push(file.label)
    })
    this.totalBytes = (due ?? all).reduce((sum, { entry }) => sum + (entry?.bytes ?? NaN), 0)
    return due ?? all
  }

  /** Gives nothing for a file without new records. Before a known log is read on, `settle` must finish any earlier reading. */
  async *open<T>(
    file: InputFile,
    allocate: Allocator,
    settle: (log: string) => AsyncIterable<T>,
  ): AsyncGenerator<T, OpenedFile | undefined> {
    const logs = file.place === undefined ? undefined : this.logs
    const mayWait = logs !== undefined && isRecent(file)
    const start = await this.textOf(file, allocate, mayWait)
    if (!start) return undefined
    const { head, isWhole, isRaw } = start
    const { records, unpacksArrays = false } = this.settings
    const startsPretty = mayWait && isWhole && head.length < 16 && String(head).trim() === '{'
    const text = records || startsPretty ? { ...start, isLines: false } : await detectLines(start, unpacksArrays)
    const form = { isRaw, mayWait, isLines: text.isLines }
    if (!logs) return { ...form, chunks: text.chunks }
    const found = await logs.identify(file, text)
    if (!found) return void (await text.close())
    if (found.log !== undefined) yield* settle(found.log)
    const opened = await logs.open(file, text, found, allocate)
    return opened && { ...form, ...opened }
  }

  private passOver({ place, entry }: InputFile, isBlank: boolean = entry!.bytes === 0): void {
    this.report.passedOver++
    if (!isBlank) this.report.passedOverFiles.push(place!)
  }

  /** Gives nothing for a file that is no JSON, and for a packed one that is still being written. */
  private async textOf(file: InputFile, allocate: Allocator, mayWait: boolean): Promise<Text | undefined> {
    const { logs, settings, signal } = this
    const open = (chunks: Chunks = file.chunks(Buffer.allocUnsafe, signal)): Promise<Text> =>
      openText(chunks, file.label, settings.encoding)
    let text: Text | undefined
    try {
      text = await open(this.counting(file.chunks(allocate, signal)))
      if (!file.mayNotBeJson || (await hasRecords(file.place!, text, open))) {
        // only its end shows whether a packed file is whole
        if (mayWait && !text.isRaw && !text.isWhole) await finished(Readable.from((await open()).chunks).resume())
        return text
      }
      const isBlank = text.isWhole && firstByteAt(text.head) >= text.head.length
      this.passOver(file, isBlank)
      logs?.skip(file, { isPassedOver: !isBlank })
    } catch (error) {
      if (!mayWait || !(error instanceof CutOffError)) throw error
      this.report.waitingFiles.push(file.label)
      logs!.skip(file, { waits: true })
    }
    return void (await text?.close())
  }

  /** Notes how far the only file has been read. */
  moveTo(position: number): void {
    this.bytesRead = position
  }

  async *counting(chunks: Chunks): AsyncGenerator<Uint8Array> {
    for await (const chunk of chunks) {
      this.signal.throwIfAborted()
      this.bytesRead += chunk.length
      yield chunk
    }
  }
}
