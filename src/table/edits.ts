// Changes or removes some columns in all files of a table, and leaves no trace of the values that they had.
import { ExportError, listedPaths } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { identifier } from '../parquet/sql.js'
import { type Column, withRole, written } from '../schema/column.js'
import { exactOf } from '../schema/exact.js'
import { batchesOf, type OpenFile, openFiles, rowsOfFiles, withCopies } from './files.js'
import { Key } from './state/entries.js'
import type { TableView } from './table.js'
import type { Transaction } from './transaction.js'

/** What becomes of one column. The SQL is over a stored row. */
export interface Edit {
  column: Column
  /** A column that is removed has none. */
  next?: { column: Column; cell: string; exactEntry?: string }
  /** The condition for the rows that it changes. */
  changes: string
  /** Set if it is needless where it changes no row. */
  isOptional?: boolean
}

/** Files that the table does not record count too, since a reader takes their rows. */
async function filesOf(table: TableView): Promise<OpenFile[]> {
  const { intact, unknown, damaged } = await table.list()
  if (damaged.length > 0) throw table.damage(damaged[0])
  return openFiles(table.runtime, [...intact, ...unknown], table)
}

/** The edits that are needed, and how many rows they change. */
export async function neededEdits(table: TableView, edits: Edit[]): Promise<{ edits: Edit[]; rows: number }> {
  if (edits.length === 0) return { edits, rows: 0 }
  const { runtime, schema } = table
  const engine = await runtime.engine('streaming')
  const needed = new Set(edits.filter(({ isOptional }) => !isOptional))
  let rows = 0
  for (const batch of batchesOf(await filesOf(table))) {
    const [count, flags] = await withCopies(runtime, batch, false, paths =>
      engine.firstRow(
        ['count(*)', 'to_json(list_distinct(flatten(list(DISTINCT changed))))'],
        `FROM (SELECT list_filter([${edits.map(({ changes }, index) => `CASE WHEN ${changes} THEN ${index} END`)}], lambda each: each IS NOT NULL) AS changed
          FROM ${rowsOfFiles(paths, batch[0].columns, schema)}) WHERE len(changed) > 0`,
      ),
    )
    const foreign = batch.filter(({ footer, recorded }) => !footer || !recorded || recorded.foreign)
    if (count !== '0' && foreign.length > 0)
      throw new ExportError(
        `${listedPaths(foreign.map(({ key }) => runtime.store.locate(key)))} may hold values that a new rule names, and this export did not write that. Move it away, or export to another output.`,
      )
    rows += Number(count)
    for (const index of JSON.parse(flags ?? '[]') as number[]) needed.add(edits[index])
  }
  return { edits: edits.filter(edit => needed.has(edit)), rows }
}

/** Stages all files anew, with the transaction's settings in their footers. `isDropped` tells the keys that are gone. */
export async function applyEdits(
  transaction: Transaction,
  edits: Edit[],
  isDropped: (key: string) => boolean = () => false,
): Promise<void> {
  const { table } = transaction
  const { schema } = table
  const byName = new Map(edits.map(edit => [edit.column.name, edit]))
  const columns = schema.flatMap(column =>
    byName.has(column.name) ? (byName.get(column.name)!.next?.column ?? []) : column,
  )
  if (written(columns).length === 0)
    throw new ExportError(`The new rules would leave no column in ${table.locate()}. Remove that folder instead.`)
  const exact = withRole(schema, 'exact')
  const entries = edits.map(({ column, next }) => ({ column, exact: next?.exactEntry }))
  const list = written(columns).map(({ name }) => {
    const value = name === exact?.name ? exactOf(entries, identifier(name)) : byName.get(name)?.next!.cell
    return `${value ?? identifier(name)} AS ${identifier(name)}`
  })
  const files = (await filesOf(table)).filter(({ footer, recorded }) => footer && recorded && !recorded.foreign)
  await transaction.evolve(columns, { except: new Set(transaction.paths()) })
  await mapSettled(files, 2, file =>
    transaction.rewrite([file], async paths => ({
      select: `SELECT ${list.join(', ')} FROM ${rowsOfFiles(paths, file.columns, schema)}`,
      footer: {
        columns: transaction.footer().columns,
        nullKeys: file.footer!.nullKeys?.filter(key => !isDropped(key)),
      },
      mode: 'streaming',
    })),
  )
  for (const { column } of edits) transaction.set(Key.cause + column.name, null)
  transaction.removeAllVersions()
}
