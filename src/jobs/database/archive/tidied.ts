// What compacting and erasing need to know of an archive.
import { posix } from 'node:path'

import { MIB } from '../../../common/units.js'
import { identifier } from '../../../parquet/sql.js'
import { type Column, sourceNameOf } from '../../../schema/column.js'
import type { Table, TableView } from '../../../table/table.js'
import type { Tidied } from '../../compact/tidied.js'
import type { ArchiveSettings } from './archive.js'
import { freePath, keysPath, spanOf } from './layout.js'
import { UNDATED } from './windows.js'

/** A changed row rewrites its file, so a table without a time has about this much of its pages in each. */
export const KEYED_FILE_BYTES = 32 * MIB

/** The columns that an archive's rows are dated by: its timestamp, and the one that counts where that is NULL. */
export function timeColumns({ settings, schema }: TableView<ArchiveSettings>): Column[] {
  return [settings.timestamp, settings.fallback].flatMap(
    name => schema.findLast(column => sourceNameOf(column) === name) ?? [],
  )
}

/** The SQL for a row's time. */
export function timeSql(
  times: Column[],
  valueOf: (column: Column) => string = ({ name }) => identifier(name),
): string | undefined {
  return times.length > 0
    ? `coalesce(${times.map(column => `TRY_CAST(${valueOf(column)} AS TIMESTAMP)`).join(', ')})`
    : undefined
}

export function tidiedArchive(table: Table<ArchiveSettings>): Tidied {
  const isByKeys = table.settings.timestamp === null
  return {
    table,
    rank: path => spanOf(path)!.start,
    timeOf: () => timeSql(timeColumns(table)),
    mostBytes: isByKeys ? KEYED_FILE_BYTES : undefined,
    async merged(transaction, files) {
      const spans = files.map(({ path }) => spanOf(path)!)
      const span = { start: spans[0].start, end: spans.reduce((end, each) => Math.max(end, each.end), -Infinity) }
      const name = isByKeys
        ? keysPath(span)
        : span.start === UNDATED.start
          ? `${Date.now()}_`.repeat(2).slice(0, -1)
          : `${span.start}_${span.end}`
      return freePath(posix.join(posix.dirname(files[0].path), name), path => Boolean(transaction.file(path)))
    },
  }
}

export function tidiedSuperseded(table: Table): Tidied {
  return {
    table,
    rank: path => Number.parseInt(path, 10),
    timeOf: () => undefined,
    merged: async (transaction, files) =>
      freePath(String(Number.parseInt(files.at(-1)!.path, 10)), path => Boolean(transaction.file(path))),
  }
}
