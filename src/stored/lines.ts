import { closeSync, openSync, readSync } from 'node:fs'
import { setImmediate } from 'node:timers/promises'

import { ByteSink } from '../common/byte-sink.js'
import { removePath } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import type { EngineMode } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { literal, readParquet } from '../parquet/sql.js'
import type { Column } from '../schema/column.js'
import { Byte } from '../sources/json/scan/json-syntax.js'
import { type OpenFile, rowsOfFiles, withNulls } from '../table/files.js'

/** A query prints about this much of the files at once. */
const SLICE_BYTES = 24 * MIB
const SLICE_ROWS = 250_000
const SLICES_AHEAD = 2
const OPTIONS = `FORMAT csv, HEADER false, QUOTE '', ESCAPE '', NEW_LINE '\\n', USE_TMP_FILE false`

/** What follows FROM for each of the stretches in which to read some files with the same columns, in order. */
export function slicesOf(files: OpenFile[], paths: string[], all: Column[] = []): string[] {
  const [{ columns }] = files
  const isNumbered = !columns.some(({ name }) => name.toLowerCase() === 'file_row_number')
  const slices: string[] = []
  let small: string[] = []
  let [bytes, rows] = [0, 0]
  const flush = (): void => {
    if (small.length > 0) slices.push(rowsOfFiles(small, columns, all))
    ;[small, bytes, rows] = [[], 0, 0]
  }
  for (const [index, file] of files.entries()) {
    const count = Math.min(
      Math.ceil(Math.max(file.plainBytes / SLICE_BYTES, file.rows / SLICE_ROWS)),
      file.groupStarts.length,
    )
    if (count > 1 || bytes + file.plainBytes > SLICE_BYTES || rows + file.rows > SLICE_ROWS) flush()
    if (count <= 1) {
      small.push(paths[index])
      bytes += file.plainBytes
      rows += file.rows
    }
    for (let slice = 0; count > 1 && slice < count; slice++) {
      const [start, end = file.rows] = [slice, slice + 1].map(
        each => file.groupStarts[Math.floor((each * file.groupStarts.length) / count)],
      )
      const range = isNumbered
        ? `WHERE file_row_number >= ${start} AND file_row_number < ${end}`
        : `LIMIT ${end - start} OFFSET ${start}`
      slices.push(withNulls(`(FROM ${readParquet([paths[index]])} ${range})`, columns, all))
    }
  }
  flush()
  return slices
}

/** Passes on a file as blocks of whole lines, and says whether more are wanted. */
async function passOn(path: string, block: ByteSink, take: (block: ByteSink) => Promise<boolean>): Promise<boolean> {
  const file = openSync(path, 'r')
  try {
    for (let count; (block.reserve(MIB), (count = readSync(file, block.bytes, block.length, MIB, null))) > 0;) {
      const filled = block.length + count
      const end = block.bytes.subarray(block.length, filled).lastIndexOf(Byte.newline) + 1
      const whole = end > 0 ? block.length + end : 0
      block.length = whole
      if (whole > 0 && !(await take(block))) return false
      block.bytes.copyWithin(0, whole, filled)
      block.length = filled - whole
      // lets the next query start
      await setImmediate()
    }
    return true
  } finally {
    closeSync(file)
  }
}

/**
 * Passes on the texts that some queries give, in order, as blocks of whole lines. A block is gone after the call, which
 * says whether to go on. DuckDB writes the next texts to the temporary folder meanwhile.
 */
export async function readLines(
  runtime: Runtime,
  selects: string[],
  take: (block: ByteSink) => Promise<boolean>,
  mode: EngineMode = 'single',
): Promise<void> {
  const engine = await runtime.engine(mode)
  const block = new ByteSink()
  const printing = new Map<number, { path: string; done: Promise<unknown> }>()
  try {
    for (const index of selects.keys()) {
      for (let next = index; next <= index + SLICES_AHEAD && next < selects.length; next++) {
        if (printing.has(next)) continue
        const path = runtime.temp.path()
        const done = engine.runOnFiles(`COPY (${selects[next]}) TO ${literal(path)} (${OPTIONS})`)
        // a failure is thrown where the text is awaited
        done.catch(() => {})
        printing.set(next, { path, done })
      }
      const { path, done } = printing.get(index)!
      await done
      if (!(await passOn(path, block, take))) return
      await removePath(path)
      printing.delete(index)
    }
  } finally {
    for (const { path, done } of printing.values()) await done.catch(() => {}).then(() => removePath(path))
  }
}
