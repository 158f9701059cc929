import { ByteSink } from '../../../common/byte-sink.js'
import { releaseValues } from '../../../parquet/values.js'
import { Redactor } from '../redactor.js'
import { releaseSinks } from './block-column.js'
import { BlockScanner, MisreadError } from './block-scanner.js'
import { JsonSyntaxError } from './json-syntax.js'
import { LineError, type LineFault, LineParser } from './line-parser.js'
import { writeSpoolFile } from './spool-file.js'
import type { ScanResult, ScanTask } from './task.js'

/** The loop returns this often, since V8 optimizes a function sooner than a loop that is running. */
const RECORDS_AT_ONCE = 128

function scanRecords(task: ScanTask, source: ByteSink, parsesFirst: boolean): [BlockScanner, LineFault?] {
  releaseValues()
  releaseSinks()
  const parser = new LineParser(source, true)
  const scanner = new BlockScanner(task, parser, parsesFirst || !parser.isPlain)
  try {
    while (scanner.readRecords(RECORDS_AT_ONCE));
    return [scanner]
  } catch (error) {
    if (error instanceof LineError) return [scanner, error.fault]
    // the parser says what is wrong with a record
    if (!parsesFirst && (error instanceof MisreadError || error instanceof JsonSyntaxError))
      return scanRecords(task, source, true)
    throw error
  }
}

/** Scans a block of lines and writes its spool file. */
export async function scanBlock(task: ScanTask): Promise<ScanResult> {
  const block = new ByteSink(task.buffer)
  block.length = task.length
  const redactor = task.redactions && new Redactor(task.redactions)
  const { text: source, fault: redactionFault } = redactor?.redactLines(block) ?? { text: block }
  const [scanner, fault = redactionFault] = scanRecords(task, source, false)
  const { rows, events, envelope, columns, parser } = scanner
  const written =
    fault || rows === 0
      ? { segments: [], sizes: new Map() }
      : await writeSpoolFile(task.path, scanner.spooled(), envelope.cuts(task.cuts, rows), rows)
  return {
    ...written,
    rows,
    lines: parser.lines,
    events,
    observed: new Map([...columns].map(([id, { seen }]) => [id, seen])),
    partitions: envelope.partitions(),
    repeatedKeys: parser.repeatedKeys,
    redacted: redactor?.report,
    fault,
  }
}
