// Brings an archive's files to what has been fetched: new rows go to new files, and changed rows replace theirs.
import { statSync } from 'node:fs'

import type { Span } from '../../../common/spans.js'
import { groupBy, mapSettled } from '../../../common/tasks.js'
import { identifier } from '../../../parquet/sql.js'
import type { FileSource, LocalFile, Rows, StagedRows } from '../../../run/files.js'
import { storesAlike } from '../../../schema/column.js'
import type { RowsToCast } from '../../../schema/validate.js'
import { checkIntact } from '../../../table/files.js'
import { isPurged } from '../../../table/names.js'
import type { Transaction } from '../../../table/transaction.js'
import type { ArchiveFile } from './archive.js'
import { oldNamesOf } from './columns.js'
import type { Fetched } from './fetch.js'
import { checkPurgedValues, type Settled, settleTypes } from './gone-rows.js'
import { type Comparison, LINK, type Link, linkName, Matcher, Outcome } from './match.js'
import { NewFiles } from './new-files.js'
import { isInFile, ROW_BITS, sideRows } from './rows.js'
import { supersede } from './superseded.js'

/** What a comparison has shown. */
export interface Matched {
  /** The paths of the archived files with rows that match none. */
  withGone: Set<string>
  /** The DuckDB table with the `fetchedValues` of each fetched row, if the comparison has made one. */
  fetchedRows?: string
  /** The query for the ids of the rows that match one, as `sideRows` gives them for these archived files. */
  pairedIn(paths: string[]): string
}

export interface Reconciliation {
  transaction: Transaction
  /** Starts the transaction on the superseded rows. It gives undefined if there are none and `isNeeded` is false. */
  superseded(isNeeded: boolean): Promise<Transaction | undefined>
  comparison: Comparison
  /** The files of the comparison's two sides, and the fetched ones that there is nothing to compare with. */
  archived: ArchiveFile[]
  fetched: Fetched[]
  unmatched: Fetched[]
  /** The places of the columns that the windows are by. */
  times: number[]
  fileBytes: number
  nowMs: number
  /** Whether a file's rows that match none are to be archived. */
  takesNewRows(file: Fetched): boolean
  /** Whether matched rows have to leave their file for a new one. */
  moves(from: ArchiveFile, to: Fetched, outcome: Outcome): boolean
  /** Runs before anything is staged, and says whether it has changed the archive's files. */
  onMatched?(matched: Matched): Promise<boolean>
}

export interface Reconciled {
  /** The rows that are new to the archive, those that got other values, and the versions that they superseded. */
  rows: number
  updated: number
  superseded: number
  files: StagedRows[]
  /** The files that were replaced for their rows, and how many more were for their columns. */
  rewritten: StagedRows[]
  conformed: number
  /** The spans of the files that each fetched one became. */
  spans: Map<Fetched, Span[]>
}

const total = (links: Link[]): number => links.reduce((sum, { rows }) => sum + rows, 0)

class Reconciler {
  private settled: Settled[] = []
  /** Whether the fetched files have the final types, so that one can go into the archive as it is. */
  private areFinal: boolean = true
  private readonly moving: Set<Link>
  private readonly byArchived: Map<number, Link[]>
  private readonly byFetched: Map<number, Link[]>

  constructor(
    private readonly job: Reconciliation,
    private readonly pairs: string,
    private readonly links: Link[],
  ) {
    const { archived, fetched, moves } = job
    this.moving = new Set(
      links.filter(
        link =>
          link.archived >= 0 &&
          link.fetched >= 0 &&
          moves(archived[link.archived], fetched[link.fetched], link.outcome),
      ),
    )
    this.byArchived = groupBy(links, link => link.archived)
    this.byFetched = groupBy(links, link => link.fetched)
  }

