// Compares the rows of a source and an output by their digests, in a table of DuckDB that spills to disk.
import { ALL_TIME, type Span } from '../../common/spans.js'
import type { Engine } from '../../parquet/engine.js'
import { type Batch, BATCH_ROWS, Feed } from '../../parquet/feed.js'

/** One pass groups about this many rows, which fit in memory. */
const PASS_ROWS = 1_500_000
const HELD_ROWS = 64 * BATCH_ROWS
const CATEGORIES = ['missing', 'extra', 'repeated', 'different'] as const
export type Category = (typeof CATEGORIES)[number]

export const enum Side {
  source,
  output,
  /** Rows of the source that another output holds. */
  elsewhere,
  /** Rows that the output has had, and rows of the source that are known to have been erased. */
  erased,
  erasedSource,
}

export interface Rules {
  hasSource: boolean
  /** Whether rows are told apart by their content alone. */
  byContent: boolean
  /** Whether the output should have no id more often than the source has, and at most once if the source lacks it. */
  isUnique: boolean
  /** Whether one row stands for all the equal ones of its id in the source. */
  skipsRepeats?: boolean
  /** Whether the output keeps rows that the source has lost. */
  keepsRows: boolean
}

/** Finds a row again. All are whole numbers. */
export interface RowMark {
  id: string
  content: string
  place: string
}

/** A row's values by column. Equal values have equal digests. */
export interface ShownRow {
  name: string
  hasId: boolean
  values: { key: string; text?: string; digest: string }[]
}

export interface Findings extends Record<Category, number> {
  sourceRows: number
  outputRows: number
  erased: number
  /** The first row of each category, in the source and in the output as far as it is in them. */
  first: Partial<Record<Category, { source?: RowMark; output?: RowMark }>>
  /** Whether the missing rows all come after those that were found. */
  areNewer: boolean
}

/** The SQL for a row's share in the version of its id. The version is their sum, and 0 where there is no row. */
export const versionOf = (content: string): string => `${content}::HUGEINT + 1`

let serial = 0

export class Comparison {
  private readonly name: string = `digests${++serial}`

  private constructor(readonly engine: Engine) {}

  static async open(engine: Engine): Promise<Comparison> {
    const comparison = new Comparison(engine)
    await engine.run(
      `CREATE TABLE ${comparison.name} (side TINYINT, id BIGINT, content BIGINT, place BIGINT, time BIGINT)`,
    )
    return comparison
  }

  /** Adds the rows of a query, which gives each one's side, id, content, place and time. Returns their number. */
  async add(select: string): Promise<number> {
    return this.engine.run(`INSERT INTO ${this.name} ${select}`)
  }

  async close(): Promise<void> {
    await this.engine.run(`DROP TABLE ${this.name}; DROP TABLE IF EXISTS ${this.name}_found`).catch(() => {})
  }

  /** The time of the source's rows in Unix milliseconds, or nothing if it has none. One without a time may lie anywhere. */
  async sourceSpan(): Promise<Span | undefined> {
    const list = ['count(*)', 'count(time)', 'min(time) // 1000 - 1', 'max(time) // 1000 + 1']
    const found = await this.engine.firstRow(list, `FROM ${this.name} WHERE side = ${Side.source}`)
    const [rows, dated, start, end] = found.map(Number)
    return rows === 0 ? undefined : dated < rows ? ALL_TIME : { start, end }
  }

  /**
   * The name of a table of the ids in which the two sides differ, with the version that each has as `source` and
   * `output`. It lasts until the next comparison. `ids` is a query for the only ones to look at.
   */
  async differences({ byContent, keepsRows }: Rules, ids?: string): Promise<string> {
    const version = (side: Side): string => `coalesce(sum(${versionOf('content')}) FILTER (side = ${side}), 0)`
    const differs = !keepsRows ? 'source <> output' : byContent ? 'source > output' : 'source NOT IN (0, output)'
    const select = (filter: string): string =>
      `SELECT id, ${version(Side.source)} AS source, ${version(Side.output)} AS output FROM ${this.name} WHERE ${filter} GROUP BY id HAVING ${differs}`
    return this.inPasses('id', ids, select)
  }

