// What tells a stored row from all others, and dates it.
import { hash } from 'node:crypto'

import { identifier } from '../parquet/sql.js'
import { type Column, sourceNameOf } from '../schema/column.js'
import { eventTime, roleIn } from '../schema/event-columns.js'
import { idColumns } from './event-ids.js'
import type { Entries } from './state/entries.js'

type ValueOf = (column: Column) => string

const byName: ValueOf = ({ name }) => identifier(name)

/** The hash that stands for an event, as SQL over the columns that `idColumns` gives. */
export const EVENT_HASH = `md5(concat_ws(chr(10), origin ->> 0, origin ->> 1, origin ->> 2, id))::UUID`

/** The same hash, in hex. */
export const eventHash = (flowType: string, eventType: string, bucket: string, id: string): string =>
  hash('md5', `${flowType}\n${eventType}\n${bucket}\n${id}`)

/** The hash of a row's values in some columns, as SQL. A wider type of number gives the same hash. */
export function valuesHash(columns: Column[], valueOf: ValueOf = byName): string {
  const texts = columns.map(column => {
    const text = `${valueOf(column)}::VARCHAR`
    return /^(DECIMAL|FLOAT|DOUBLE)/.test(column.type)
      ? String.raw`regexp_replace(${text}, '(\.\d*[1-9])0+$|\.0+$', '\1')`
      : text
  })
  return `md5(json_array(${texts.join(', ')})::VARCHAR)::UUID`
}

export interface RowIdentity {
  /** The columns that it is made of: the primary key, or all that the source has. An event's has none. */
  columns: Column[]
  hasKey: boolean
  /** Its hash, as SQL over a stored row. There is none where the ids are in files of their own. */
  hash?: string
}

/** The columns that the source still has. An archive also keeps those that it has dropped. */
export function liveColumns({ descriptor, schema }: Entries): Column[] {
  return descriptor?.kind === 'archive' ? schema.filter(({ number }) => number !== undefined) : schema
}

export function identityOf(table: Entries): RowIdentity {
  if (table.descriptor!.kind === 'dataset') {
    const envelope = roleIn(table.schema, 'envelope')
    const sql = envelope && `(SELECT ${EVENT_HASH} FROM (SELECT ${idColumns(envelope)}))`
    return { columns: [], hasKey: false, hash: sql }
  }
  const key = table.schema.filter(column => column.key)
  const columns = key.length > 0 ? key : liveColumns(table)
  return { columns, hasKey: key.length > 0, hash: valuesHash(columns) }
}

/** The columns that date a table's rows. A dropped column may have had the same name in the source. */
export function timeColumns(table: Entries): Column[] {
  const columns = [...table.schema, ...liveColumns(table)]
  return (table.descriptor?.time ?? []).flatMap(name => columns.findLast(each => sourceNameOf(each) === name) ?? [])
}

/** The SQL for the first time that some columns have. */
export function timeSql(columns: Column[], valueOf: ValueOf = byName): string | undefined {
  return columns.length > 0
    ? `coalesce(${columns.map(column => `TRY_CAST(${valueOf(column)} AS TIMESTAMP)`).join(', ')})`
    : undefined
}

/** The SQL for the time of a stored row, if it has one. An event's is in its envelope. */
export const rowTime = (table: Entries): string | undefined => eventTime(table.schema) ?? timeSql(timeColumns(table))
