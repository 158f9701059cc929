// Brings the text of a block into the heap, from memory or straight from its file.
import { isUtf8 } from 'node:buffer'
import { readSync } from 'node:fs'

import type { ByteSink } from '../../../common/byte-sink.js'
import { messageOf } from '../../../common/errors.js'
import { allocate, heap } from '../../../parquet/heap.js'
import { Byte } from './json-syntax.js'
import type { LineFault } from './line-parser.js'
import type { FileRange } from './task.js'

/** Text is loaded and checked in parts that fit in the processor's cache. */
const PART_BYTES = 256 * 1024
/** The first two bits of a byte that is not the first of its character. */
const CONTINUATION = 0b10
const LONGEST_CHARACTER = 4

/** Appends a range up to a position in it, or a part of that. It returns the cause if it cannot. */
function readPart({ descriptor, start, length }: FileRange, end: number): string | undefined {
  const { sink } = heap
  try {
    const count = readSync(descriptor, sink.bytes, sink.length, end - sink.length, start + sink.length)
    const lacksLineEnd = (sink.length += count) === length && sink.bytes[length - 1] !== Byte.newline
    return count === 0 || lacksLineEnd ? 'the file has changed meanwhile' : undefined
  } catch (error) {
    return messageOf(error)
  }
}

/** Puts a text at the start of the heap, where `heap.sink` reads it. */
export function loadText(text: ByteSink | FileRange): { isUtf8: boolean; fault?: LineFault } {
  const { sink, bytes } = heap
  let [isValid, checked] = [true, 0]
  allocate(text.length)
  for (sink.length = 0; sink.length < text.length;) {
    const end = Math.min(sink.length + PART_BYTES, text.length)
    if ('descriptor' in text) {
      const cause = readPart(text, end)
      if (cause)
        return { isUtf8: false, fault: { line: 1, problem: `or a later one cannot be read: ${cause}. Run again` } }
    } else sink.append(text.bytes.subarray(sink.length, end))
    // the last character may go on in the next part
    let last = sink.length - 1
    while (last > sink.length - LONGEST_CHARACTER && bytes[last] >> 6 === CONTINUATION) last--
    isValid &&= isUtf8(bytes.subarray(checked, (checked = Math.max(last, checked))))
  }
  return { isUtf8: isValid && isUtf8(bytes.subarray(checked, sink.length)) }
}