  /** `ids` is a query for the only ones to look at. */
  async compare(rules: Rules, ids?: string): Promise<Findings> {
    const { engine, name } = this
    const key = rules.byContent ? 'content' : 'id'
    const totals = [Side.source, Side.output].flatMap(side => [
      `count(*) FILTER (side = ${side})`,
      `sum(hash(${key}, content)) FILTER (side = ${side})`,
    ])
    const [sourceRows, sourceSum, outputRows, outputSum, gone] = await engine.firstRow(
      [...totals, `count(*) FILTER (side = ${Side.erasedSource})`],
      `FROM ${name}`,
    )
    const none = { missing: 0, extra: 0, repeated: 0, different: 0, erased: Number(gone), first: {}, areNewer: false }
    const counted = { ...none, sourceRows: Number(sourceRows) + none.erased, outputRows: Number(outputRows) }
    const isPlain = rules.hasSource
      ? sourceRows === outputRows && sourceSum === outputSum
      : !rules.isUnique || rules.byContent
    if (isPlain) return counted
    const summaries = await this.inPasses(key, ids, filter => this.summary(rules, filter))
    const marks = CATEGORIES.map(category => `to_json(min(first_${category}))`)
    const sums = [...CATEGORIES, 'erased', 'sourceRows'].map(count => `coalesce(sum(${count}), 0)`)
    const found = await engine.firstRow([...sums, 'min(earliest) >= max(latest)', ...marks], `FROM ${summaries}`)
    const [missing, extra, repeated, different, erased, distinct] = found.slice(0, sums.length).map(Number)
    const first = CATEGORIES.map((category, index) => [
      category,
      JSON.parse(found[sums.length + 1 + index] ?? 'null') ?? undefined,
    ])
    const areNewer = missing > 0 && found[sums.length] === 'true'
    return {
      ...counted,
      sourceRows: distinct + none.erased,
      missing,
      extra: rules.hasSource ? extra : 0,
      repeated,
      different,
      erased: erased + none.erased,
      areNewer,
      first: Object.fromEntries(first),
    }
  }

  /** Runs a query for each share of the rows, by a column, and returns the table that has all its results. */
  private async inPasses(key: string, ids: string | undefined, select: (filter: string) => string): Promise<string> {
    const { engine, name } = this
    const only = ids ? `id IN (${ids})` : 'true'
    const [rows] = await engine.firstRow(['count(*)'], `FROM ${name} WHERE ${only}`)
    const passes = Math.ceil(Number(rows) / PASS_ROWS) || 1
    for (let pass = 0; pass < passes; pass++) {
      const query = select(`${only} AND abs(${key} % ${passes}) = ${pass}`)
      await engine.run(
        `${pass === 0 ? `CREATE OR REPLACE TABLE ${name}_found AS` : `INSERT INTO ${name}_found`} ${query}`,
      )
    }
    return `${name}_found`
  }

