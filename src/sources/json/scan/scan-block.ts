import { ByteSink } from '../../../common/byte-sink.js'
import { heap, withHeap } from '../../../parquet/heap.js'
import { expectGrowth } from '../../../parquet/values.js'
import { Redactor } from '../redactor.js'
import { BlockScanner, MisreadError } from './block-scanner.js'
import { JsonSyntaxError } from './json-syntax.js'
import { LineError, type LineFault, LineParser } from './line-parser.js'
import { loadText } from './load-text.js'
import { encodeBlock, type EncodedBlock, writeSpoolFile } from './spool-file.js'
import type { FileRange, ScanResult, ScanTask } from './task.js'

/** The loop returns this often, since V8 optimizes a function sooner than a loop that is running. */
const RECORDS_AT_ONCE = 128

interface Scanned {
  scanner: BlockScanner
  encoded?: Promise<EncodedBlock>
  fault?: LineFault
}

function scanRecords(task: ScanTask, text: ByteSink | FileRange, parsesFirst: boolean): Scanned {
  const { isUtf8, fault } = loadText(text)
  const parser = new LineParser(heap.sink, true, isUtf8)
  const scanner = new BlockScanner(task, parser, parsesFirst || !parser.needsNoChecks)
  if (fault) return { scanner, fault }
  try {
    expectGrowth(1)
    // a few large records must not be taken for many
    while (scanner.readRecords(RECORDS_AT_ONCE, 2 * parser.position + 4096)) expectGrowth(parser.position / text.length)
  } catch (error) {
    if (error instanceof LineError) return { scanner, fault: error.fault }
    throw error
  }
  const { rows, envelope } = scanner
  if (rows === 0) return { scanner }
  const cuts = envelope.cuts(task.cuts, rows)
  return { scanner, encoded: encodeBlock(scanner.spooled(), cuts, rows, Boolean(task.hasNoWorkers)) }
}

function scan(task: ScanTask, text: ByteSink | FileRange): Scanned {
  try {
    return withHeap(() => scanRecords(task, text, false))
  } catch (error) {
    // only the parser says what is wrong with a record
    if (error instanceof MisreadError || error instanceof JsonSyntaxError)
      return withHeap(() => scanRecords(task, text, true))
    throw error
  }
}

/** Scans a block of lines and writes its spool file. */
export async function scanBlock(task: ScanTask): Promise<ScanResult> {
  const { length } = task
  const block = 'descriptor' in task.text ? task.text : Object.assign(new ByteSink(task.text), { length })
  const redactor = task.redactions && new Redactor(task.redactions)
  const { text, fault: redactionFault } = redactor?.redactLines(block as ByteSink) ?? { text: block }
  const { scanner, encoded, fault = redactionFault } = scan(task, text)
  const { rows, events, envelope, columns, parser } = scanner
  return {
    ...(encoded && !fault ? writeSpoolFile(task.path, await encoded) : { segments: [], sizes: new Map() }),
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
