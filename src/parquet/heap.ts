// The memory in which a thread holds one block: its text, and the values of its columns. V8 compiles the accesses to
// arrays that never change to fewer instructions (see rollup.config.js).
import { ByteSink, SLACK } from '../common/byte-sink.js'
import { MIB } from '../common/units.js'

/** The system gives memory only to the pages that are used. Code is slower once the heap has had to grow. */
const FIRST_BYTES = 128 * MIB
/** Positions in the heap are 32-bit integers. */
const MOST_BYTES = 2048 * MIB

function arraysOf(buffer: ArrayBuffer): {
  sink: ByteSink
  bytes: Buffer
  view: DataView
  integers: Int32Array
  doubles: Float64Array
} {
  const sink = new ByteSink(buffer)
  return {
    sink,
    bytes: sink.bytes,
    view: sink.view,
    integers: new Int32Array(buffer),
    doubles: new Float64Array(buffer),
  }
}

export const heap = arraysOf(new ArrayBuffer(FIRST_BYTES))
let used = 0

class HeapFullError extends Error {}

/** Where some new bytes start. They may be read and written a word beyond their end. */
export function allocate(bytes: number): number {
  const at = used
  used = at + (bytes - (bytes % 8)) + 8 + SLACK
  if (used > heap.bytes.length) throw new HeapFullError('A record needs over 2 GiB of memory. Split it.')
  return at
}

/** Returns where the text starts and ends. */
export function placeText(text: string): [number, number] {
  const start = allocate(Buffer.byteLength(text))
  return [start, start + heap.bytes.write(text, start)]
}

/** Runs a task on an empty heap, and again on a larger one while that is too small. Its values last until the next task. */
export function withHeap<T>(task: () => T): T {
  for (let size = FIRST_BYTES; ; size *= 2) {
    if (heap.bytes.length !== size) Object.assign(heap, arraysOf(new ArrayBuffer(size)))
    used = 0
    try {
      return task()
    } catch (error) {
      if (!(error instanceof HeapFullError) || size === MOST_BYTES) throw error
    }
  }
}
