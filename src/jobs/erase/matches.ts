// Finds the rows to erase.
import { mapSettled } from '../../common/tasks.js'
import type { Engine } from '../../parquet/engine.js'
import { helperName } from '../../parquet/sql.js'
import type { StagedRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import { matching } from '../../stored/where.js'
import { type OpenFile, rowsOfFiles, withCopies } from '../../table/files.js'

export const ROW = helperName('row')

/** What to look for. */
export interface Search {
  runtime: Runtime
  where: string
  onFile(file: OpenFile): void
}

/** An output whose matching rows have been found. */
export interface Target {
  matches: Matches
  /** Those among an archive's superseded rows. */
  superseded?: Matches
  erase(): Promise<StagedRows[]>
}

/** A file with matching rows. `number` is its place among all that were searched. */
export interface MatchedFile {
  number: number
  file: OpenFile
  count: number
}

let serial = 0

/** What follows FROM for a file's rows, each with its place in the file. */
const numbered = (path: string, file: OpenFile, columns: Column[] = []): string =>
  `(SELECT *, row_number() OVER () AS ${ROW} FROM ${rowsOfFiles([path], file.columns, columns)})`

/** Some rows of some files, in a table of DuckDB with the columns `file`, `place`, `hash` and `time`. */
export class Matches {
  readonly name: string = `matches${++serial}`

  private constructor(
    private readonly runtime: Runtime,
    readonly engine: Engine,
    readonly files: OpenFile[],
    /** All the columns that a condition may name. */
    private readonly columns: Column[],
  ) {}

  /** `schema` may have further columns, which the files lack. */
  static async open(runtime: Runtime, files: OpenFile[], schema: Column[] = []): Promise<Matches> {
    const all = [...new Set(files.map(({ columns }) => columns)), schema].flat()
    const columns = [...new Map(all.map(column => [column.name, column])).values()]
    const matches = new Matches(runtime, await runtime.engine('streaming'), files, columns)
    await matches.engine.run(`CREATE TABLE ${matches.name} (file INTEGER, place BIGINT, hash UUID, time TIMESTAMP)`)
    return matches
  }

  /** Adds the rows that meet a condition. `hash` and `time` are SQL over a row. */
  async add(
    where: string,
    { hash = 'NULL', time = 'NULL' }: { hash?: string; time?: string },
    onFile?: (file: OpenFile) => void,
  ): Promise<void> {
    await mapSettled(this.files.entries(), 2, async ([number, file]) => {
      await withCopies(this.runtime, [file], false, ([path]) => {
        const rows = matching(numbered(path, file, this.columns), where, file.path, this.columns)
        return this.engine.runOnFiles(
          `INSERT INTO ${this.name} SELECT ${number}, ${ROW}, ${hash}, ${time} FROM ${rows}`,
        )
      })
      onFile?.(file)
    })
  }

  async byFile(): Promise<MatchedFile[]> {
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

  /** The query for the other rows of a file, given its local copy. */
  remaining({ number, file }: MatchedFile, path: string): { select: string; mode: 'streaming' } {
    const places = `SELECT place FROM ${this.name} WHERE file = ${number}`
    const select = `SELECT * EXCLUDE (${ROW}) FROM ${numbered(path, file)} WHERE ${ROW} NOT IN (${places})`
    return { select, mode: 'streaming' }
  }
}
