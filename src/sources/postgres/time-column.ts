// Which of a table's columns dates its rows.
import { ExportError, quoted } from '../../common/errors.js'
import type { Span } from '../../common/spans.js'
import { identifier, withinSpan } from '../../parquet/sql.js'
import { columnNamed, type TableColumns } from './columns.js'
import type { SourceColumn } from './describe.js'
import { isNamed } from './tables.js'

/** A name, in lower case and without separators, for the time of some verbs: `updated_at`, `lastUpdate`, `date_modified`. */
const namesTimeOf = (verbs: string): RegExp =>
  new RegExp(
    `^(sys|row|record|date|dt|time|ts|when)?(last)?(${verbs})(at|on|date|time|datetime|timestamp|ts|dt|tm)?(utc|gmt)?$`,
  )
const MODIFIED = namesTimeOf('updated?|upd|modified|modify|modification|mod|m|changed?|edited|write')
const CREATED = namesTimeOf('created?|creation|inserted|insert|added|c')
const DELETED = namesTimeOf('deleted?|removed')

const isNamedAs = (pattern: RegExp, { name }: SourceColumn): boolean =>
  name.length > 2 && pattern.test(name.toLowerCase().replace(/[^a-z]/g, ''))

export function isTime({ base }: SourceColumn): boolean {
  return !base.isArray && ['timestamp', 'timestamptz', 'date'].includes(base.name)
}

/** The column that `--timestamp-column [TABLE=]COLUMN` names for a table. One without a table counts where it exists. */
export function askedColumn(asked: string[], table: TableColumns): string | undefined {
  const { columns } = table
  const own = asked.find(pair => pair.includes('=') && isNamed(table, pair.slice(0, pair.lastIndexOf('='))))
  return own ? own.slice(own.lastIndexOf('=') + 1) : asked.find(name => columns.some(column => column.name === name))
}

/** The time columns, best first. Each test counts for more than all after it. */
function ranked(columns: SourceColumn[]): SourceColumn[] {
  const tests = (column: SourceColumn): boolean[] => [
    isNamedAs(MODIFIED, column),
    isNamedAs(CREATED, column),
    column.notNull,
    !isNamedAs(DELETED, column),
    column.base.name !== 'date',
    column.leadsIndex,
    column.inIndex,
  ]
  const score = (column: SourceColumn): number => tests(column).reduce((sum, isMet) => sum * 2 + Number(isMet), 0)
  return columns.filter(isTime).sort((a, b) => score(b) - score(a))
}

/** The column that a table's windows are by, if it has one. `kept` is the one that its archive already uses. */
export function chooseTimestamp(
  table: TableColumns,
  asked: string | undefined,
  kept: SourceColumn | undefined,
): SourceColumn | undefined {
  const { columns } = table
  // a name that the table no longer has is the one from before a rename
  if (kept && asked !== kept.name && columns.some(({ name }) => name === asked)) {
    throw new ExportError(
      `Its files are by ${quoted(kept.name)}, not ${quoted(asked!)}. To change the column, export the table to another output.`,
    )
  }
  if (kept || asked === undefined) return kept ?? ranked(columns)[0]
  const column = columnNamed(table, asked)
  if (isTime(column)) return column
  throw new ExportError(
    `${quoted(asked)} is ${column.declared}, not a timestamp or date. Name another with --timestamp-column.`,
  )
}

/** The columns that a deletion by time may go by: those that are `named`, and the times of creation. */
export function rangeColumnsOf(columns: SourceColumn[], named: (string | undefined)[]): SourceColumn[] {
  return ranked(columns).filter(column => named.includes(column.name) || isNamedAs(CREATED, column))
}

/** The names of the columns that tell when a row was last changed. */
export const modificationTimes = (columns: SourceColumn[]): string[] =>
  columns.flatMap(column => (isNamedAs(MODIFIED, column) ? column.name : []))

/** The condition that any of some columns lies in a span. One without a zone counts as UTC. */
export function anyWithin(columns: SourceColumn[], span: Span): string {
  const tests = columns.map(({ name, base }) => {
    const type = base.name === 'timestamptz' ? base.name : 'timestamp'
    return withinSpan(identifier(name), span, ms => `'${new Date(ms).toISOString()}'::${type}`)
  })
  return tests.join(' OR ')
}

/** The creation time that a row goes by when its timestamp is NULL, if it can be and the table has one. */
export function chooseFallback(columns: SourceColumn[], timestamp: SourceColumn): SourceColumn | undefined {
  return timestamp.notNull ? undefined : creationTime(columns.filter(column => column !== timestamp))
}

export const creationTime = (columns: SourceColumn[]): SourceColumn | undefined =>
  ranked(columns).find(column => isNamedAs(CREATED, column))
