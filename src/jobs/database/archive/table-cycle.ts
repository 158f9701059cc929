import { mapSettled } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import { readParquet } from '../../../parquet/sql.js'
import { sourceNameOf } from '../../../schema/column.js'
import type { Session } from '../../../sources/postgres/session.js'
import { NO_ROW } from '../../../sources/postgres/types.js'
import { isErased, withErasures } from '../../../table/erasures.js'
import type { TableFooter } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { PostgresSettings } from '../options.js'
import {
  type Archive,
  type ArchiveFile,
  type ArchiveSettings,
  filesOf,
  filesWithin,
  type Health,
  setWindow,
} from './archive.js'
import { KEY_CELLS } from './axis.js'
import type { Evolved } from './columns.js'
import { type Due, findDue } from './due.js'
import { type Fetched, withFetched } from './fetch.js'
import { isInNullFolder } from './layout.js'
import { Outcome } from './match.js'
import type { TablePlan } from './plan.js'
import { reconcile, type Reconciled } from './reconcile.js'
import type { Side } from './rows.js'
import { NO_ROWS } from './source-rows.js'
import { KEYED_FILE_BYTES } from './tidied.js'
import { contains, type Fingerprint, overlap, overlapping, type Span, timeline, type Window } from './windows.js'

const PAGE_BYTES = 8192

export interface CycleContext {
  runtime: Runtime
  session: Session
  archive: Archive
  plan: TablePlan
  settings: Pick<PostgresSettings, 'fetchSize' | 'parallelism' | 'fileBytes'>
  /** The database, as the archive records it. */
  source: string
  /** The other archives that hold rows of the table. */
  kin(): Promise<TableView<ArchiveSettings>[]>
  /** Records what else belongs to the commit. */
  finish(transaction: Transaction, result: Reconciled): void
}

/** What to fetch, and the columns for it. */
type Work = Due & { evolved: Evolved[]; isWhole: boolean }

/** One cycle for one table, in one snapshot: it finds the windows that have changed, fetches them and commits the difference. */
export class TableCycle {
  private readonly isByKeys: boolean

  constructor(private readonly context: CycleContext) {
    this.isByKeys = !context.plan.timing.timestamp
  }

  /** Checks the rows dated from `fromMs` on, and the undated ones. Without it, checks all. */
  async run(fromMs: number | undefined): Promise<Reconciled> {
    const { plan, session, finish } = this.context
    let work = await this.findWork(fromMs, await plan.needsWhole())
    const repaired = work.health.damaged.length > 0 ? await this.repair(work) : undefined
    if (repaired) work = await this.findWork(fromMs, false)
    const result = await this.carryOut(work, async (transaction, done) => {
      await session.commit()
      finish(transaction, done)
    })
    return { ...result, rewritten: [...(repaired?.files ?? []), ...result.rewritten] }
  }

  private async findWork(fromMs: number | undefined, isWhole: boolean): Promise<Work> {
    const { archive, plan } = this.context
    const { source } = plan
    const range = fromMs === undefined || isWhole ? source.axis.whole : source.axis.since(fromMs)
    const due = await findDue(archive, source, {
      range,
      isFull: fromMs === undefined,
      isWhole,
      isByKeys: this.isByKeys,
    })
    const evolved = await plan.columnsFor(due.stretches.length > 0 ? source.within(due.stretches) : NO_ROW)
    // the new rows may need more digits than the column has
    return !isWhole && evolved.some(({ retyped }) => retyped)
      ? this.findWork(fromMs, true)
      : { ...due, evolved, isWhole }
  }

