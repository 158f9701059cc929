// Reads back what a dataset's events hold, to compare them with those that come again under their ids.
import { ExportError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { RecordDigests } from '../../../stored/digest/records.js'
import { digestOptionsFor, digestRows, eventText } from '../../../stored/digest/rows.js'
import { slicesOf } from '../../../stored/lines.js'
import { checksumIn } from '../../../stored/other-versions.js'
import { type TakerOf, takersIn, withRowIds } from '../../../table/event-ids.js'
import { type OpenFile, openFiles, withCopies } from '../../../table/files.js'
import type { Table } from '../../../table/table.js'

/** Opens those of some files that the user has not removed. */
export async function openPresent(table: Table, paths: string[]): Promise<OpenFile[]> {
  const { runtime } = table
  const listed = [...new Set(paths)].map(path => table.listed(path))
  const found = await mapSettled(listed, 16, ({ key }) => runtime.store.stat(key))
  return openFiles(
    runtime,
    listed.filter((_, index) => found[index]),
    table,
  )
}

async function checksumsOf(table: Table, file: OpenFile): Promise<Int32Array> {
  const [digests, checksums] = [new RecordDigests(digestOptionsFor([file])), new Int32Array(file.rows)]
  await withCopies(table.runtime, [file], true, paths => {
    const selects = slicesOf([file], paths).map(from => `SELECT ${eventText(file, table.schema)} FROM ${from}`)
    return digestRows(table.runtime, selects, digests, row => (checksums[row] = checksumIn(digests.words)))
  })
  return checksums
}

/** Reads the ids in the files at some paths, each with the checksum of its event. */
export async function readContents(table: Table, paths: string[], takerOf: TakerOf): Promise<void> {
  const engine = await table.runtime.engine('single')
  for (const file of await openPresent(table, paths)) {
    // release 1.1.0 did not keep all of an event, and another engine does not keep the order of the ids
    if (file.footer?.hasOldRows || (table.descriptor!.hasIdFiles && file.recorded!.isReordered)) continue
    const [checksums, takers] = [await checksumsOf(table, file), takersIn(file.path, takerOf)]
    let row = 0
    await withRowIds(table, file, select =>
      engine.use(async connection => {
        for await (const chunk of await connection.stream(select)) {
          const [origins, ids] = chunk.getColumns() as string[][]
          for (const [index, id] of ids.entries())
            for (const take of takers(origins[index])) take(id, checksums[row + index])
          row += ids.length
        }
      }),
    )
    // a stream that fails half-way just ends
    if (row < file.rows) throw new ExportError(`Cannot read all ids of ${table.locate(file.path)}. Run again.`)
  }
}
