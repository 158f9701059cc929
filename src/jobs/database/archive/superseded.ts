import { identifier } from '../../../parquet/sql.js'
import type { Column } from '../../../schema/column.js'
import { convert } from '../../../schema/convert.js'
import { joinSchemas } from '../../../schema/join.js'
import { freePath } from '../../../table/names.js'
import { Key } from '../../../table/state/entries.js'
import type { Transaction } from '../../../table/transaction.js'
import { type Evolved, oldNamesOf } from './columns.js'

/**
 * Adds replaced rows to the table of superseded ones, with their values as they were archived, and follows the renames
 * of columns. Each of `sources` is what follows FROM for one file's rows.
 */
export async function supersede(
  transaction: Transaction,
  evolved: Evolved[],
  sources: string[],
  nowMs: number,
): Promise<void> {
  const oldNames = oldNamesOf(evolved)
  const newNames = new Map([...oldNames].map(([name, old]) => [old, name]))
  const archived = new Map<string, { column: Column; value: string }>()
  for (const [index, { old, column }] of evolved.entries())
    if (old)
      archived.set(column.name, {
        column: { name: column.name, source: column.source, type: old.type },
        value: `c${index}`,
      })
  const known = transaction.schema.map(column => ({ ...column, name: newNames.get(column.name) ?? column.name }))
  const columns =
    sources.length > 0
      ? joinSchemas(
          known,
          [...archived.values()].map(({ column }) => column),
        )
      : known
  transaction.set(Key.descriptor, { kind: 'superseded', time: [], partitions: [] })
  transaction.setSettings({})
  await transaction.evolve(columns, { oldNames })
  const list = columns.map(column => {
    const from = archived.get(column.name)
    return `${from ? convert(from.column, column, from.value).value : `NULL::${column.type}`} AS ${identifier(column.name)}`
  })
  for (const from of sources) {
    const path = freePath(String(nowMs), each => Boolean(transaction.file(each)))
    await transaction.add(path, {
      select: `SELECT ${list.join(', ')} FROM ${from}`,
      footer: transaction.footer(),
      mode: 'streaming',
    })
  }
}
