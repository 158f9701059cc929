// Which of a table's columns its archive takes.
import { ExportError, listed, quoted } from '../../common/errors.js'
import { sourceNameOf } from '../../schema/column.js'
import type { Redactions } from '../../schema/redactions.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { labelOf } from '../../sources/postgres/tables.js'
import type { TableView } from '../../table/table.js'
import { ALL_COLUMNS, askedColumns } from './asked-columns.js'
import { columnNamed } from './options.js'
import type { Redacted } from './redactions.js'
import type { ArchiveSettings } from './archive/archive.js'
import { mapColumns } from './mapping.js'
import { redactionsFor } from './run-redactions.js'

interface ColumnChoice {
  /** The names in `--columns` and `--timestamp-column`. */
  asked?: string[]
  timestamp?: string
  /** The archive that has the table's rows so far, and whether it was written from this very table. */
  archive: TableView<ArchiveSettings>
  isSameTable: boolean
  warn(message: string): void
}

/**
 * The columns to export, or undefined if they are not limited. An archive whose columns were chosen needs no list of
 * them: they are those of its schema, which follows renames.
 */
function chooseColumns(table: TableInfo, choice: ColumnChoice): SourceColumn[] | undefined {
  const { asked, timestamp, archive, isSameTable } = choice
  const { columns } = table
  const { hasChosenColumns, timestamp: keptTime } = archive.settings
  if (asked ? asked.includes(ALL_COLUMNS) : !hasChosenColumns) return undefined
  const mapping = mapColumns(archive.schema, columns, isSameTable)
  const unknown = asked?.filter(name => !columns.some(column => column.name === name)) ?? []
  for (const name of hasChosenColumns ? [] : unknown) columnNamed(table, columns, name)
  if (unknown.length > 0)
    choice.warn(
      `${quoted(labelOf(table))} has no column ${listed(unknown)}, so its output keeps the columns that it has. Update --columns.`,
    )
  // a name that the table no longer has may be the one from before a rename
  const keepsOwn = !asked || unknown.length > 0
  const chosen = columns.filter(column => asked?.includes(column.name) || (keepsOwn && mapping.has(column)))
  const isTimestamp = (column: SourceColumn): boolean =>
    column.name === timestamp || (mapping.has(column) && sourceNameOf(mapping.get(column)!) === keptTime)
  const missing = columns.filter(column => !chosen.includes(column) && (column.inPrimaryKey || isTimestamp(column)))
  if (missing.length === 0 && chosen.length > 0) return chosen
  const needed = [...chosen, ...missing].map(({ name }) => `${table.name}.${name}`).join() || `${table.name}.*`
  throw new ExportError(
    `Its rows are told apart by their primary key and timestamp, but the chosen columns lack ${missing.length > 0 ? listed(missing.map(({ name }) => name)) : 'all of its own'}. Pass --columns ${quoted(needed)}.`,
  )
}

/**
 * A table with the columns that `--columns` and the redactions leave of it. `outputs` have its rows so far, and the last
 * is its own.
 */
export function allowedColumns(
  whole: TableInfo,
  outputs: TableView<ArchiveSettings>[],
  { entries, rules, ...choice }: Omit<ColumnChoice, 'asked' | 'archive'> & { entries: string[]; rules?: Redactions },
): { table: TableInfo; redacted?: Redacted[]; hasChosenColumns: boolean } {
  const earlier = outputs.find(each => each.settings.redacted) ?? outputs.at(-1)!
  const { columns: allowed, redacted } = redactionsFor(rules, whole, earlier, choice.isSameTable)
  const isAllowed = (name: string): boolean =>
    allowed.some(each => each.name === name) || !redacted?.some(each => each.name === name)
  const asked = askedColumns(entries, whole, whole.columns)?.filter(isAllowed)
  const archive = outputs.find(each => each.settings.hasChosenColumns) ?? outputs.at(-1)!
  const columns = chooseColumns({ ...whole, columns: allowed }, { ...choice, asked, archive })
  return { table: { ...whole, columns: columns ?? allowed }, redacted, hasChosenColumns: columns !== undefined }
}
