import { contains, overlap, overlapping, type Span } from '../../../common/spans.js'
import { mapSettled } from '../../../common/tasks.js'
import { readParquet } from '../../../parquet/sql.js'
import { sumOfRows } from '../../../run/files.js'
import { KEY_CELLS } from '../../../sources/postgres/changes/axis.js'
import { type Fingerprint, NO_ROWS, type Window } from '../../../sources/postgres/changes/window-queries.js'
import { NO_ROW } from '../../../sources/postgres/types.js'
import { isErased } from '../../../table/erasures.js'
import { isPurged, statusOf } from '../../../table/names.js'
import { openSuperseded, openSupersededIfAny } from '../../../table/open.js'
import { relatedColumns } from '../../../table/siblings.js'
import type { TableFooter } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { withErased } from '../erasures.js'
import type { TableUpdate } from '../table-update.js'
import { CHECKS, filesOf, filesWithin, intactFiles, setWindow, unpurged, windowsOf } from './archive.js'
import type { Evolved } from './columns.js'
import { type Due, findDue } from './due.js'
import { type Fetched, withFetched } from './fetch.js'
import { Outcome } from './match.js'
import { markOutdated, versionColumns } from './outdated.js'
import { type ArchivePlan, KEYED_FILE_BYTES } from './plan.js'
import { type Matched, reconcile, type Reconciled, type Reconciliation } from './reconcile.js'
import type { Side } from './rows.js'
import { timeline } from './timeline.js'

const PAGE_BYTES = 8192

/** Runs last before a commit. */
type Finish = (transaction: Transaction, result: Reconciled) => Promise<void>

/** What to fetch, and the columns for it. */
type Work = Due & { evolved: Evolved[]; isWhole: boolean }

/** Brings one archive up to a snapshot: it finds the windows that have changed, fetches them and commits the difference. */
export class ArchiveUpdate {
  private readonly isByKeys: boolean

  constructor(
    private readonly update: TableUpdate,
    private readonly plan: ArchivePlan,
  ) {
    this.isByKeys = !plan.timing.timestamp
  }

  /** Checks the rows dated from `fromMs` on, and the undated ones. Without it, checks all. */
  async run(fromMs: number | undefined, finish: Finish): Promise<Reconciled> {
    const { plan } = this
    const [isWhole, { hasRestarted }] = [await plan.needsWhole(), plan]
    let work = await this.findWork(fromMs, isWhole || hasRestarted)
    const repaired =
      work.health.damaged.length > 0 ? await this.repair(hasRestarted ? { ...work, isWhole } : work) : undefined
    if (repaired) work = await this.findWork(fromMs, hasRestarted)
    const result = await this.fetchAndCommit(work, finish)
    return { ...result, rewritten: [...(repaired?.files ?? []), ...result.rewritten] }
  }

  private async findWork(fromMs: number | undefined, isWhole: boolean): Promise<Work> {
    const { plan } = this
    const { queries } = plan
    const range = fromMs === undefined || isWhole ? queries.axis.whole : queries.axis.since(fromMs)
    const due = await findDue(this.update.table, queries, {
      range,
      isFull: fromMs === undefined,
      isWhole,
      isByKeys: this.isByKeys,
    })
    const evolved = await plan.columnsFor(due.stretches.length > 0 ? queries.within(due.stretches) : NO_ROW)
    // the new rows may need more digits than the column has
    return !isWhole && evolved.some(({ retyped }) => retyped)
      ? this.findWork(fromMs, true)
      : { ...due, evolved, isWhole }
  }

  /** Writes damaged files again, if the table still has every row of theirs. */
  private async repair({ health, isWhole }: Work): Promise<Reconciled> {
    const { plan } = this
    const { table: archive, log } = this.update
    const { queries } = plan
    const { damaged } = health
    const refusal = archive.damage(damaged.find(isPurged) ?? damaged[0])
    if (damaged.some(isPurged)) throw refusal
    const all = timeline(windowsOf(archive), queries.axis.whole)
    const stretches = filesWithin(
      all.filter(({ window }) => window),
      timeline(damaged, queries.axis.whole).filter(({ window }) => window),
    )
    let expected = sumOfRows(damaged)
    for (const [index, now] of (await queries.fingerprints(stretches, true)).entries()) {
      const { checked } = stretches[index].window!
      if (!checked || !(await queries.hasLostNone(stretches[index], checked, now))) throw refusal
      expected += now.count - checked.count
    }
    const evolved = await plan.columnsFor(stretches.length > 0 ? queries.within(stretches) : NO_ROW)
    if (isWhole || evolved.some(({ retyped }) => retyped)) throw refusal
    const work = {
      stretches,
      evolved,
      isWhole,
      health,
      unfetched: [],
      withRemovedFile: new Set<never>(),
      refilled: damaged,
      newShare: 0,
    }
    const result = await this.fetchAndCommit(work, async (transaction, { rows }) => {
      if (rows !== expected) throw refusal
      // this commit records the table's partitions, whose rows the cycle has yet to check
      transaction.setPosition(CHECKS, null)
    })
    for (const { path } of damaged)
      log.warn(`${archive.locate(path)} was damaged, so it was written again from the table.`)
    return result
  }

