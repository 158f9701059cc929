// Pairs an output's columns with those that its table has now.
import { listed } from '../../common/errors.js'
import { sourceNameOf } from '../../schema/column.js'
import { heldMessage } from '../../schema/redactions.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { redactionsFor } from '../../sources/postgres/redactions.js'
import { labelOf } from '../../sources/postgres/tables.js'
import { liveColumns } from '../../table/identity.js'
import type { TableView } from '../../table/table.js'
import type { Omission } from './omissions.js'
import { ComparedColumn } from './row-values.js'

export interface PairedColumns {
  compared: ComparedColumn[]
  /** The table's column for each of those, with its redaction. */
  sources: SourceColumn[]
  /** What the export's flags have left out, and what is missing though they have not. */
  omissions: Omission[]
  faults: string[]
  /** The names of the output's columns that the table no longer has. */
  gone: string[]
}

export function pairColumns(table: TableView, whole: TableInfo): PairedColumns {
  const { settings, lineage } = table
  const label = labelOf(whole)
  const applied = { redacted: settings.redacted, isSameTable: lineage?.oid === whole.oid }
  const { columns: allowed, redacted = [] } = redactionsFor(settings.redactions, whole, [applied])
  const faults = redacted.flatMap(({ action, name, rule }) =>
    action === 'hold' ? heldMessage(`${label}.${name}`, rule) : [],
  )
  const omissions = redacted
    .filter(({ number, action }) => number !== 0 && action !== 'hold')
    .map(({ action, name, path }): Omission => ({
      kind: action === 'drop' ? 'dropped' : 'hashed',
      names: [[label, name, path].filter(Boolean).join('.')],
    }))
  const omit = (kind: Omission['kind'], names: string[]): void => {
    if (names.length > 0) omissions.push({ kind, names: names.map(name => `${label}.${name}`) })
  }

  const byName = new Map(allowed.map(source => [source.name, source]))
  const present = liveColumns(table)
  const columns = present.filter(column => byName.has(sourceNameOf(column)))
  const sources = columns.map(column => byName.get(sourceNameOf(column))!)
  const compared = columns.map((column, index) => new ComparedColumn(column, sources[index].base))
  const lacking = allowed.filter(source => !sources.includes(source)).map(({ name }) => name)
  if (settings.hasChosenColumns) omit('columns', lacking)
  else if (lacking.length > 0) faults.push(`The output has no column ${listed(lacking)}. Export again.`)
  omit(
    'rounded',
    compared.flatMap(({ mayRound, column }) => (mayRound ? sourceNameOf(column) : [])),
  )
  const gone = present.filter(column => !columns.includes(column)).map(({ name }) => name)
  return { compared, sources, omissions, faults, gone }
}
