// Finds the rows to erase.
import { mapSettled } from '../../common/tasks.js'
import type { Engine } from '../../parquet/engine.js'
import type { Runtime } from '../../run/runtime.js'
import { helperName } from '../../parquet/sql.js'
import type { Column } from '../../schema/column.js'
import { folderColumns, type OpenFile, rowsOfFiles, withCopies } from '../../table/files.js'
import { matching } from '../../stored/where.js'

export const ROW = helperName('row')

let serial = 0

/** What follows FROM for a file's rows, each with its place in the file. */
export const numbered = (path: string, file: OpenFile, columns: Column[] = []): string =>
  `(SELECT *, row_number() OVER () AS ${ROW} FROM ${rowsOfFiles([path], file.columns, columns)})`

/** Some rows of some files, in a table of DuckDB with the columns `file`, `place`, `hash` and `time`. */
export class Hits {
  readonly name: string = `hits${++serial}`

  private constructor(
    private readonly runtime: Runtime,
    readonly engine: Engine,
    readonly files: OpenFile[],
    /** All the columns that a condition may name. */
    private readonly columns: Column[],
  ) {}

  static async open(runtime: Runtime, files: OpenFile[], columns: Column[]): Promise<Hits> {
    const hits = new Hits(runtime, await runtime.engine('streaming'), files, columns)
    await hits.engine.run(`CREATE TABLE ${hits.name} (file INTEGER, place BIGINT, hash UUID, time TIMESTAMP)`)
    return hits
  }

  /** Adds the rows that meet a condition. `hash` and `time` are SQL over a row. */
  async add(
    where: string,
    { hash = 'NULL', time = 'NULL' }: { hash?: string; time?: string },
    onFile?: (file: OpenFile) => void,
  ): Promise<void> {
    await mapSettled(this.files.entries(), 2, async ([number, file]) => {
      await withCopies(this.runtime, [file], false, ([path]) => {
        const rows = matching(numbered(path, file, this.columns), where, folderColumns(file.path), this.columns)
        return this.engine.runOnFiles(
          `INSERT INTO ${this.name} SELECT ${number}, ${ROW}, ${hash}, ${time} FROM ${rows}`,
        )
      })
      onFile?.(file)
    })
  }

  /** The files that have any, with their numbers in the table and how many rows each has. */
  async byFile(): Promise<{ number: number; file: OpenFile; count: number }[]> {
    const [numbers, counts] = await this.engine.columns(
      `SELECT file, count(DISTINCT place) FROM ${this.name} GROUP BY 1 ORDER BY 1`,
      0,
      1,
    )
    return numbers.map((number, index) => ({
      number: Number(number),
      file: this.files[Number(number)],
      count: Number(counts[index]),
    }))
  }

  /** The condition that a row of a numbered file is among them. */
  has(number: number): string {
    return `${ROW} IN (SELECT place FROM ${this.name} WHERE file = ${number})`
  }
}