  /** Writes damaged files again, if the table still has every row of theirs. */
  private async repair({ health, isWhole }: Work): Promise<Reconciled> {
    const { archive, plan, runtime } = this.context
    const { source } = plan
    const { damaged } = health
    const refusal = archive.table.damage(damaged[0])
    const all = timeline(archive.windows, source.axis.whole)
    const stretches = filesWithin(
      all.filter(({ window }) => window),
      timeline(damaged, source.axis.whole).filter(({ window }) => window),
    )
    let expected = damaged.reduce((sum, { rows }) => sum + rows, 0)
    for (const [index, now] of (await source.fingerprints(stretches, true)).entries()) {
      const { checked } = stretches[index].window!
      if (!checked || !(await source.hasLostNone(stretches[index], checked, now))) throw refusal
      expected += now.count - checked.count
    }
    const evolved = await plan.columnsFor(stretches.length > 0 ? source.within(stretches) : NO_ROW)
    if (isWhole || evolved.some(({ retyped }) => retyped)) throw refusal
    const work = {
      stretches,
      evolved,
      isWhole,
      health,
      settled: [],
      thinned: new Set<never>(),
      refilled: damaged,
      newShare: 0,
    }
    const result = await this.carryOut(work, async (_, { rows }) => {
      if (rows !== expected) throw refusal
    })
    for (const { path } of damaged)
      runtime.log.warn(`${archive.table.locate(path)} was damaged, so it was written again from the table.`)
    return result
  }

  /** Fetches and commits. `check` runs last before the commit. */
  private async carryOut(
    work: Work,
    check: (transaction: Transaction, result: Reconciled) => Promise<void>,
  ): Promise<Reconciled> {
    const { runtime, session, archive, plan, settings } = this.context
    const { table, source } = plan
    const { evolved, stretches } = work
    const transaction = new Transaction(archive.table)
    const transactions: Transaction[] = [transaction]
    return Transaction.runAll(transactions, async () => {
      transaction.setSource(this.context.source)
      transaction.setSettings(plan.settings)
      for (const { path } of work.refilled) transaction.remove(path)
      const footer = { ...transaction.footer(), columns: evolved.map(({ column }) => column) }
      const fetch = { ...settings, session, table, source, evolved, stretches, footer, fileWidth: this.fileWidth(work) }
      const result = await withFetched(runtime, fetch, async fetched => {
        const done = await this.compare(transactions, work, await this.withoutErased(fetched, footer))
        await this.recordWindows(transaction, work, fetched, done.spans)
        return done
      })
      await check(transaction, result)
      return result
    })
  }

  /** Takes the rows that have been erased out of fetched files, and leaves out the files that then have none. */
  private async withoutErased(fetched: Fetched[], footer: TableFooter): Promise<Fetched[]> {
    const { runtime, archive, kin } = this.context
    if (fetched.length === 0) return fetched
    return withErasures([archive.table, ...(await kin())], async erasures => {
      if (erasures.length === 0) return fetched
      const erased = isErased(
        erasures,
        footer.columns.filter(({ number }) => number !== undefined),
      )
      const engine = await runtime.engine('streaming')
      await mapSettled(fetched, 2, async file => {
        const from = `FROM ${readParquet([file.file])}`
        const [isHit] = await engine.firstRow(['true'], `${from} WHERE ${erased}`)
        if (isHit)
          Object.assign(
            file,
            await runtime.toLocal({ select: `${from} WHERE NOT ${erased}`, footer, mode: 'streaming' }),
          )
      })
      return fetched.filter(({ rows }) => rows > 0)
    })
  }

  /** How many cells of keys share a file. */
  private fileWidth({ newShare }: Work): number | undefined {
    const { plan, settings } = this.context
    const bytes = newShare * PAGE_BYTES * plan.table.pages.reduce((sum, pages) => sum + pages, 0)
    const files = 2 ** Math.ceil(Math.log2(Math.max(bytes / Math.min(settings.fileBytes, KEYED_FILE_BYTES), 1)))
    return this.isByKeys ? Math.max(KEY_CELLS / files, 1) : undefined
  }

