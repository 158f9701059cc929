// The rows of an output that a restore may take: each key's latest version, and all purged rows. A later row with
// the key of a purged one is not a version of that.
import type { Engine } from '../../../parquet/engine.js'
import { identifier, readParquet } from '../../../parquet/sql.js'
import type { Column } from '../../../schema/column.js'
import { rankVersions } from '../../../stored/latest.js'
import { batchesFor, explainCondition, matching } from '../../../stored/where.js'
import { PLACE, placedRows, withCopies } from '../../../table/files.js'
import type { FilePart } from '../../../table/row-status.js'
import type { TableView } from '../../../table/table.js'

export const PLACES = Object.values(PLACE).join(', ')

export const hasPurgedRows = ({ status }: FilePart): boolean => status.purge !== undefined

/** Which of the candidates to take. */
export interface Choice {
  where?: string
  /** A query for the places of the only rows. */
  places?: string
  files?: (file: FilePart) => boolean
}

/** Chosen rows in a temporary file, with their places. */
export interface ChosenRows {
  file: string
  rows: number
  /** About how large a row is. */
  rowBytes: number
}

export class Candidates {
  private constructor(
    readonly table: TableView,
    /** In a row's place, the number of a file is its index here. */
    readonly files: FilePart[],
    private readonly versions: string,
  ) {}

  static async among(engine: Engine, table: TableView, files: FilePart[]): Promise<Candidates> {
    return new Candidates(table, files, await rankVersions(engine, table, files))
  }

  /** Runs a task on what follows FROM for each batch of rows. The files are checked against their checksums. */
  async each(
    { where, places, files = (): boolean => true }: Choice,
    task: (from: string, batch: FilePart[]) => Promise<unknown>,
  ): Promise<void> {
    const { table } = this
    const old = `FROM ${this.versions} WHERE rank > 1 AND NOT ${this.isIn(hasPurgedRows)}`
    const numbers = new Map(this.files.map((file, number) => [file, number]))
    for (const batch of batchesFor(this.files.filter(files), where))
      await withCopies(table.runtime, batch, true, paths => {
        const all = placedRows(
          paths,
          table.schema,
          batch.map(file => numbers.get(file)!),
        )
        const chosen = places ? `SEMI JOIN (${places}) USING (${PLACES})` : ''
        const latest = `(FROM ${all} ANTI JOIN (${old}) USING (${PLACES}) ${chosen})`
        return task(where === undefined ? latest : matching(latest, where, batch[0].path, table.schema), batch)
      }).catch(error => Promise.reject(where === undefined ? error : explainCondition(error)))
  }

  /** Copies some columns of the chosen rows to temporary files. */
  async stage(choice: Choice, columns: Column[]): Promise<ChosenRows[]> {
    const staged: ChosenRows[] = []
    const list = [...columns.map(({ name }) => identifier(name)), PLACES]
    await this.each(choice, async (from, batch) => {
      const rowBytes = Math.max(...batch.map(({ plainBytes, rows }) => plainBytes / Math.max(rows, 1)))
      const select = `SELECT ${list} FROM ${from}`
      const local = await this.table.runtime.toLocal({
        select,
        footer: { columns },
        mode: 'grouping',
        compression: 'snappy',
      })
      if (local.rows > 0) staged.push({ ...local, rowBytes })
    })
    return staged
  }

  /** Makes a table of the places of those staged rows whose key a later one of them has too. */
  async findDisplaced(engine: Engine, staged: ChosenRows[]): Promise<{ name: string; rows: number }> {
    const name = `${this.versions}_displaced`
    await engine.run(`CREATE TABLE ${name} AS SELECT ${PLACES} FROM ${this.versions}
      SEMI JOIN ${readParquet(staged.map(({ file }) => file))} USING (${PLACES})
      QUALIFY row_number() OVER (PARTITION BY key ORDER BY rank) > 1`)
    return { name, rows: Number((await engine.firstRow(['count(*)'], `FROM ${name}`))[0]) }
  }

  /** The SQL for whether a row is in one of some files. */
  isIn(test: (file: FilePart) => unknown): string {
    const numbers = [...this.files.keys()].filter(number => test(this.files[number]))
    return numbers.length === 0 || numbers.length === this.files.length
      ? String(numbers.length > 0)
      : `${PLACE.file} IN (${numbers})`
  }
}
