import { ByteSink } from '../../../common/byte-sink.js'
import { allocate, heap, withHeap } from '../../../parquet/heap.js'
import { expectGrowth } from '../../../parquet/values.js'
import { Redactor } from '../redactor.js'
import { BlockScanner, MisreadError } from './block-scanner.js'
import { JsonSyntaxError } from './json-syntax.js'
import { LineError, type LineFault, LineParser } from './line-parser.js'
import { type EncodedSegments, encodeSegments, writeSpoolFile } from './spool-file.js'
import type { ScanResult, ScanTask } from './task.js'

/** The loop returns this often, since V8 optimizes a function sooner than a loop that is running. */
const RECORDS_AT_ONCE = 128

interface Scanned {
  scanner: BlockScanner
  segments?: EncodedSegments
  fault?: LineFault
}

function scanRecords(task: ScanTask, text: ByteSink, parsesFirst: boolean): Scanned {
  const { sink } = heap
  // the parser reads the heap's sink, whose text is the first thing in the heap
  allocate(text.length)
  sink.length = 0
  sink.append(text.contents())
  const parser = new LineParser(sink, true)
  const scanner = new BlockScanner(task, parser, parsesFirst || !parser.needsNoChecks)
  try {
    expectGrowth(1)
    while (scanner.readRecords(RECORDS_AT_ONCE)) expectGrowth(parser.position / text.length)
  } catch (error) {
    if (error instanceof LineError) return { scanner, fault: error.fault }
    throw error
  }
  const { rows, envelope } = scanner
  if (rows === 0) return { scanner }
  const cuts = envelope.cuts(task.cuts, rows)
  return { scanner, segments: encodeSegments(scanner.spooled(), cuts, rows, Boolean(task.hasNoWorkers)) }
}

function scan(task: ScanTask, text: ByteSink): Scanned {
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
  const block = new ByteSink(task.buffer)
  block.length = task.length
  const redactor = task.redactions && new Redactor(task.redactions)
  const { text, fault: redactionFault } = redactor?.redactLines(block) ?? { text: block }
  const { scanner, segments, fault = redactionFault } = scan(task, text)
  const { rows, events, envelope, columns, parser } = scanner
  return {
    ...(segments && !fault ? writeSpoolFile(task.path, await segments) : { segments: [], sizes: new Map() }),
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
