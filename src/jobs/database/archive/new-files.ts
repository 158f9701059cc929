import { statSync } from 'node:fs'

import { partitionAt } from '../../../common/partitions.js'
import { type Span, UNDATED } from '../../../common/spans.js'
import { mapSettled } from '../../../common/tasks.js'
import { removePath } from '../../../common/temp-folder.js'
import { identifier, readParquet } from '../../../parquet/sql.js'
import type { LocalFile, StagedRows } from '../../../run/files.js'
import type { Column } from '../../../schema/column.js'
import { joinKey } from '../../../store/store.js'
import { freePath, spanStem } from '../../../table/names.js'
import type { Transaction } from '../../../table/transaction.js'

const SAMPLED_ROWS = 100_000

/** Adds files to an archive, each under a name that no other has. */
export class NewFiles {
  readonly staged: StagedRows[] = []
  private readonly taken: Set<string> = new Set()

  /** `times` are the columns that the windows are by, if there are any. */
  constructor(
    private readonly transaction: Transaction,
    private readonly nowMs: number,
    private readonly times: Column[],
    private readonly fileBytes: number,
  ) {}

  private pathFor(span: Span): string {
    const { partitions, time } = this.transaction.descriptor!
    const stem = joinKey(partitionAt(partitions, span.start), spanStem(span, time.length === 0, this.nowMs))
    const path = freePath(stem, each => this.taken.has(each) || Boolean(this.transaction.file(each)))
    this.taken.add(path)
    return path
  }

  /** Adds a span's rows as one file or, past the size threshold, as several that follow each other. Returns their spans. */
  async add(span: Span, rows: LocalFile): Promise<Span[]> {
    const { transaction } = this
    const stage = async (piece: Span, file: LocalFile): Promise<Span[]> => {
      this.staged.push(await transaction.add(this.pathFor(piece), file))
      return [piece]
    }
    const time = `coalesce(${this.times.map(({ name }) => `${identifier(name)}::TIMESTAMP`)})`
    const cuts = await this.cutsOf(span, rows, time)
    if (cuts.length === 0) return stage(span, rows)
    const bounds = [span.start, ...cuts, span.end]
    const pieces = await mapSettled(bounds.slice(1).entries(), 2, async ([index, end]) => {
      const start = bounds[index]
      const select = `FROM ${readParquet([rows.file])} WHERE ${time} >= make_timestamp(${start}000) AND ${time} < make_timestamp(${end}000)`
      const piece = await transaction.table.runtime.toLocal({ select, footer: transaction.footer(), mode: 'streaming' })
      return piece.rows > 0 ? stage({ start, end }, piece) : removePath(piece.file).then(() => [])
    })
    return pieces.flat()
  }

  /** The times at which to cut a file into pieces of about the threshold's size. */
  private async cutsOf(span: Span, { file, rows }: LocalFile, time: string): Promise<number[]> {
    const { times } = this
    const pieces = Math.min(Math.ceil(statSync(file).size / this.fileBytes), span.end - span.start, rows)
    const hasTimes = times.length > 0 && times.every(({ type }) => /^(DATE|TIMESTAMP(TZ)?)$/.test(type))
    if (pieces < 2 || !hasTimes || span.start === UNDATED.start) return []
    const shares = Array.from({ length: pieces - 1 }, (_, index) => (index + 1) / pieces)
    const engine = await this.transaction.table.runtime.engine()
    const [quantiles] = await engine.columns(
      `SELECT unnest(quantile_disc(ms, [${shares}]::DOUBLE[])) FROM (SELECT epoch_ms(${time}) AS ms FROM ${readParquet([file])}) USING SAMPLE reservoir(${SAMPLED_ROWS} ROWS)`,
      0,
    )
    return [...new Set(quantiles.map(Number))].filter(ms => ms > span.start && ms < span.end)
  }
}