  private async fetchAndCommit(work: Work, finish: Finish): Promise<Reconciled> {
    const { update, plan } = this
    const { evolved, stretches } = work
    const transaction = new Transaction(update.table)
    const transactions: Transaction[] = [transaction]
    return Transaction.runAll(transactions, async () => {
      update.describe(transaction, plan.descriptor, plan.settings)
      for (const { path } of work.refilled) transaction.remove(path)
      const footer = transaction.footer({ columns: evolved.map(({ column }) => column) })
      const fetch = { queries: plan.queries, evolved, stretches, footer, fileWidth: this.fileWidth(work) }
      const result = await withFetched(update, fetch, async fetched => {
        const kept = await this.withoutErased(transaction, fetched, fetch)
        const mark = (matched?: Matched): Promise<boolean> =>
          markOutdated(update.table, { ...work, timing: plan.timing, fetched: kept }, matched)
        if (!work.isWhole) await mark()
        // A comparison of all files shows the few that may need marks. It is repeated if any has got one.
        const done =
          (await this.compare(transactions, work, kept, work.isWhole ? mark : undefined)) ??
          (await this.compare(transactions, work, kept))!
        await this.recordWindows(transaction, work, fetched, done.spans)
        return done
      })
      await finish(transaction, result)
      return result
    })
  }

  /** Takes the rows that have been erased out of fetched files, and leaves out the files that then have none. */
  private async withoutErased(
    transaction: Transaction,
    fetched: Fetched[],
    { footer, stretches }: { footer: TableFooter; stretches: Work['stretches'] },
  ): Promise<Fetched[]> {
    const { runtime } = this.update.table
    if (fetched.length === 0) return fetched
    const columns = footer.columns.filter(({ number }) => number !== undefined)
    const where = this.plan.queries.within(stretches)
    return withErased(this.update, transaction, { columns, where }, async erasures => {
      if (erasures.length === 0) return fetched
      const erased = isErased(erasures, columns)
      const engine = await runtime.engine('streaming')
      const rows = sumOfRows(fetched)
      await mapSettled(fetched, 2, async file => {
        const from = `FROM ${readParquet([file.file])}`
        const [hasAny] = await engine.firstRow(['true'], `${from} WHERE ${erased}`)
        const select = `${from} WHERE NOT ${erased}`
        if (hasAny) Object.assign(file, await runtime.toLocal({ select, footer, mode: 'streaming' }))
      })
      this.update.keptOut += rows - sumOfRows(fetched)
      return fetched.filter(file => file.rows > 0)
    })
  }

  /** How many cells of keys share a file. */
  private fileWidth({ newShare }: Work): number | undefined {
    const { source, settings } = this.update
    const bytes = newShare * PAGE_BYTES * source.pages.reduce((sum, pages) => sum + pages, 0)
    const files = 2 ** Math.ceil(Math.log2(Math.max(bytes / Math.min(settings.fileBytes, KEYED_FILE_BYTES), 1)))
    return this.isByKeys ? Math.max(KEY_CELLS / files, 1) : undefined
  }

