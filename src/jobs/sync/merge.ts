import { stat } from 'node:fs/promises'

import { mapSettled } from '../../common/tasks.js'
import { removePath } from '../../common/temp-folder.js'
import type { LocalFile, Output, StagedRows } from '../../parquet/output.js'
import { identifier, readParquet } from '../../parquet/sql.js'
import type { Archive } from './archive.js'
import { type ArchiveColumn, sourceNameOf } from './evolve.js'
import type { Span } from './windows.js'

const SAMPLED_ROWS = 100_000

/** Turns fetched rows into an archive's files. */
export class Merger {
  /** `key` names the source's primary key columns, if it has any. */
  constructor(
    private readonly output: Output,
    private readonly archive: Archive,
    private readonly key: string[],
  ) {}

  /** Stages a new window as one file or, past the size threshold, as several that follow each other in time. */
  async stageNew(span: Span, fetched: LocalFile, fileBytes: number): Promise<{ span: Span; file: StagedRows }[]> {
    const { output, archive } = this
    const stage = async (piece: Span, file: LocalFile): Promise<{ span: Span; file: StagedRows }> => ({
      span: piece,
      file: await output.stageLocal(archive.keyOf(piece), file, archive.journal.stateFolder),
    })
    const pieces = Math.min(Math.ceil((await stat(fetched.file)).size / fileBytes), span.end - span.start, fetched.rows)
    if (pieces < 2) return [await stage(span, fetched)]
    const from = readParquet([fetched.file])
    const time = identifier(archive.columns.find(column => sourceNameOf(column) === archive.timestamp)!.name)
    const shares = Array.from({ length: pieces - 1 }, (_, index) => (index + 1) / pieces)
    const [quantiles] = await (
      await output.engine()
    ).columns(
      `SELECT unnest(quantile_disc(epoch_ms(${time}), [${shares}]::DOUBLE[])) FROM ${from} USING SAMPLE reservoir(${SAMPLED_ROWS} ROWS)`,
      0,
    )
    const cuts = [...new Set(quantiles.map(Number))].filter(ms => ms > span.start && ms < span.end)
    if (cuts.length === 0) return [await stage(span, fetched)]
    const bounds = [span.start, ...cuts, span.end]
    const staged = await mapSettled(bounds.slice(1).entries(), 2, async ([index, end]) => {
      const start = bounds[index]
      const select = `FROM ${from} WHERE ${time} >= make_timestamp(${start}000) AND ${time} < make_timestamp(${end}000)`
      const file = output.temp.path()
      const rows = await output.copy({ select, footer: archive.footer(archive.version) }, file)
      return rows > 0 ? [await stage({ start, end }, { file, rows })] : removePath(file).then(() => [])
    })
    return staged.flat()
  }

  /** Stages a window's file with the fetched rows that it lacks, or nothing if it lacks none. Its own rows all stay. */
  async stageMerged(
    key: string,
    version: number,
    fetched: LocalFile,
  ): Promise<{ file: StagedRows; added: number } | undefined> {
    const { output, archive } = this
    const footer = archive.footer(version)
    return output.withFiles([key], async held => {
      const missing = await this.missingRows(held, version, fetched)
      try {
        if (missing.rows === 0) return undefined
        const select = `SELECT ${footer.columns.map(({ name }) => identifier(name))} FROM ${readParquet([...held, missing.file], 'union_by_name = true')}`
        return { file: await output.stage(key, { select, footer }, archive.journal.stateFolder), added: missing.rows }
      } finally {
        await removePath(missing.file)
      }
    })
  }

  /** The fetched rows that some files lack, as multisets: a row held twice and fetched three times is missing once. */
  async missingRows(held: string[], version: number, fetched: LocalFile): Promise<LocalFile> {
    if (held.length === 0) return fetched
    const identity = this.identity(version)
    const file = this.output.temp.path()
    // a column can have any name but those of the partition keys
    const fresh = `(SELECT *, row_number() OVER () AS year FROM ${readParquet([fetched.file])})`
    const select = `SELECT * EXCLUDE (year) FROM ${fresh} WHERE year IN (
      SELECT year FROM (SELECT year, month, row_number() OVER (PARTITION BY month) AS day FROM (SELECT year, ${identity} AS month FROM ${fresh}))
      LEFT JOIN (SELECT ${identity} AS month, count(*) AS held FROM ${readParquet(held, 'union_by_name = true')} GROUP BY 1) USING (month)
      WHERE day > coalesce(held, 0))`
    return { file, rows: await this.output.copy({ select, footer: this.archive.footer(version) }, file) }
  }

  /** A hash of the key and timestamp or, without a key, of the columns that the files had when first written. */
  private identity(version: number): string {
    const shared = this.archive.columns.filter(({ since, number }) => number !== undefined && since <= version)
    const key = shared.filter(column => this.key.includes(sourceNameOf(column)))
    const timestamp = this.archive.columns.filter(column => sourceNameOf(column) === this.archive.timestamp)
    const text = ({ name, type, wasNumber }: ArchiveColumn): string =>
      wasNumber && type.startsWith('VARCHAR')
        ? String.raw`regexp_replace(${identifier(name)}::VARCHAR, '(?:\.0+|(\.\d*[1-9])0+)(\]|,|$)', '\1\2', 'g')`
        : `${identifier(name)}::VARCHAR`
    return `md5_number(json_array(${[...timestamp, ...(key.length > 0 && key.length === this.key.length ? key : shared)].map(text)})::VARCHAR)`
  }
}
