// Pairs the rows that an archive holds with those fetched from its table. Only hashes are joined, so rows of any width fit.
import { groupBy, mapSettled } from '../../../common/tasks.js'
import type { Engine } from '../../../parquet/engine.js'
import { convert } from '../../../schema/convert.js'
import type { Evolved } from './columns.js'
import { comparable, md5Sql, ROW_BITS, type Side, sideRows } from './rows.js'

const DIGESTS = ['archived', 'fetched', 'rest', 'related', 'shared']
/** Names the hash of a row's exact texts. The other hashes take two spellings of a retyped value, such as 1.0 and 1, as equal. */
const AS_STORED = 'stored'

/** What an archived row is to a fetched one. */
export const enum Outcome {
  same,
  /** It lacks only the values of columns that were added later, or spells a retyped value as it used to be. */
  filled,
  /** It has other values, so it is superseded. So is a row with no fetched one that must not stay. */
  replaced,
  /** It is in another table's archive. */
  elsewhere,
}

/** How many pairs with one outcome join an archived file and a fetched one. A side that they lack has the number -1. */
export interface Link {
  archived: number
  fetched: number
  outcome: Outcome
  rows: number
}

/** The SQL that names a pair's link, and that name. */
export const LINK = `concat(coalesce(archived >> ${ROW_BITS}, -1), ' ', coalesce(fetched >> ${ROW_BITS}, -1), ' ', outcome)`
export const linkName = ({ archived, fetched, outcome }: Link): string => `'${archived} ${fetched} ${outcome}'`

export interface Comparison {
  evolved: Evolved[]
  archived: Side
  /** The numbers of its files whose rows may be paired. A purged row never is. */
  pairable: number[]
  /** The numbers of its files with outdated versions, which are paired last. */
  outdated: number[]
  fetched: Side
  /** The files of other archives that may hold some of the fetched rows. */
  related: Side[]
  /** The place of the column that the windows are by. */
  time?: number
  /** Whether a NULL in any column that was added later may be a value that was never fetched. */
  isUnchecked: boolean
  /** The SQL for further values of each fetched row, which are kept in `Matcher.fetchedRows`. */
  fetchedValues?: string
}

/** One step of matching. It pairs rows one to one or, as a sweep, gives up every archived row that is like a fetched one. */
interface Pass {
  hash: string
  outcome: Outcome
  /** The condition for the archived rows that take part. */
  only?: string
  sweep?: 'unpaired' | 'all'
}

/** The hashes to take of each row by name, as the places of their columns, and the passes over them. */
function planPasses({ evolved, time, isUnchecked }: Comparison): {
  hashes: Map<string, number[]>
  generations: number[][]
  passes: Pass[]
} {
  const live = [...evolved.keys()].filter(index => evolved[index].plan)
  const isAdded = (index: number): boolean => !evolved[index].old
  const isSure = (index: number): boolean => !isAdded(index) && evolved[index].retyped !== 'inexact'
  const primary = live.filter(index => evolved[index].plan!.source.inPrimaryKey)
  const key = primary.some(isAdded) ? [] : primary
  // A row without a key is known by its values. Those of later columns may be filled in afterwards, as migrations do.
  const bySince = key.length === 0 || isUnchecked
  const generationOf = (index: number): number => (bySince ? evolved[index].column.since! : Number(isAdded(index)))
  const generations = [...groupBy(live, generationOf)].sort(([a], [b]) => a - b).map(([, columns]) => columns)
  const hasOldText = evolved.some(({ old, retyped }) => retyped && old!.type.startsWith('VARCHAR'))
  const passes = generations.map((_, generation): Pass => {
    const later = generations.slice(generation + 1).flat()
    const isNews = !isUnchecked && !later.every(isAdded)
    const outcome = later.length === 0 && !hasOldText ? Outcome.same : isNews ? Outcome.replaced : Outcome.filled
    return {
      hash: `generation${generation}`,
      outcome,
      only: later
        .filter(index => !isAdded(index))
        .map(index => `c${index} IS NULL`)
        .join(' AND '),
    }
  })
  passes.reverse()
  const identity =
    key.length > 0 ? [...key, ...(time === undefined ? [] : [time])] : live.filter(index => !isAdded(index))
  const hashes = new Map<string, number[]>()
  if (hasOldText) {
    hashes.set(AS_STORED, live)
    passes.unshift({ hash: AS_STORED, outcome: Outcome.same })
  }
  if (key.length > 0 && !identity.some(isAdded)) {
    hashes.set('identity', identity)
    passes.push({ hash: 'identity', outcome: Outcome.replaced })
  }
  // a row that had left before the table got its key has none here, and a restore gives it one
  const keySince = Math.max(...key.map(index => evolved[index].column.since!))
  const isOlder = (index: number): boolean => evolved[index].column.since! < keySince
  if (live.some(isOlder)) {
    const lacking = live.filter(index => !isOlder(index) && !isAdded(index)).map(index => `c${index} IS NULL`)
    hashes.set('keyless', live.filter(isOlder))
    passes.push({ hash: 'keyless', outcome: Outcome.filled, only: lacking.join(' AND ') })
  }
  if (!identity.every(isSure)) {
    // A change of type may have changed the values that identify a row. If the key is untouched, a fetched row replaces
    // the latest archived row with that key. Otherwise every archived row that might be the fetched one is superseded.
    hashes.set('loose', identity.filter(isSure))
    passes.push({
      hash: 'loose',
      outcome: Outcome.replaced,
      sweep: key.length > 0 && key.every(isSure) ? undefined : 'unpaired',
    })
  }
  if (hashes.has('identity')) passes.push({ hash: 'identity', outcome: Outcome.replaced, sweep: 'all' })
  return { hashes, generations, passes }
}

