// The archived rows that can prove a row of the database safe to delete, as digests in a table of DuckDB.
import { Bitmap } from '../../../common/bitmap.js'
import { overlap, type Span } from '../../../common/spans.js'
import type { Engine } from '../../../parquet/engine.js'
import type { RowQueries } from '../../../stored/digest/table-rows.js'
import { batchesOf, openFiles, PLACE, placedRows, withCopies } from '../../../table/files.js'
import type { ListedFile } from '../../../table/formats/format.js'
import { LAYOUTS } from '../../../table/layouts.js'
import { isPurged } from '../../../table/names.js'
import { type LogEntry, withStatuses } from '../../../table/purge-log.js'
import type { TableView } from '../../../table/table.js'

const POSITIONS = 2 ** 31

/** An archived row: the number of its file and its position there, as one number. */
export type Copy = number

export const copyAt = (file: number, position: number): Copy => file * POSITIONS + position

let serial = 0

/** Each copy proves one row only, and is then spent, so two equal rows need two copies. A batch that rolls back refunds them. */
export class Copies {
  /** The table with each one's `time`, `content`, `file` and `position`. A row without a time has 0. */
  readonly name: string = `copies${++serial}`
  private unread: ListedFile[]
  private readonly files: { path: string; rows: number; spent: Bitmap }[] = []

  /** `log` is what the archive's purge log has, with nothing in doubt. */
  constructor(
    private readonly table: TableView,
    files: ListedFile[],
    private readonly log: LogEntry[],
    private readonly queries: RowQueries,
    readonly engine: Engine,
  ) {
    // another tool's file is never changed, so its rows cannot be recorded as purged
    const own = files.filter(({ path }) => table.file(path) && !table.file(path)!.foreign)
    this.unread = log.length > 0 ? own : own.filter(file => !isPurged(file))
  }

  /** Reads back the files that may have rows of some time, and checks them against their checksums. */
  async load(span: Span): Promise<void> {
    const { table, queries, engine, name } = this
    const due = new Set(this.unread.filter(({ path }) => overlap(LAYOUTS.archive.timeSpan(path), span)))
    this.unread = this.unread.filter(file => !due.has(file))
    await engine.run(`CREATE TABLE IF NOT EXISTS ${name} (time BIGINT, content BIGINT, file INTEGER, position INTEGER)`)
    const parts = withStatuses(table, await openFiles(table.runtime, [...due], table), this.log)
    const columns = queries.compared.map(({ column }) => column)
    for (const batch of batchesOf(parts.filter(({ status }) => !status.purge))) {
      const numbers = batch.map(({ path, rows }) => this.files.push({ path, rows, spent: new Bitmap(rows) }) - 1)
      await withCopies(table.runtime, batch, true, async paths => {
        const rows = queries.ofCells(placedRows(paths, columns, numbers), columns, Object.values(PLACE))
        const list = [`coalesce(${queries.time}, 0)`, queries.contentOf(rows), PLACE.file, PLACE.position]
        await engine.run(`INSERT INTO ${name} SELECT ${list} FROM ${rows.from}`)
      })
    }
  }

  isSpent(copy: Copy): boolean {
    return this.files[Math.floor(copy / POSITIONS)].spent.has(copy % POSITIONS)
  }

  spend(copy: Copy): void {
    this.files[Math.floor(copy / POSITIONS)].spent.add(copy % POSITIONS)
  }

  refund(copy: Copy): void {
    this.files[Math.floor(copy / POSITIONS)].spent.delete(copy % POSITIONS)
  }

  /** Some copies as positions, by the paths of their files. */
  byPath(copies: Iterable<Copy>): Map<string, Bitmap> {
    const byFile: (Bitmap | undefined)[] = []
    for (const copy of copies) {
      const file = Math.floor(copy / POSITIONS)
      ;(byFile[file] ??= new Bitmap(this.files[file].rows)).add(copy % POSITIONS)
    }
    return new Map(byFile.flatMap((positions, file) => [[this.files[file].path, positions!]]))
  }
}
