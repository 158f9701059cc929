import { isUtf8 } from 'node:buffer'

import { ByteSink } from '../../../common/byte-sink.js'
import { allocate, heap, withHeap } from '../../../parquet/heap.js'
import { expectGrowth } from '../../../parquet/values.js'
import { Redactor } from '../redactor.js'
import { BlockScanner, MisreadError } from './block-scanner.js'
import { JsonSyntaxError } from './json-syntax.js'
import { LineError, type LineFault, LineParser } from './line-parser.js'
import { encodeBlock, type EncodedBlock, writeSpoolFile } from './spool-file.js'
import type { ScanResult, ScanTask } from './task.js'

/** The loop returns this often, since V8 optimizes a function sooner than a loop that is running. */
const RECORDS_AT_ONCE = 128
/** Text is copied and checked in parts that fit in the processor's cache. */
const CHECKED_BYTES = 256 * 1024
/** The first two bits of a byte that is not the first of its character. */
const CONTINUATION = 0b10

interface Scanned {
  scanner: BlockScanner
  encoded?: Promise<EncodedBlock>
  fault?: LineFault
}

/** Copies a text to the start of the heap, where `heap.sink` reads it, and says whether it is UTF-8. */
function copyToHeap({ bytes, length }: ByteSink): boolean {
  const { sink } = heap
  let isValid = true
  allocate(length)
  for (sink.length = 0; sink.length < length;) {
    const start = sink.length
    let end = Math.min(start + CHECKED_BYTES, length)
    while (end < length && bytes[end] >> 6 === CONTINUATION) end++
    sink.append(bytes.subarray(start, end))
    isValid &&= isUtf8(sink.bytes.subarray(start, end))
  }
  return isValid
}

function scanRecords(task: ScanTask, text: ByteSink, parsesFirst: boolean): Scanned {
  const isValidText = copyToHeap(text)
  const parser = new LineParser(heap.sink, true, isValidText)
  const scanner = new BlockScanner(task, parser, parsesFirst || !parser.needsNoChecks)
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