  /** The query for one row of totals over some of the rows. It counts them by identity and content, and then by identity. */
  private summary({ byContent, isUnique, skipsRepeats, keepsRows }: Rules, filter: string): string {
    const count = (side: Side): string => `count(*) FILTER (side = ${side})`
    const sources = !skipsRepeats
      ? count(Side.source)
      : byContent
        ? `count(DISTINCT id) FILTER (side = ${Side.source})`
        : `least(${count(Side.source)}, 1)`
    const versions = `SELECT ${byContent ? 'content' : 'id'} AS identity, content, ${sources} AS s, ${count(Side.output)} AS o,
        greatest(s - o - ${count(Side.elsewhere)}, 0) AS unheld, least(unheld, ${count(Side.erased)}) AS erased,
        min(place) FILTER (side = ${Side.source}) AS sourcePlace, max(place) FILTER (side = ${Side.output}) AS outputPlace,
        max(coalesce(time, place)) FILTER (side = ${Side.source}) AS moment
      FROM ${this.name} WHERE ${filter} GROUP BY ALL`
    const repeats =
      isUnique && !byContent ? 'least(unasked, sum(o) - greatest(sum(s), 1))' : keepsRows ? '0' : 'surplus'
    const identities = `SELECT identity, sum(s) AS sourceRows, sum(erased) AS gone, sum(unheld - erased) AS lack,
        coalesce(sum(o) FILTER (s = 0), 0) AS other, coalesce(sum(o - s) FILTER (s > 0 AND o > s), 0) AS surplus,
        least(lack, other) AS different, lack - different AS missing, other - different + surplus AS unasked,
        greatest(${repeats}, 0) AS repeated, unasked - repeated AS extra,
        min(sourcePlace) FILTER (unheld > erased) AS lackPlace, arg_min(content, sourcePlace) FILTER (unheld > erased) AS lackContent,
        min(outputPlace) FILTER (o > s) AS heldPlace, arg_min(content, outputPlace) FILTER (o > s) AS heldContent,
        min(moment) FILTER (unheld > erased) AS earliest, max(moment) FILTER (o > 0) AS latest
      FROM (${versions}) GROUP BY identity`
    const mark = (side: string): string =>
      `{id: identity::VARCHAR, content: ${side}Content::VARCHAR, place: ${side}Place::VARCHAR}`
    const [source, output] = [`source: ${mark('lack')}`, `output: ${mark('held')}`]
    const firsts: Record<Category, string> = {
      missing: `lackPlace, ${source}`,
      extra: `heldPlace, ${output}`,
      repeated: `heldPlace, ${output}`,
      different: `lackPlace, ${source}, ${output}`,
    }
    const list = CATEGORIES.map(
      each => `sum(${each}) AS ${each}, min({rank: ${firsts[each]}}) FILTER (${each} > 0) AS first_${each}`,
    )
    return `SELECT ${list}, sum(gone) AS erased, sum(sourceRows) AS sourceRows, min(earliest) FILTER (missing > 0) AS earliest, max(latest) AS latest FROM (${identities})`
  }
}

/** Gathers digests that are made in JavaScript. */
export class DigestWriter {
  private feed!: Feed
  private batch!: Batch
  private held: number = 0

  constructor(
    private readonly comparison: Comparison,
    private readonly side: Side,
  ) {
    this.reset()
  }

  /** `words` are the halves of the id and the content. A time that is NaN is none. */
  add(words: Int32Array, place: number, time: number): void {
    const { batch } = this
    const [ids, contents, places, times] = batch.vectors
    const at = ids.next()
    contents.next()
    places.next()
    times.next()
    ids.slots.setInt32(at, words[0], true)
    ids.slots.setInt32(at + 4, words[1], true)
    contents.slots.setInt32(at, words[2], true)
    contents.slots.setInt32(at + 4, words[3], true)
    places.slots.setFloat64(at, place, true)
    times.slots.setFloat64(at, time, true)
    this.held++
    if (++batch.rows < BATCH_ROWS) return
    this.feed.push(batch)
    this.batch = this.feed.newBatch()
  }

  /** Passes on what it holds, if that is much or `isLast` is set. */
  async flush(isLast: boolean): Promise<void> {
    const { feed, batch, comparison, side, held } = this
    if (held === 0 || (held < HELD_ROWS && !isLast)) return
    if (batch.rows > 0) feed.push(batch)
    feed.end()
    this.reset()
    await feed.read(comparison.engine, from =>
      comparison.add(`SELECT ${side}, c0, c1, c2::BIGINT, TRY_CAST(c3 AS BIGINT) ${from}`),
    )
  }

  private reset(): void {
    this.feed = new Feed(['BIGINT', 'BIGINT', 'DOUBLE', 'DOUBLE'], Infinity)
    this.batch = this.feed.newBatch()
    this.held = 0
  }
}