  private async compare(
    transactions: Transaction[],
    work: Work,
    all: Fetched[],
    onMatched?: Reconciliation['onMatched'],
  ): Promise<Reconciled | undefined> {
    const { plan } = this
    const { session, table: archive, settings } = this.update
    const { runtime } = archive
    const { evolved, isWhole, stretches, withRemovedFile } = work
    const files = all.length > 0 || isWhole ? intactFiles(filesOf(archive), work.health) : []
    // a change of type converts the purged rows too
    const candidates = isWhole ? files : filesWithin(unpurged(files), stretches)
    const related = all.length > 0 ? await this.relatedFiles(all) : []
    const keys = [...candidates.map(({ path }) => archive.keyOf(path)), ...related.flatMap(each => each.keys)]
    const compared = new Set(isWhole || related.length > 0 ? all : candidates.flatMap(file => overlapping(all, file)))
    const fetched = all.filter(file => compared.has(file))
    const times = [plan.timing.timestamp, plan.timing.fallback].flatMap(source =>
      source ? evolved.findIndex(each => each.plan?.source === source) : [],
    )
    const hasKey = this.update.source.columns.some(({ inPrimaryKey }) => inPrimaryKey)
    return runtime.withFiles(keys, (paths, found) => {
      const local = new Map(found.map((key, index) => [key, paths[index]]))
      const pathsOf = (wanted: string[]): string[] => wanted.flatMap(key => local.get(key) ?? [])
      const archived = candidates.filter(({ path }) => local.has(archive.keyOf(path)))
      const relatedSides = related.map(({ table, keys: own }): Side => {
        const theirs = relatedColumns(
          table,
          evolved.flatMap(each => (each.plan ? each.column : [])),
        )
        return { paths: pathsOf(own), columns: evolved.map(each => each.plan && theirs.shift()) }
      })
      return reconcile({
        transaction: transactions[0],
        superseded: async isNeeded => {
          const table = await (isNeeded ? openSuperseded(archive) : openSupersededIfAny(archive))
          return table && transactions[transactions.push(new Transaction(table)) - 1]
        },
        comparison: {
          evolved,
          archived: {
            paths: pathsOf(archived.map(({ path }) => archive.keyOf(path))),
            columns: evolved.map(({ old }) => old),
          },
          pairable: [...archived.keys()].filter(number => !isPurged(archived[number])),
          outdated: [...archived.keys()].filter(number => statusOf(archived[number].path).isOutdated),
          fetched: { paths: fetched.map(({ file }) => file), columns: evolved.map(({ column }) => column) },
          related: relatedSides.filter(side => side.paths.length > 0 && side.columns.some(Boolean)),
          time: times[0],
          isUnchecked: plan.isUnchecked,
          fetchedValues: onMatched && versionColumns({ evolved, timing: plan.timing }, 1),
        },
        archived,
        fetched,
        unmatched: all.filter(file => !compared.has(file)),
        times,
        onMatched,
        fileBytes: settings.fileBytes,
        nowMs: session.mark.takenMs,
        takesNewRows: ({ windows: [{ window }] }) => !window || !withRemovedFile.has(window),
        moves: (from, to, outcome) => {
          if (!this.isByKeys) return !overlap(from, to)
          // without a key, all of a row's values decide its cell
          return !contains(from, to) && (plan.hasNewAxis || (!hasKey && outcome !== Outcome.same))
        },
      })
    })
  }

  /** The files of other archives that may hold fetched rows. Where the windows are by other columns, any may. */
  private async relatedFiles(fetched: Fetched[]): Promise<{ table: TableView; keys: string[] }[]> {
    const { time } = this.plan.descriptor
    return (await this.update.related()).flatMap(table => {
      const isAlike = time.length > 0 && JSON.stringify(table.descriptor?.time) === JSON.stringify(time)
      const files = unpurged(isAlike ? filesWithin(filesOf(table), fetched) : filesOf(table))
      return files.length > 0 ? [{ table, keys: files.map(({ path }) => table.keyOf(path)) }] : []
    })
  }

  private async recordWindows(
    transaction: Transaction,
    work: Work,
    fetched: Fetched[],
    spans: Map<Fetched, Span[]>,
  ): Promise<void> {
    const { queries } = this.plan
    const found: [Window, Fingerprint][] = [...work.unfetched]
    for (const { window } of work.stretches) if (window) found.push([window, NO_ROWS])
    const split: Span[] = []
    for (const file of fetched) {
      const pieces = spans.get(file) ?? []
      if (pieces.length > 1 && !file.windows[0].window) split.push(...pieces)
      else
        for (const rows of file.windows)
          found.push([rows.window ?? queries.axis.fit(rows, rows.first, rows.last), rows.fingerprint])
    }
    // the sums taken while reading are of whole windows, so the server is asked for those of a split window's pieces
    for (const [index, fingerprint] of (await queries.fingerprints(split, true)).entries())
      found.push([split[index], fingerprint])
    for (const window of await queries.checked(found)) setWindow(transaction, window)
  }
}
