import { ExportError, quoted } from '../../common/errors.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { columnNamed } from '../postgres-options.js'
import { isNamed, type Table } from '../../sources/postgres/tables.js'

const PREFERRED = ['updatedat', 'createdat']

export function isTimestamp({ base }: SourceColumn): boolean {
  return !base.isArray && (base.name === 'timestamp' || base.name === 'timestamptz')
}

/** The column that `--timestamp-column [TABLE=]COLUMN` names for a table. One without a table counts where it exists. */
export function askedColumn(asked: string[], table: Table, columns: SourceColumn[]): string | undefined {
  const own = asked.find(pair => pair.includes('=') && isNamed(table, pair.slice(0, pair.lastIndexOf('='))))
  return own ? own.slice(own.lastIndexOf('=') + 1) : asked.find(name => columns.some(column => column.name === name))
}

/** The column that a table's windows are by. `kept` is the one that its archive already uses. */
export function chooseTimestamp(
  table: Table,
  columns: SourceColumn[],
  asked: string | undefined,
  kept: string | undefined,
): SourceColumn {
  const advice = "To change the column, move the table's folder away, so that it is exported afresh."
  if (kept !== undefined && (asked ?? kept) !== kept)
    throw new ExportError(`Its files are by ${quoted(kept)}, not ${quoted(asked!)}. ${advice}`)
  if (kept !== undefined && !columns.some(({ name }) => name === kept))
    throw new ExportError(`Its files are by ${quoted(kept)}, which it no longer has. ${advice}`)
  const name = kept ?? asked
  if (name !== undefined) {
    const column = columnNamed(table, columns, name)
    if (!isTimestamp(column))
      throw new ExportError(
        `${quoted(name)} is ${column.declared}, not a timestamp. Name another with --timestamp-column.`,
      )
    return column
  }
  const candidates = columns.filter(isTimestamp)
  if (candidates.length === 0)
    throw new ExportError('It has no timestamp column. Leave it out, or copy it with postgres snapshot.')
  const preferred = PREFERRED.flatMap(wanted =>
    candidates.filter(column => column.name.toLowerCase().replaceAll('_', '') === wanted),
  )
  return (
    preferred[0] ??
    candidates.find(({ leadsIndex }) => leadsIndex) ??
    candidates.find(({ inIndex }) => inIndex) ??
    candidates[0]
  )
}
