// Gives published files the present columns and types of their table.
import { explain, quoted } from '../common/errors.js'
import { readSchema, splice } from '../parquet/splice.js'
import { helperName, identifier, readParquet } from '../parquet/sql.js'
import type { SchemaTree } from '../parquet/thrift.js'
import type { LocalFile, Rows } from '../run/files.js'
import type { Runtime } from '../run/runtime.js'
import { type Column, storesAlike, withRole, written } from '../schema/column.js'
import { convert } from '../schema/convert.js'
import { entryOf, exactOf } from '../schema/exact.js'
import { type RowsToCast, validateCasts } from '../schema/validate.js'
import type { OpenFile } from './files.js'
import type { TableFooter } from './state/entries.js'

const ROW = helperName('row')

/** A conversion would lose something, and the columns have no `_exact` to keep it in. */
export class NeedsExact extends Error {}

/** A column of the new file, with the column of the old one that it comes from. */
interface Pair {
  to: Column
  from?: Column
}

/** The transaction that the new files are for. */
interface Target {
  table: { runtime: Runtime }
  footer(more: Partial<TableFooter>): TableFooter
}

const isConverted = (pair: Pair): pair is Required<Pair> => Boolean(pair.from) && !storesAlike(pair.from!, pair.to)

export class Conformer {
  /** Whether any file so far has gained a column, and how many values have gone to `_exact`. */
  addsColumns: boolean = false
  rescued: number = 0
  private readonly runtime: Runtime
  private readonly columns: Column[]
  private blanks?: Promise<Map<string, SchemaTree>>

  /** `oldNames` has the names that the files use for columns that have been renamed. */
  constructor(
    private readonly target: Target,
    schema: Column[],
    private readonly oldNames: Map<string, string>,
    private readonly mayLackColumns: boolean,
  ) {
    this.runtime = target.table.runtime
    this.columns = written(schema)
  }

  differs({ columns, footer, hasRequired }: OpenFile): boolean {
    const isSame = (pair: Pair, index: number): boolean =>
      pair.from === columns[index] && pair.from?.name === pair.to.name && !isConverted(pair)
    return Boolean(footer) && (hasRequired || !this.pairsFor(columns).every(isSame))
  }

  /** The rows of a file that differs, given its local copy. Values are decoded only if a type changes. */
  async rowsOf(file: OpenFile, path: string): Promise<LocalFile | Rows> {
    const pairs = this.pairsFor(file.columns)
    const { nullKeys, hasOldRows } = file.footer!
    const footer = this.target.footer({ columns: pairs.map(({ to }) => to), nullKeys, hasOldRows })
    this.addsColumns ||= pairs.some(({ from }) => !from)
    if (!file.hasRequired && !pairs.some(isConverted))
      return { file: await this.splice(path, footer, pairs), rows: file.rows }
    return { select: await this.converted(file, path, footer, pairs), footer, mode: 'streaming' }
  }

  private pairsFor(old: Column[]): Pair[] {
    const byName = new Map(old.map(column => [column.name, column]))
    const renamed = new Set(this.oldNames.values())
    const pairs = this.columns.map(to => ({
      to,
      from: byName.get(this.oldNames.get(to.name) ?? (renamed.has(to.name) ? '' : to.name)),
    }))
    if (!this.mayLackColumns) return pairs
    return pairs.filter(({ to, from }) => from || (to.role === 'exact' && pairs.some(isConverted)))
  }

  /** Adds, renames and reorders columns without reading a value. */
  private async splice(path: string, footer: TableFooter, pairs: Pair[]): Promise<string> {
    const blanks = await (this.blanks ??= this.blankSchema())
    const file = this.runtime.temp.path()
    const columns = pairs.map(({ to: { name }, from }) =>
      from ? { name, from: from.name } : { name, blank: blanks.get(name)! },
    )
    try {
      splice(path, file, columns, footer)
    } catch (error) {
      throw explain(error, 'Cannot write in the temporary folder')
    }
    return file
  }

  /** DuckDB writes an empty file, so that a spliced column gets the very Parquet schema that a written one has. */
  private async blankSchema(): Promise<Map<string, SchemaTree>> {
    const { columns, runtime } = this
    const select = `SELECT ${columns.map(({ name, type }) => `NULL::${type} AS ${identifier(name)}`)} LIMIT 0`
    return readSchema((await runtime.toLocal({ select, footer: { columns }, mode: 'streaming' })).file)
  }

  /** The query that converts a file's values, once all of them are known to survive that. */
  private async converted(file: OpenFile, path: string, { settings }: TableFooter, pairs: Pair[]): Promise<string> {
    const place = this.runtime.store.locate(file.key)
    const [earlier, envelope] = (['exact', 'envelope'] as const)
      .map(role => withRole(file.columns, role))
      .map(column => column && identifier(column.name))
    const rows: RowsToCast = {
      from: `(SELECT *, row_number() OVER () AS ${ROW} FROM ${readParquet([path])})`,
      place: [ROW, envelope ? `${envelope} ->> 'eventId'` : 'NULL'],
      describe: ([row, id]) => `${id === undefined ? `row ${row}` : `the event ${quoted(id)}`} of ${place}`,
    }
    const { cells, rescued } = await validateCasts(
      await this.runtime.engine('streaming'),
      rows,
      pairs
        .filter(isConverted)
        .map(({ from, to }) => convert(from, to, identifier(from.name), earlier && entryOf(earlier, from.name))),
      settings?.onConflict ?? 'widen',
    )
    if (cells.some(({ exact }) => exact) && !withRole(this.columns, 'exact')) throw new NeedsExact()
    this.rescued += rescued
    const values = new Map(cells.map(({ column, value }) => [column, value]))
    const list = pairs.map(({ to, from }) => {
      const kept = from ? identifier(from.name) : `NULL::${to.type}`
      const value = to.role === 'exact' && cells.length > 0 ? exactOf(cells, earlier) : (values.get(to) ?? kept)
      return `${value} AS ${identifier(to.name)}`
    })
    return `SELECT ${list} FROM ${readParquet([path])}`
  }
}
