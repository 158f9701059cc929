// What tells a stored row from all others, and dates it.
import { hash } from 'node:crypto'

import { identifier } from '../parquet/sql.js'
import { type Column, ignoresCase, keyColumns, sourceNameOf } from '../schema/column.js'
import { eventTime, LOG_SUFFIX, roleIn } from '../schema/event-columns.js'
import { withoutTrailingZeros } from '../schema/print.js'
import { idColumns } from './event-ids.js'
import type { Entries } from './state/entries.js'

type ValueOf = (column: Column) => string

const byName: ValueOf = ({ name }) => identifier(name)

const LOG_PART = new RegExp(`${LOG_SUFFIX}[0-9a-f]{8}[.][0-9a-z]+[.][0-9a-z]+$`)

/** The hash that stands for an event, as SQL over the columns that `idColumns` gives. Equal records of any logs share it. */
export const EVENT_HASH = `md5(concat_ws(chr(10), origin ->> 0, origin ->> 1, origin ->> 2, regexp_replace(id, '${LOG_PART.source}', '')))::UUID`

/** The same hash, as SQL over an envelope. */
export const envelopeHash = (envelope: string): string => `(SELECT ${EVENT_HASH} FROM (SELECT ${idColumns(envelope)}))`

/** The same hash, in hex. */
export const eventHash = (flowType: string, eventType: string, bucket: string, id: string): string =>
  hash('md5', `${flowType}\n${eventType}\n${bucket}\n${id.replace(LOG_PART, '')}`)

const hashOfTexts = (texts: string[]): string => `md5(json_array(${texts.join(', ')})::VARCHAR)::UUID`

/** What an erasure records of a column. Its hashes ignore case only where the recorded `sourceType` is just `citext`. */
export function erasedColumn(column: Column): Column {
  const { name, source, type, number, sourceType, labels, key } = column
  return { name, source, type, number, sourceType: ignoresCase(column) ? 'citext' : sourceType, labels, key }
}

/**
 * The hash of a row's values in some columns, as SQL. Values that the database takes as equal give the same, and so does
 * a wider type of number. `old` are the columns as they were when the hashes were made that it is compared with.
 */
export function valuesHash(
  columns: Column[],
  valueOf: ValueOf = byName,
  old: Column[] = columns.map(erasedColumn),
): string {
  return hashOfTexts(
    columns.map((column, index) => {
      const [text, { type, sourceType = '' }] = [`${valueOf(column)}::VARCHAR`, old[index]]
      if (sourceType === 'citext') return `lower(${text})`
      const mayHaveFraction = [type, column.type, sourceType].some(each => /^(DECIMAL|FLOAT|DOUBLE|numeric)/.test(each))
      return mayHaveFraction ? withoutTrailingZeros(text) : text
    }),
  )
}

/** A value's text without what a change of type may alter: case, spaces, and the spelling of a uuid, number or time. */
export function normalizedText(value: string): string {
  const text = `trim(${value}::VARCHAR)`
  const number = 'DECIMAL(38,12)'
  return String.raw`coalesce(
    CASE WHEN length(${text}) >= 32 THEN TRY_CAST(${text} AS UUID)::VARCHAR END,
    CASE WHEN regexp_matches(${text}, '^\d{4}-\d\d?-') THEN TRY_CAST(${text} AS TIMESTAMPTZ)::VARCHAR END,
    coalesce(TRY_CAST(${text} AS ${number}), TRY_CAST(${text} AS BOOLEAN)::INTEGER::${number})::VARCHAR,
    regexp_replace(lower(${text}), '\s', '', 'g'))`
}

/** A hash of those texts. It leaves out enums, whose labels can be renamed. */
export function normalizedHash(columns: Column[], valueOf: ValueOf = byName): string {
  const texts = columns.filter(({ labels }) => !labels).map(column => `${valueOf(column)}::VARCHAR`)
  // one expression serves all columns, since a table may have over a thousand
  return hashOfTexts([`list_transform([${texts.join(', ')}]::VARCHAR[], lambda each: ${normalizedText('each')})`])
}

/**
 * The columns by which a row is found again after a change of type. A time may then have become that of another row, and
 * an enum is left out, so with either it takes the whole row.
 */
export function fallbackColumnsOf(identity: Column[], all: Column[]): Column[] {
  return identity.some(({ type, labels }) => labels ?? type.startsWith('TIMESTAMP')) ? all : identity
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
  // its records are known by their digests, which SQL cannot make
  if (table.descriptor!.kind === 'backfill') return { columns: [], hasKey: false }
  if (table.descriptor!.kind === 'dataset') {
    const envelope = roleIn(table.schema, 'envelope')
    return { columns: [], hasKey: false, hash: envelope && envelopeHash(envelope) }
  }
  const key = keyColumns(table.schema)
  const columns = key.length > 0 ? key : liveColumns(table)
  return { columns, hasKey: key.length > 0, hash: valuesHash(columns) }
}

/**
 * The primary key of a partitioned table without the columns that it is partitioned by. PostgreSQL wants those in the key,
 * also where the others tell the rows apart. There is none if that leaves the whole key, or nothing.
 */
export function shortKeyOf({ schema, lineage }: Entries): Column[] | undefined {
  const key = keyColumns(schema)
  const short = key.filter(column => !lineage?.partitionKey?.includes(sourceNameOf(column)))
  return short.length > 0 && short.length < key.length ? short : undefined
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