let serial = 0

/** The pairs of one comparison, in a table of an engine with the columns `archived`, `fetched` and `outcome`. */
export class Matcher {
  private readonly prefix: string = `match${++serial}_`
  readonly pairs: string = `${this.prefix}pairs`
  /** The DuckDB table with the `fetchedValues` of each fetched row, once there is one. */
  fetchedRows?: string
  /** The digest of the fetched rows that may still be in no pair. */
  private rest: string = 'fetched'

  constructor(
    private readonly engine: Engine,
    private readonly comparison: Comparison,
  ) {}

  async match(): Promise<Link[]> {
    const { engine, pairs, comparison } = this
    const { archived, pairable, fetched, related, evolved, time, fetchedValues } = comparison
    await engine.run(`CREATE TABLE ${pairs} (archived BIGINT, fetched BIGINT, outcome TINYINT)`)
    if (fetched.paths.length === 0) return []
    const { hashes, generations, passes } = planPasses(comparison)
    const textsOn = (side: 0 | 1, columns: number[], name?: string): string[] =>
      columns.map(index => {
        const { old, column, retyped } = evolved[index]
        const stored = side === 0 ? old : column
        if (stored && retyped && name === AS_STORED)
          return convert(stored, { name: '', type: 'VARCHAR' }, `c${index}`).value
        return !old && side === 0
          ? 'NULL'
          : comparable(`c${index}`, (old ?? column).type, column.type, Boolean(retyped))[side]
      })
    const listOn = (side: 0 | 1): string[] => [
      ...generations.map(
        (columns, generation) =>
          `${md5Sql([...(generation > 0 ? [`generation${generation - 1}::VARCHAR`] : []), ...textsOn(side, columns)])} AS generation${generation}`,
      ),
      ...[...hashes].map(([name, columns]) => `${md5Sql(textsOn(side, columns, name))} AS ${name}`),
    ]
    if (pairable.length > 0) {
      const flags = passes.map(({ only }, index) => `${only || 'true'} AS in${index}`)
      const order = `${time !== undefined && evolved[time].old ? `c${time}` : 0} AS time`
      const digests = [
        ['archived', sideRows(archived, pairable), [...listOn(0), ...flags, order]],
        ['fetched', sideRows(fetched), listOn(1).concat(fetchedValues ?? [])],
      ] as const
      await mapSettled(digests, 2, ([name, rows, list]) => this.digest(name, rows, list))
      if (fetchedValues) this.fetchedRows = `${this.prefix}fetched`
    }
    for (const [index, pass] of pairable.length > 0 ? passes.entries() : []) {
      await (pass.sweep ? this.sweep(pass) : this.pair(pass, `in${index}`))
      if (index > 0) continue
      // the first pass pairs nearly all rows, and the later ones need not look at those again
      await engine.run(
        `CREATE OR REPLACE TABLE ${this.prefix}archived AS FROM ${this.unpaired('archived', 'archived')}`,
      )
      await engine.run(`CREATE TABLE ${this.prefix}rest AS FROM ${this.unpaired('fetched', 'fetched')}`)
      this.rest = 'rest'
      for (const side of related) await this.pairRelated(side)
    }
    if (pairable.length === 0) for (const side of related) await this.pairRelated(side)
    await this.drop(DIGESTS.filter(name => this.prefix + name !== this.fetchedRows))
    const [names, counts] = await engine.columns(`SELECT ${LINK}, count(*) FROM ${pairs} GROUP BY 1`, 0, 1)
    return names.map((name, index) => {
      const [from, to, outcome] = String(name).split(' ').map(Number)
      return { archived: from, fetched: to, outcome, rows: Number(counts[index]) }
    })
  }

