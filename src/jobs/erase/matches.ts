// Finds the rows to erase.
import { ExportError, listed } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Engine } from '../../parquet/engine.js'
import { helperName, identifier } from '../../parquet/sql.js'
import type { StagedRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import { matching } from '../../stored/where.js'
import { type OpenFile, rowsOfFiles, withCopies } from '../../table/files.js'
import type { Filter, Wanted } from './filter.js'

export const ROW = helperName('row')

/** What to look for. */
export interface Search extends Wanted {
  runtime: Runtime
  /** Set if the files that an output lacks are known to be deleted, so that they hold no rows. */
  allowsMissingFiles?: boolean
  /** Set if a table that does not know its primary key will not be exported again, so that no row can come back. */
  allowsUnknownKey?: boolean
  /** Set if the condition spells each value of a hashed `citext` as the rows do. */
  hasExactCase?: boolean
  onFile(file: OpenFile): void
}

/** An output whose matching rows have been found. */
export interface Target {
  /** If nothing that it stores has the columns of the condition: the names that it lacks. */
  lacking?: string[]
  matches: Matches
  /** Those among an archive's superseded rows, and in the files that a table retains for its earlier versions. */
  superseded?: Matches
  retained?: Matches
  /** Rewrites the files that have any, and says whether the table has lost its history. */
  erase(): Promise<{ files: StagedRows[]; hasPurged?: boolean }>
  /** Whether `erase` would remove the table's earlier versions. It is for a dry run. */
  losesHistory?(): Promise<boolean>
  removeOldVersions(): Promise<void>
}

/** An output may hold rows that the condition cannot find. The message has no personal value. */
export class Unsearchable extends ExportError {}

/** A file with matching rows. `number` is its place among all that were searched. */
export interface MatchedFile {
  number: number
  file: OpenFile
  count: number
}

/** What is kept of a matching row, as SQL over it. `version` is a hash of its key and of the values that matched. */
export type RowFacts = Partial<Record<'hash' | 'fallback' | 'version' | 'time', string>>

let serial = 0

/** What follows FROM for a file's rows, each with its place in the file. */
const numbered = (path: string, file: OpenFile, columns: Column[] = []): string =>
  `(SELECT *, row_number() OVER () AS ${ROW} FROM ${rowsOfFiles([path], file.columns, columns)})`

/** Some rows of some files, in a table of DuckDB with the columns `file` and `place`, and those of `RowFacts`. */
export class Matches {
  readonly name: string = `matches${++serial}`

  private constructor(
    private readonly runtime: Runtime,
    readonly engine: Engine,
    readonly files: OpenFile[],
    /** The output's columns, which a file may lack. */
    private readonly schema: Column[],
  ) {}

  static async open(runtime: Runtime, files: OpenFile[], schema: Column[]): Promise<Matches> {
    const matches = new Matches(runtime, await runtime.engine('streaming'), files, schema)
    await matches.engine.run(
      `CREATE TABLE ${matches.name} (file INTEGER, place BIGINT, hash UUID, fallback UUID, version UUID, time TIMESTAMP)`,
    )
    return matches
  }

  /** Adds the rows that meet a condition. A file for which there is none is passed over. */
  async add(
    whereOf: (file: OpenFile) => Promise<string | undefined> | string,
    factsOf: (file: OpenFile) => RowFacts,
    onFile?: (file: OpenFile) => void,
  ): Promise<void> {
    await mapSettled(this.files.entries(), 2, async ([number, file]) => {
      const where = await whereOf(file)
      const { hash = 'NULL', fallback = 'NULL', version = 'NULL', time = 'NULL' } = factsOf(file)
      if (where)
        await withCopies(this.runtime, [file], false, ([path]) => {
          const rows = matching(numbered(path, file, this.schema), where, file.path, [...file.columns, ...this.schema])
          return this.engine.runOnFiles(
            `INSERT INTO ${this.name} SELECT ${number}, ${ROW}, ${hash}, ${fallback}, ${version}, ${time} FROM ${rows}`,
          )
        })
      onFile?.(file)
    })
  }

  /** Adds the rows that a filter finds, and says whether any file has a column of it. */
  async search(
    filter: Filter,
    factsOf: (file: OpenFile) => RowFacts = () => ({}),
    onFile?: (file: OpenFile) => void,
  ): Promise<boolean> {
    const bounds = await mapSettled(new Set(this.files.map(({ columns }) => columns)), 1, columns => filter.on(columns))
    await this.add(async ({ columns }) => (await filter.on(columns)).where, factsOf, onFile)
    return bounds.some(({ where }) => where)
  }

  /** Fails if the files may hold rows that are meant, and that a filter cannot find. */
  async checkSearchable(filter: Filter, { hasExactCase }: Search): Promise<void> {
    const { withheld, caseless, lacking, renamed, doubt, renamedMatch } = await filter.on()
    if (withheld.length > 0 && this.files.some(({ rows }) => rows > 0))
      throw new Unsearchable(`Its rules leave out ${listed(withheld)}. Name its rows by another column.`)
    if (caseless.length > 0 && !hasExactCase)
      throw new Unsearchable(
        `The hashes in ${listed(caseless)} tell upper from lower case, though the source does not. Name its rows by another column or, if the condition spells each value as the source has had it, pass --exact-case.`,
      )
    const countOf = async (kind: 'doubt' | 'renamedMatch'): Promise<number> => {
      const doubtful = await Matches.open(this.runtime, this.files, this.schema)
      await doubtful.add(
        async ({ columns }) => (await filter.on(columns))[kind],
        () => ({}),
      )
      return doubtful.count()
    }
    const [unsure, elsewhere] = [doubt ? await countOf('doubt') : 0, renamedMatch ? await countOf('renamedMatch') : 0]
    if (unsure > 0)
      throw new Unsearchable(
        `It lacks ${listed(lacking)}, and has ${formatCount(unsure, 'row')} for the rest of the condition. Give each folder a condition of its own.`,
      )
    if (elsewhere > 0)
      throw new Unsearchable(
        `${formatCount(elsewhere, 'further row')} would match by ${listed(renamed)}, which once had a name of the condition. Name both columns in it.`,
      )
  }

  /** The positions of a file's matches, from 0. */
  async placesIn({ number }: MatchedFile): Promise<Set<number>> {
    const [places] = await this.engine.columns(`SELECT place - 1 FROM ${this.name} WHERE file = ${number}`, 0)
    return new Set(places.map(Number))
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

  async count(): Promise<number> {
    return (await this.byFile()).reduce((sum, { count }) => sum + count, 0)
  }

  /** Whether any row that is no match meets each of some conditions. */
  async amongOthers(conditions: string[]): Promise<boolean[]> {
    const byFile = await mapSettled(this.files.entries(), 2, ([number, file]) =>
      withCopies(this.runtime, [file], false, ([path]) =>
        this.engine.firstRow(
          conditions.map(each => `bool_or(${each})`),
          `FROM ${numbered(path, file, this.schema)} WHERE ${this.isOther(number)}`,
        ),
      ),
    )
    return conditions.map((_, index) => byFile.some(answers => answers[index] === 'true'))
  }

  /** The query for the other rows of a file, given its local copy. It leaves out the columns in `without`. */
  remaining(
    { number, file }: MatchedFile,
    path: string,
    without: Column[] = [],
  ): { select: string; mode: 'streaming' } {
    const excluded = [ROW, ...without.map(({ name }) => identifier(name))]
    const select = `SELECT * EXCLUDE (${excluded}) FROM ${numbered(path, file)} WHERE ${this.isOther(number)}`
    return { select, mode: 'streaming' }
  }

  private isOther(fileNumber: number): string {
    return `${ROW} NOT IN (SELECT place FROM ${this.name} WHERE file = ${fileNumber})`
  }
}