  async run(fetchedRows?: string): Promise<Reconciled | undefined> {
    const { job, links } = this
    const { transaction, comparison, archived, fetched, unmatched } = job
    const { evolved } = comparison
    const withGone = new Set(this.withGone.map(number => archived[number].path))
    const pairedIn = (paths: string[]): string => {
      const numbers = paths.map(path => archived.findIndex(file => file.path === path))
      return `SELECT ((list_position([${numbers}], archived >> ${ROW_BITS})::BIGINT - 1) << ${ROW_BITS}) + archived % ${2 ** ROW_BITS}
        FROM ${this.pairs} WHERE (archived >> ${ROW_BITS}) IN (${numbers})`
    }
    if (archived.length > 0 && (await job.onMatched?.({ withGone, fetchedRows, pairedIn }))) return undefined
    await this.settle()
    const isConverted = evolved.some(({ old }, index) => old && !storesAlike(old, this.settled[index].column))
    const isDirty = (number: number): boolean =>
      isConverted || this.linksOf(number).some(link => link.outcome !== Outcome.same || this.moving.has(link))
    const dirty = [...archived.keys()].filter(isDirty)
    const columns = this.settled.map(({ column }) => column)
    await transaction.evolve(columns, {
      oldNames: oldNamesOf(evolved),
      except: new Set(dirty.map(number => archived[number].path)),
    })
    const replaced = links.filter(({ outcome }) => outcome === Outcome.replaced)
    await this.supersede([...new Set(replaced.map(link => link.archived))])

    const files = new NewFiles(
      transaction,
      job.nowMs,
      job.times.map(index => columns[index]),
      job.fileBytes,
    )
    const spans = new Map<Fetched, Span[]>()
    let rows = 0
    const rewritten = await mapSettled(dirty, 16, number => this.rewrite(number))
    await mapSettled([...fetched, ...unmatched].entries(), 16, async ([number, file]) => {
      const own = this.byFetched.get(number) ?? []
      const fresh = job.takesNewRows(file) ? file.rows - total(own) : 0
      const arriving = own.filter(link => this.moving.has(link))
      rows += fresh
      if (fresh + total(arriving) > 0)
        spans.set(file, await files.add(file, await this.newRows(number, file, fresh, arriving)))
    })
    const updated = total(
      links.filter(link => link.fetched >= 0 && (link.outcome === Outcome.filled || link.outcome === Outcome.replaced)),
    )
    return {
      rows,
      updated,
      superseded: total(replaced),
      files: files.staged,
      rewritten: rewritten.flat(),
      conformed: transaction.conformed.files,
      spans,
    }
  }

  /** The numbers of the archived files with rows that match none. */
  private get withGone(): number[] {
    const { archived } = this.job
    return [...archived.keys()].filter(number => total(this.linksOf(number)) < archived[number].rows)
  }

  private linksOf(archived: number): Link[] {
    return this.byArchived.get(archived) ?? []
  }

  private async settle(): Promise<void> {
    const { transaction, comparison, archived } = this.job
    const { withGone } = this
    const gone: RowsToCast = {
      from: `${sideRows(comparison.archived, withGone)} ANTI JOIN ${this.pairs} ON id = archived`,
      place: [`id >> ${ROW_BITS}`, `id % ${2 ** ROW_BITS} + 1`],
      describe: ([file, row]) => `row ${row} of ${transaction.table.locate(archived[Number(file)].path)}`,
    }
    const engine = await transaction.table.runtime.engine(withGone.length > 0 ? 'streaming' : 'parallel')
    this.settled = await settleTypes(engine, comparison.evolved, withGone.length > 0 ? gone : undefined)
    const purged = withGone.filter(number => isPurged(archived[number]))
    if (purged.length > 0)
      await checkPurgedValues(engine, comparison.evolved, this.settled, sideRows(comparison.archived, purged))
    this.areFinal = comparison.evolved.every(({ column }, index) => storesAlike(column, this.settled[index].column))
  }

  private async supersede(numbers: number[]): Promise<void> {
    const { comparison, fileBytes, nowMs } = this.job
    if (numbers.length === 0 && oldNamesOf(comparison.evolved).size === 0) return
    const transaction = await this.job.superseded(numbers.length > 0)
    let bytes = 0
    const groups = groupBy(numbers, number => {
      const share =
        total(this.linksOf(number).filter(({ outcome }) => outcome === Outcome.replaced)) /
        this.job.archived[number].rows
      return Math.floor((bytes += share * statSync(comparison.archived.paths[number]).size) / fileBytes)
    })
    const sources = [...groups.values()].map(
      group =>
        `${sideRows(comparison.archived, group)} SEMI JOIN (FROM ${this.pairs} WHERE outcome = ${Outcome.replaced}) ON id = archived`,
    )
    if (transaction) await supersede(transaction, comparison.evolved, sources, nowMs)
  }

