// The rules about personal data that hold for a whole output, from run to run.
import { UsageError } from '../../common/errors.js'
import { sourceNameOf } from '../../schema/column.js'
import { isPattern } from '../../schema/name-patterns.js'
import {
  namesIn,
  plainMessage,
  type Redacted,
  type Redactions,
  unmatchedMessage,
  withRemembered,
} from '../../schema/redactions.js'
import { originOf } from '../../sources/postgres/database-id.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { hasMatch, redactedIn, redactionsFor, ruledNames, rulesNaming } from '../../sources/postgres/redactions.js'
import { labelOf } from '../../sources/postgres/tables.js'
import { isOutputOf } from '../../table/siblings.js'
import type { TableView } from '../../table/table.js'
import type { Cycle } from './cycle.js'
import type { FoundTable } from './discover.js'
import { checkNewRules } from './leftover-rules.js'
import type { OutputRules } from './table-update.js'

const appliedIn = (tables: TableView[]): Redacted[] => tables.flatMap(({ settings }) => settings.redacted ?? [])

/** The rules that have met a value in some table of an output. */
function matchedIn(tables: TableView[]): string[] {
  const whole = appliedIn(tables).filter(({ path, action }) => !path && action !== 'hold')
  return [...tables.flatMap(({ matchedRules }) => matchedRules), ...whole.map(({ rule }) => rule)]
}

/** A run's rules with those that its output remembers, so that a forgotten flag lets nothing through. */
export class Rules implements OutputRules {
  readonly redactions?: Redactions
  readonly kept: string[]
  readonly matched: string[]
  /** The names that were ruled before this run, and all that are now. */
  private readonly settledNames: Set<string>
  private readonly names: Set<string>
  /** The columns that there were when this run began, by their table's label and their number. */
  private readonly columnsAtStart: Set<string> = new Set()

  private constructor({ run: { settings } }: Cycle, all: TableView[]) {
    const remembered = (tables: TableView[], asked?: Redactions): Redactions | undefined =>
      tables.reduce((known, table) => withRemembered(known, table.settings.redactions, table.locate()), asked)
    this.redactions = remembered(all, settings.redactions)
    this.kept = [
      ...new Set([...settings.plainColumns, ...all.flatMap(table => table.settings.plainColumns ?? [])]),
    ].sort()
    this.matched = matchedIn(all)
    // the first run of one shard may come after that of another
    const own = all.filter(({ sourceTable }) => !sourceTable || settings.inShard(sourceTable))
    this.settledNames = new Set(ruledNames(remembered(own), appliedIn(own)))
    this.names = new Set(ruledNames(this.redactions, appliedIn(all)))
  }

  /** Checks the rules that the run was given before anything is written. `sources` are the tables of this shard. */
  static async gather(cycle: Cycle, sources: FoundTable[]): Promise<Rules> {
    const all = await cycle.run.tables.all()
    const rules = new Rules(cycle, all)
    if (!rules.redactions) return rules
    await rules.checkMatched(cycle, all)
    const remembered = all.flatMap(({ settings }) => namesIn(settings.redactions))
    if (!namesIn(rules.redactions).every(rule => remembered.includes(rule)))
      await checkNewRules(cycle, rules.redactions)
    return rules.withFirstColumns(cycle, sources)
  }

  heldNames(table: FoundTable, column: SourceColumn): Iterable<string> {
    return this.columnsAtStart.has(`${labelOf(table)} ${column.number}`) ? this.settledNames : this.names
  }

  /** Takes in the present names of the ruled columns, before any table of a cycle is looked at for look-alikes. */
  followNames({ run, found }: Cycle, sources: FoundTable[]): void {
    for (const source of this.redactions ? sources : []) {
      const table = run.tables.of(source)!
      if (!isOutputOf(table, originOf(found.database), source)) continue
      const present = (table.settings.redacted ?? []).flatMap(each =>
        source.columns.filter(({ number }) => number === each.number).map(({ name }) => ({ ...each, name })),
      )
      for (const name of ruledNames(undefined, present))
        for (const names of [this.names, this.settledNames]) names.add(name)
    }
  }

  /** A rule that meets nothing, now or before, is a mistake. A service only warns of a pattern, whose column may still come. */
  private async checkMatched(cycle: Cycle, all: TableView[]): Promise<void> {
    const { found, run, log } = cycle
    const { redactions: asked, once } = run.settings
    const matched = new Set(this.matched)
    const isMatched = (): boolean => namesIn(asked).every(rule => matched.has(rule))
    const named = found.tables.map(table => ({
      table,
      rules: redactedIn(asked, table, found.hierarchy.relativesOf(table)),
    }))
    for (const { rule, path } of named.flatMap(({ rules }) => rules)) if (!path) matched.add(rule)
    // the output may hold a column that the source has lost
    for (const { sourceTable, schema, formerNames } of isMatched() ? [] : all) {
      const columns = [...schema.map(sourceNameOf), ...formerNames.map(([name]) => name)].map(name => ({ name }))
      for (const { rule } of rulesNaming(asked, sourceTable, columns)) matched.add(rule)
    }
    for (const { table, rules } of named)
      for (const each of rules) {
        if (matched.has(each.rule)) continue
        const session = await cycle.session()
        if (await hasMatch(session, (await cycle.begin(session, [table]))[0], each)) matched.add(each.rule)
        await session.commit()
      }
    this.matched.push(...matched)
    const unmatched = namesIn(asked).filter(rule => !matched.has(rule))
    if (unmatched.length === 0) return
    if (once || !unmatched.every(isPattern)) throw new UsageError(unmatchedMessage(unmatched, !once))
    log.warn(unmatchedMessage(unmatched))
  }

  /** The first run with a rule exports the columns that look like its name as they are, and lists them. */
  private withFirstColumns({ found, log }: Cycle, sources: FoundTable[]): this {
    const named = sources.flatMap(source => redactedIn(this.redactions, source, found.hierarchy.relativesOf(source)))
    for (const name of ruledNames(undefined, named)) this.names.add(name)
    const fresh = [...this.names].filter(name => !this.settledNames.has(name))
    const plain = sources.flatMap(source => {
      for (const { number } of source.columns) this.columnsAtStart.add(`${labelOf(source)} ${number}`)
      if (fresh.length === 0) return []
      const context = { relatives: found.hierarchy.relativesOf(source), kept: this.kept }
      const held = (names: Iterable<string>): string[] =>
        (redactionsFor(this.redactions, source, [], { ...context, heldNames: () => names }).redacted ?? [])
          .filter(({ action }) => action === 'hold')
          .map(({ name }) => name)
      const stillHeld = new Set(held(this.settledNames))
      return held(fresh)
        .filter(name => !stillHeld.has(name))
        .map(name => `${labelOf(source)}.${name}`)
    })
    if (plain.length > 0) log.warn(plainMessage(plain))
    return this
  }
}