  async close(): Promise<void> {
    await this.drop(['pairs', ...DIGESTS]).catch(() => {})
  }

  private async drop(names: string[]): Promise<void> {
    await this.engine.run(names.map(name => `DROP TABLE IF EXISTS ${this.prefix}${name}`).join('; '))
  }

  private async digest(name: string, rows: string, list: readonly string[]): Promise<void> {
    const sql = `CREATE OR REPLACE TABLE ${this.prefix}${name} AS SELECT id, ${list.join(', ')} FROM ${rows}`
    await this.engine.runOnFiles(sql)
  }

  /** The rows of a digest that are in no pair yet, under `as`. */
  private unpaired(digest: string, as: 'archived' | 'fetched'): string {
    const rows = `${this.prefix}${digest}`
    // once few rows are left, it is the pairs that are filtered, which spares holding them all
    const pairs =
      this.rest === 'rest' && digest !== 'shared' ? `(FROM ${this.pairs} SEMI JOIN ${rows} ON ${as} = id)` : this.pairs
    return `${rows} ANTI JOIN ${pairs} ON id = ${as}`
  }

  /** Equal rows pair off in turn, so that a row that is archived twice and fetched three times is new once. */
  private async pair({ hash, outcome }: Pass, only: string): Promise<void> {
    const turn = (order: string): string =>
      `id, ${hash}, row_number() OVER (PARTITION BY ${hash} ORDER BY ${order}) AS turn`
    await this.engine.run(`INSERT INTO ${this.pairs} SELECT h.id, f.id, ${outcome}
      FROM (SELECT ${turn(`(id >> ${ROW_BITS}) IN (${[-1, ...this.comparison.outdated]}), time DESC, id`)} FROM ${this.unpaired('archived', 'archived')} WHERE ${only}) h
      JOIN (SELECT ${turn('id')} FROM ${this.unpaired(this.rest, 'fetched')}) f USING (${hash}, turn) ORDER BY h.id`)
  }

  private async sweep({ hash, outcome, sweep }: Pass): Promise<void> {
    const fetched = sweep === 'all' ? `${this.prefix}fetched` : this.unpaired(this.rest, 'fetched')
    await this.engine.run(`INSERT INTO ${this.pairs} SELECT DISTINCT h.id, NULL, ${outcome}
      FROM (SELECT DISTINCT ${hash} FROM ${fetched}) JOIN (SELECT id, ${hash} FROM ${this.unpaired('archived', 'archived')}) h USING (${hash})`)
  }

  /** Another archive holds a row if it has the same values. In a column that it lacks, those must be NULL. */
  private async pairRelated(related: Side): Promise<void> {
    const { evolved, fetched } = this.comparison
    const texts = evolved.flatMap(({ plan, column: { type } }, index) => {
      const [theirs, value] = [related.columns[index], `c${index}`]
      return plan ? [theirs ? comparable(value, theirs.type, type, false) : ['NULL', `${value}::VARCHAR`]] : []
    })
    await this.digest('related', sideRows(related), [`${md5Sql(texts.map(([own]) => own))} AS hash`])
    await this.digest('shared', sideRows(fetched), [`${md5Sql(texts.map(([, other]) => other))} AS hash`])
    const turn = 'id, hash, row_number() OVER (PARTITION BY hash) AS turn'
    await this.engine.run(`INSERT INTO ${this.pairs} SELECT NULL, f.id, ${Outcome.elsewhere}
      FROM (SELECT ${turn} FROM ${this.unpaired('shared', 'fetched')}) f JOIN (SELECT ${turn} FROM ${this.prefix}related) USING (hash, turn)`)
  }
}