  /** Replaces an archived file with its rows that are gone from the table, and the fetched rows that its others match. */
  private async rewrite(number: number): Promise<StagedRows[]> {
    const { transaction, comparison, archived, fetched } = this.job
    const file = archived[number]
    const own = this.linksOf(number)
    const staying = own.filter(link => link.fetched >= 0 && !this.moving.has(link))
    const gone = file.rows - total(own)
    if (gone + total(staying) === 0) {
      transaction.remove(file.path)
      return []
    }
    if (gone > 0) checkIntact(transaction.table, file.path, comparison.archived.paths[number])
    const numbers = [...new Set(staying.map(link => link.fetched))]
    const isWhole = gone === 0 && numbers.length === 1 && total(staying) === fetched[numbers[0]].rows
    const goneRows = `SELECT ${this.list('fromArchived')} FROM ${sideRows(comparison.archived, [number])}
      ANTI JOIN (FROM ${this.pairs} WHERE ${isInFile('archived', number)}) ON id = archived`
    const selects = (): string[] => [
      ...(gone > 0 ? [goneRows] : []),
      ...(staying.length > 0 ? [this.fetchedRows(numbers, isInFile('archived', number), staying, false)] : []),
    ]
    const source: FileSource =
      isWhole && this.isUsable(staying) ? fetched[numbers[0]] : this.query(selects().join(' UNION ALL '))
    return [await transaction.add(file.path, source)]
  }

  /** The rows of a fetched file that go to a new one: `fresh` that match none, and those that leave other files. */
  private async newRows(number: number, file: Fetched, fresh: number, arriving: Link[]): Promise<LocalFile> {
    if (fresh + total(arriving) === file.rows && this.isUsable(arriving)) return file
    const { comparison, transaction } = this.job
    const select =
      number < comparison.fetched.paths.length
        ? this.fetchedRows([number], isInFile('fetched', number), arriving, fresh > 0)
        : `SELECT ${this.list('fromFetched')} FROM ${sideRows({ ...comparison.fetched, paths: [file.file] })}`
    return transaction.table.runtime.toLocal(this.query(select))
  }

  /** Whether the fetched rows of some links need neither a conversion nor the values of a dropped column. */
  private isUsable(links: Link[]): boolean {
    return this.areFinal && (links.length === 0 || this.job.comparison.evolved.every(({ plan }) => plan))
  }

  /** The query for the fetched rows of some links, and perhaps those in no pair. `range` narrows the search for their pairs. */
  private fetchedRows(numbers: number[], range: string, links: Link[], withUnpaired: boolean): string {
    const { evolved, archived, fetched } = this.job.comparison
    const dropped = links.length > 0 ? [...evolved.keys()].filter(index => !evolved[index].plan) : []
    const archivedNumbers = [...new Set(links.map(link => link.archived))]
    // a column that the table has dropped keeps the values that were archived
    const kept = `LEFT JOIN (SELECT id AS kept_id, ${dropped.map(index => `c${index} AS kept${index}`)}
      FROM ${sideRows(archived, archivedNumbers)} SEMI JOIN (FROM ${this.pairs} WHERE ${range}) ON id = archived) ON kept_id = archived`
    const wanted = [
      ...(withUnpaired ? ['fetched IS NULL'] : []),
      ...(links.length > 0 ? [`fetched IS NOT NULL AND ${LINK} IN (${links.map(linkName)})`] : []),
    ]
    return `SELECT ${this.list('fromFetched', new Set(dropped))} FROM ${sideRows(fetched, numbers)}
      LEFT JOIN (FROM ${this.pairs} WHERE ${range}) ON id = fetched ${dropped.length > 0 ? kept : ''} WHERE ${wanted.join(' OR ')}`
  }

  private list(from: 'fromArchived' | 'fromFetched', kept?: Set<number>): string {
    return this.settled
      .map((each, index) => `${kept?.has(index) ? `kept${index}` : each[from]} AS ${identifier(each.column.name)}`)
      .join(', ')
  }

  private query(select: string): Rows {
    return { select, footer: this.job.transaction.footer(), mode: 'streaming' }
  }
}

/** Stages all that the fetched rows change, and sets the schema. It gives nothing if `onMatched` has changed the files. */
export async function reconcile(job: Reconciliation): Promise<Reconciled | undefined> {
  const { archived, related } = job.comparison
  if (archived.paths.length === 0 && related.length === 0) return new Reconciler(job, '', []).run()
  const matcher = new Matcher(await job.transaction.table.runtime.engine('streaming'), job.comparison)
  try {
    const links = await matcher.match()
    return await new Reconciler(job, matcher.pairs, links).run(matcher.fetchedRows)
  } finally {
    await matcher.close()
  }
}
