// Brings published files to a table's present columns.
import { explain, quoted } from '../common/errors.js'
import { readFacts } from '../parquet/footer.js'
import type { Format, LocalFile, Runtime } from '../run/runtime.js'
import { readSchema, splice } from '../parquet/splice.js'
import type { SchemaTree } from '../parquet/thrift.js'
import { helperName, identifier, readParquet } from '../parquet/sql.js'
import { type Column, storesAlike, withRole, written } from '../schema/column.js'
import { convert } from '../schema/convert.js'
import { entryOf, exactOf } from '../schema/exact.js'
import { validateCasts, type RowsToCast } from '../schema/validate.js'
import type { Entry } from '../store/store.js'
import { footerOf } from './migration.js'
import type { TableFooter, TableSettings } from './state/entries.js'

const ROW = helperName('row')

/** A conversion would lose something, and the columns have no `_exact` to keep it in. */
export class NeedsExact extends Error {}

/** A column of the new file, with the column of the old one that it comes from. */
interface Pair {
  to: Column
  from?: Column
}

const isConverted = (pair: Pair): pair is Required<Pair> => Boolean(pair.from) && !storesAlike(pair.from!, pair.to)

/** Makes level copies of files, one at a time or side by side. */
export class Leveller {
  /** What the files so far needed. */
  readonly did = { add: false, rescued: 0 }
  private readonly columns: Column[]
  private blanks?: Promise<Map<string, SchemaTree>>

  /** `oldNames` has the names that the files use for columns that have been renamed. */
  constructor(
    private readonly runtime: Runtime,
    schema: Column[],
    private readonly settings: TableSettings,
    private readonly oldNames: Map<string, string>,
    private readonly format: Format,
  ) {
    this.columns = written(schema)
  }

  /** The level copy of a stored file, or undefined if the file is level or gone. */
  async copyOf(file: Entry): Promise<LocalFile | undefined> {
    const { runtime } = this
    const facts = await readFacts(runtime.store, file)
    const old = footerOf<TableSettings>(facts)
    if (!old) return undefined
    const pairs = this.pairsFor(old.columns)
    const needsValues = facts.hasRequired || pairs.some(isConverted)
    if (!needsValues && pairs.every(({ to, from }, index) => from?.name === to.name && from === old.columns[index]))
      return undefined
    this.did.add ||= pairs.some(({ from }) => !from)
    const settings = this.settings
    return runtime.withFiles([file.key], async ([path]) => {
      if (!path) return undefined
      if (needsValues) return this.rewrite(path, runtime.store.locate(file.key), { ...old, settings }, pairs)
      return { file: await this.splice(path, { ...old, settings }, pairs), rows: facts.rows }
    })
  }

  private pairsFor(old: Column[]): Pair[] {
    const byName = new Map(old.map(column => [column.name, column]))
    const renamed = new Set(this.oldNames.values())
    const pairs = this.columns.map(to => ({
      to,
      from: byName.get(this.oldNames.get(to.name) ?? (renamed.has(to.name) ? '' : to.name)),
    }))
    if (this.settings.newColumns !== 'forward' && this.format !== 'delta') return pairs
    return pairs.filter(({ to, from }) => from || (to.role === 'exact' && pairs.some(isConverted)))
  }

  /** Adds, renames and reorders columns without reading a value. */
  private async splice(path: string, old: TableFooter, pairs: Pair[]): Promise<string> {
    const blanks = await (this.blanks ??= this.blankSchema())
    const file = this.runtime.temp.path()
    const columns = pairs.map(({ to: { name }, from }) =>
      from ? { name, from: from.name } : { name, blank: blanks.get(name)! },
    )
    try {
      splice(path, file, columns, { ...old, columns: pairs.map(({ to }) => to) })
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

  private async rewrite(path: string, label: string, old: TableFooter, pairs: Pair[]): Promise<LocalFile> {
    const [earlier, envelope] = (['exact', 'envelope'] as const)
      .map(role => withRole(old.columns, role))
      .map(column => column && identifier(column.name))
    const rows: RowsToCast = {
      from: `(SELECT *, row_number() OVER () AS ${ROW} FROM ${readParquet([path])})`,
      place: [ROW, envelope ? `${envelope} ->> 'eventId'` : 'NULL'],
      describe: ([row, id]) => `${id === undefined ? `row ${row}` : `the event ${quoted(id)}`} of ${label}`,
    }
    const { cells, rescued } = await validateCasts(
      await this.runtime.engine('streaming'),
      rows,
      pairs
        .filter(isConverted)
        .map(({ from, to }) => convert(from, to, identifier(from.name), earlier && entryOf(earlier, from.name))),
      this.settings.onConflict ?? 'widen',
    )
    if (cells.some(({ exact }) => exact) && !withRole(this.columns, 'exact')) throw new NeedsExact()
    this.did.rescued += rescued
    const values = new Map(cells.map(({ column, value }) => [column, value]))
    const list = pairs.map(({ to, from }) => {
      const kept = from ? identifier(from.name) : `NULL::${to.type}`
      const value = to.role === 'exact' && cells.length > 0 ? exactOf(cells, earlier) : (values.get(to) ?? kept)
      return `${value} AS ${identifier(to.name)}`
    })
    const footer = { ...old, columns: pairs.map(({ to }) => to) }
    return this.runtime.toLocal({ select: `SELECT ${list} FROM ${readParquet([path])}`, footer, mode: 'streaming' })
  }
}
