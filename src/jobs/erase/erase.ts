import { explain, type ExportError, LeaseError, listed, listedPaths, quoted, UsageError } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { QueryError, SqlError } from '../../parquet/engine.js'
import { sumOfRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import { checkNoLinks } from '../../store/links.js'
import {
  awaitsFirstRun,
  isEmptied,
  isSupersededOf,
  type PathOptions,
  type Stored,
  withStored,
} from '../../stored/find.js'
import { explainCondition } from '../../stored/where.js'
import { removeOldVersions } from '../../table/old-versions.js'
import { clearStaged } from './backfill.js'
import { type ColumnRef, type Condition, type Constant, labelOf, parseCondition, predicatesIn } from './condition.js'
import { checkNoneLeftBehind } from './left-behind.js'
import { type Search, type Target, Unsearchable } from './matches.js'
import { searchFiles } from './one-off.js'
import { Relatives } from './relatives.js'
import { type EraseResult, IncompleteErasure, type Receipt } from './result.js'
import { TableTarget } from './table.js'

/** Everything `erase` can be told. Each option is the flag of the same name. */
export interface EraseOptions extends PathOptions {
  /** A condition in DuckDB's SQL. */
  where: string
  all?: boolean
  allowMissingFiles?: boolean
  allowUnknownKey?: boolean
  exactCase?: boolean
  dryRun?: boolean
}

const COUNTS = ['rows', 'superseded', 'changedFiles'] as const

class Erasing {
  private readonly result: EraseResult = {
    rows: 0,
    superseded: 0,
    changedFiles: 0,
    files: [],
    outputs: [],
    skipped: [],
  }
  private readonly receipts: Map<Stored, Receipt> = new Map()
  private readonly targets: Map<Stored, Target> = new Map()
  private readonly counts: Map<Stored, Pick<EraseResult, (typeof COUNTS)[number]>> = new Map()
  private readonly lacking: Set<string> = new Set()
  private readonly resolved: Set<ColumnRef | Constant> = new Set()
  /** What went wrong in each output, in full. DuckDB's words may quote a value. */
  private readonly failures: Map<Stored, ExportError> = new Map()

  constructor(
    private readonly runtime: Runtime,
    private readonly options: EraseOptions,
  ) {}

  async run(found: Stored[]): Promise<EraseResult> {
    const { runtime, options, result, targets, failures } = this
    const goesWithArchive = isSupersededOf(found)
    const relatives = await Relatives.of(
      runtime,
      found.filter(each => !goesWithArchive(each) && !isEmptied(each)),
    )
    const condition = await parseCondition(await runtime.engine('streaming'), options.where).catch(error =>
      Promise.reject(explainCondition(error)),
    )
    await this.search(condition, relatives, found)
    for (const [stored, target] of targets) await this.attempt(stored, () => relatives.extend(stored, target, targets))
    for (const [stored, target] of targets) await this.attempt(stored, () => this.count(stored, target, relatives))
    this.checkCondition(condition)
    for (const [stored, target] of targets) await this.attempt(stored, () => this.erase(stored, target))
    // a bucket with versioning still has the files of a table that has been moved or pruned
    for (const stored of options.dryRun ? [] : found.filter(isEmptied))
      await this.attempt(stored, () => clearStaged(stored).then(() => removeOldVersions(stored.table!)))
    if (failures.size === 0) return result
    const [[{ place }, { message }]] = failures
    const others = failures.size > 1 ? `, and so may ${formatCount(failures.size - 1, 'other output')}` : ''
    throw new IncompleteErasure(`${place} may still hold the rows${others}. ${message}`, result)
  }

  private async search(condition: Condition, relatives: Relatives, found: Stored[]): Promise<void> {
    const { runtime, options } = this
    const progress = options.progress?.('Searching', 'row')
    const totalBytes = relatives.all.flatMap(({ files }) => files).reduce((sum, { bytes }) => sum + bytes, 0)
    let [rows, bytes] = [0, 0]
    const search: Search = {
      ...{ runtime, condition, resolved: this.resolved, hasExactCase: options.exactCase },
      ...{ allowsMissingFiles: options.allowMissingFiles, allowsUnknownKey: options.allowUnknownKey },
      onFile: file => progress?.update((rows += file.rows), Math.min((bytes += file.bytes) / totalBytes, 0.99)),
    }
    try {
      for (const stored of relatives.all) {
        const { kind, table, files, strays } = stored
        this.receiptOf(stored)
        await this.attempt(stored, async () => {
          if (kind === 'backfill' && !options.dryRun) await clearStaged(stored)
          if (awaitsFirstRun(stored)) return
          if (kind === 'archive') await checkNoneLeftBehind(table!, found)
          const searching =
            kind === 'file'
              ? searchFiles([...files, ...strays], search)
              : TableTarget.search(stored, relatives.successorsOf(stored), search)
          this.targets.set(stored, await searching)
        })
      }
    } finally {
      progress?.stop()
    }
  }

  private async count(
    stored: Stored,
    { lacking, matches, superseded, retained }: Target,
    relatives: Relatives,
  ): Promise<void> {
    const { result, runtime } = this
    const matched = [...(await matches.byFile()), ...((await superseded?.byFile()) ?? [])]
    const foreign = matched.filter(
      ({ file }) => !file.footer || (stored.table && (!file.recorded || file.recorded.foreign)),
    )
    if (foreign.length > 0)
      throw new Unsearchable(
        `Rows match in ${listedPaths(foreign.map(({ file }) => runtime.store.locate(file.key)))}, which this export did not write, so nothing was erased there. Move those files away, or erase the rows with the tool that wrote them.`,
      )
    const held = [...matched, ...((await retained?.byFile()) ?? [])]
    checkNoLinks(
      runtime.store,
      held.map(({ file }) => file.key),
    )
    const [rows, old = 0, kept = 0] = [await matches.count(), await superseded?.count(), await retained?.count()]
    if (relatives.isOutside(stored) && rows + old + kept > 0)
      throw new Unsearchable(
        'It has shared rows with a table that was named, as its parent or partition. Erase from the folder that holds both.',
      )
    const searched = !lacking || matched.length > 0
    Object.assign(this.receiptOf(stored), { rows, oldVersions: old + kept, searched })
    if (!searched) result.skipped.push(stored.place)
    for (const name of lacking ?? []) this.lacking.add(name)
    if (!searched || relatives.isOutside(stored)) this.targets.delete(stored)
    this.counts.set(stored, { rows, superseded: old, changedFiles: matched.length })
  }

  /** Fails if the condition or a part of it fits no output, or if it fits every row. */
  private checkCondition(condition: Condition): void {
    const { result, targets, failures, options, resolved } = this
    const predicates = failures.size === 0 ? predicatesIn(condition) : []
    const unknown = predicates.flatMap(({ refs }) => refs.filter(ref => !resolved.has(ref)).map(labelOf))
    if (unknown.length > 0 || (failures.size === 0 && !result.outputs.some(({ searched }) => searched))) {
      const names = [...new Set(unknown.length > 0 ? unknown : this.lacking)]
      throw explainCondition(new SqlError(`no output has the column ${listed(names)}`, 'unknown-column'))
    }
    const unfit = predicates.find(({ equality }) => equality?.constants.some(each => !resolved.has(each)))
    if (unfit)
      throw new UsageError(
        `The condition compares ${quoted(labelOf(unfit.refs[0]))} with a value that is not of its type, so nothing was erased.`,
      )
    const all = sumOfRows([...targets.values()].flatMap(({ matches }) => matches.files))
    const matching = sumOfRows([...this.counts.values()])
    if (matching > 0 && matching === all && !options.all && !options.dryRun)
      throw new UsageError(
        `The condition matches all ${formatCount(all, 'row')}, so nothing was erased. Pass --all if you mean that.`,
      )
  }

  private async erase(stored: Stored, target: Target): Promise<void> {
    const { result, options } = this
    const { files, hasPurged } = options.dryRun
      ? { files: [], hasPurged: await target.losesHistory?.() }
      : await target.erase()
    for (const name of COUNTS) result[name] += this.counts.get(stored)![name]
    result.files.push(...files.map(file => this.runtime.describe(file)))
    this.receiptOf(stored).purged = hasPurged || undefined
    if (!options.dryRun) await target.removeOldVersions()
  }

  private receiptOf(stored: Stored): Receipt {
    const { receipts, result } = this
    if (!receipts.has(stored)) {
      receipts.set(stored, { path: stored.place, rows: 0, oldVersions: 0, searched: false })
      result.outputs.push(receipts.get(stored)!)
    }
    return receipts.get(stored)!
  }

  /** A step that fails leaves its output out of the further ones. A mistake in the condition stops all. */
  private async attempt(stored: Stored, step: () => Promise<void>): Promise<void> {
    await step().catch(cause => {
      if (cause instanceof UsageError || cause instanceof LeaseError || this.runtime.signal.aborted) throw cause
      const error = explain(explainCondition(cause))
      const problem = cause instanceof QueryError ? 'The condition fails on one of its rows.' : error.message
      this.receiptOf(stored).problem = problem
      this.failures.set(stored, error)
      this.targets.delete(stored)
    })
  }
}

/** Removes the rows that meet a condition from the outputs at a PATH, for good. Each table is one transaction. */
export async function runErase(path: string, options: EraseOptions, log: Logger): Promise<EraseResult> {
  const { where, dryRun } = options
  if (!where?.trim()) throw new UsageError(`erase needs --where, such as --where "email = 'one@example.com'".`)
  return withStored(path, { ...options, writes: !dryRun, takesEmptied: true }, log, (all, runtime) =>
    new Erasing(runtime, options).run(all),
  )
}