  private async compare(transactions: Transaction[], work: Work, all: Fetched[]): Promise<Reconciled> {
    const { runtime, session, archive, plan, settings } = this.context
    const { evolved, isWhole, stretches, thinned } = work
    const files = all.length > 0 || isWhole ? this.intactFiles(work.health) : []
    const candidates = isWhole ? files : filesWithin(files, stretches)
    const kin = all.length > 0 ? await this.kinFiles(all) : []
    const keys = [...candidates.map(({ path }) => archive.table.keyOf(path)), ...kin.flatMap(each => each.keys)]
    const opposed = new Set(isWhole || kin.length > 0 ? all : candidates.flatMap(file => overlapping(all, file)))
    const fetched = all.filter(file => opposed.has(file))
    const times = [plan.timing.timestamp, plan.timing.fallback].flatMap(source =>
      source ? evolved.findIndex(each => each.plan?.source === source) : [],
    )
    const hasKey = plan.table.columns.some(({ inPrimaryKey }) => inPrimaryKey)
    return runtime.withFiles(keys, (paths, found) => {
      const local = new Map(found.map((key, index) => [key, paths[index]]))
      const pathsOf = (wanted: string[]): string[] => wanted.flatMap(key => local.get(key) ?? [])
      const held = candidates.filter(({ path }) => local.has(archive.table.keyOf(path)))
      const kinSides = kin.map(({ table, keys: own }): Side => {
        const byName = new Map(
          table.schema.filter(({ number }) => number !== undefined).map(column => [sourceNameOf(column), column]),
        )
        return { paths: pathsOf(own), columns: evolved.map(each => each.plan && byName.get(each.plan.source.name)) }
      })
      return reconcile({
        transaction: transactions[0],
        superseded: async isNeeded => {
          if (!isNeeded && !(await archive.hasSuperseded())) return undefined
          return transactions[transactions.push(new Transaction(await archive.superseded())) - 1]
        },
        comparison: {
          evolved,
          held: {
            paths: pathsOf(held.map(({ path }) => archive.table.keyOf(path))),
            columns: evolved.map(({ old }) => old),
          },
          fetched: { paths: fetched.map(({ file }) => file), columns: evolved.map(({ column }) => column) },
          kin: kinSides.filter(side => side.paths.length > 0 && side.columns.some(Boolean)),
          time: times[0],
          isUnchecked: !archive.relation,
        },
        held,
        fetched,
        unopposed: all.filter(file => !opposed.has(file)),
        axis: plan.source.axis,
        times,
        fileBytes: settings.fileBytes,
        nowMs: session.mark.takenMs,
        takesNewRows: ({ slots: [{ window }] }) => !window || !thinned.has(window),
        moves: (from, to, outcome) => {
          if (!this.isByKeys) return !overlap(from, to) || isInNullFolder(from.path)
          // without a key, all of a row's values decide its cell
          return !contains(from, to) && (plan.hasNewAxis || (!hasKey && outcome !== Outcome.same))
        },
      })
    })
  }

  private intactFiles({ missing, damaged }: Health): ArchiveFile[] {
    const unusable = new Set([...missing, ...damaged].map(({ path }) => path))
    return filesOf(this.context.archive.table).filter(({ path }) => !unusable.has(path))
  }

  /** The files of other archives that may hold fetched rows. Where the windows are by other columns, any may. */
  private async kinFiles(fetched: Fetched[]): Promise<{ table: TableView; keys: string[] }[]> {
    const own = this.context.plan.settings
    return (await this.context.kin()).flatMap(table => {
      const { timestamp, fallback } = table.settings
      const isAlike = own.timestamp !== null && timestamp === own.timestamp && fallback === own.fallback
      const files = isAlike ? filesWithin(filesOf(table), fetched) : filesOf(table)
      return files.length > 0 ? [{ table, keys: files.map(({ path }) => table.keyOf(path)) }] : []
    })
  }

  private async recordWindows(
    transaction: Transaction,
    work: Work,
    fetched: Fetched[],
    spans: Map<Fetched, Span[]>,
  ): Promise<void> {
    const { source } = this.context.plan
    const found: [Window, Fingerprint][] = [...work.settled]
    for (const { window } of work.stretches) if (window) found.push([window, NO_ROWS])
    const split: Span[] = []
    for (const file of fetched) {
      const pieces = spans.get(file) ?? []
      if (pieces.length > 1 && !file.slots[0].window) split.push(...pieces)
      else
        for (const slot of file.slots)
          found.push([slot.window ?? source.axis.fit(slot, slot.first, slot.last), slot.fingerprint])
    }
    // the sums taken while reading are of whole windows, so the server is asked for those of a split window's pieces
    for (const [index, fingerprint] of (await source.fingerprints(split, true)).entries())
      found.push([split[index], fingerprint])
    for (const window of await source.checked(found)) setWindow(transaction, window)
  }
}
