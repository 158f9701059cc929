// The condition of `erase` as SQL for the files of one output.
import { quoted, UsageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { type Engine, SqlError } from '../../parquet/engine.js'
import { identifier, literal, pointerTo } from '../../parquet/sql.js'
import { type Column, comparedTypeOf, ignoresCase, UNTYPED } from '../../schema/column.js'
import { roleIn } from '../../schema/event-columns.js'
import { entryOf } from '../../schema/exact.js'
import { isNumber } from '../../schema/join.js'
import { hashOf, keyOf } from '../../schema/redactions.js'
import { lacksColumn } from '../../stored/where.js'
import { type Condition, type Constant, labelOf, type Predicate, predicatesIn, type ColumnRef } from './condition.js'
import { columnsFor, isFormerName, type OutputSchema, protectionOf } from './names.js'
import { asCompared, spellingsOf } from './spellings.js'

export interface Wanted {
  condition: Condition
  /** Takes each of its columns that some output has, and each constant that such a column could hold. */
  resolved: Set<ColumnRef | Constant>
}

/** The condition for the rows of files with some columns. */
export interface Bound {
  /** It is undefined if those files lack a column of each predicate. */
  where?: string
  /** If they lack some: the condition for the rows that meet the other predicates, and so may be meant too. */
  doubt?: string
  /** The condition for further rows that match in the `renamed` columns, whose names others have taken. */
  renamedMatch?: string
  renamed: string[]
  /** The names that mean nothing there, and those that the output's rules leave out. */
  lacking: string[]
  withheld: string[]
  /** The hashed columns in which a value of the condition may stand in another case, and so under another hash. */
  caseless: string[]
  /** The columns that it reads, unless it reads anything else too. */
  columns?: Column[]
}

/** One place where a row may have the value that a reference means. */
interface Candidate {
  column?: Column
  /** Its SQL in the types to try. */
  forms: string[]
  /** Set if the column lives on under another name, so that the user may or may not mean it. */
  isRenamed?: boolean
}

/** A JSON text in the forms that a predicate may take. */
function jsonForms(json: string, { path }: ColumnRef, type: string): string[] {
  const text = `TRY(${json} ->> '$')`
  return path.length > 0 ? [`TRY_CAST(${json} AS JSON)`] : [text, `TRY_CAST(${text} AS ${type})`]
}

/** Joins the predicates that have SQL. The others are unknown or, with `passesOver`, left out. */
function joined(
  condition: Condition,
  sqlOf: Map<Predicate, string | undefined>,
  passesOver: boolean,
): string | undefined {
  if (!('parts' in condition)) return sqlOf.get(condition) ?? (passesOver ? undefined : 'NULL')
  const parts = condition.parts.flatMap(part => joined(part, sqlOf, passesOver) ?? [])
  if (parts.length === 0) return undefined
  return condition.operator === 'NOT' ? `(NOT ${parts[0]})` : `(${parts.join(` ${condition.operator} `)})`
}

class Binder {
  private readonly lacking: Set<string> = new Set()
  private readonly withheld: Set<string> = new Set()
  private readonly caseless: Set<string> = new Set()
  private readonly renamed: Set<string> = new Set()
  private readonly read: Set<Column | undefined> = new Set()
  /** What follows FROM for a row of NULLs. */
  private readonly blank: string

  constructor(
    private readonly engine: Engine,
    private readonly search: Wanted,
    private readonly searched: OutputSchema,
    private readonly columns: Column[],
  ) {
    const keys = searched.partitions.filter(key => !columns.some(({ name }) => name.toLowerCase() === key))
    const list = [...columns, ...keys.map(name => ({ name, type: 'BIGINT' }))].map(
      ({ name, type }) => `NULL::${type === UNTYPED ? 'VARCHAR' : type} AS ${identifier(name)}`,
    )
    this.blank = `(SELECT ${list.join(', ') || 'NULL'})`
  }

  async bind(): Promise<Bound> {
    const { condition } = this.search
    const predicates = predicatesIn(condition)
    const bound = await mapSettled(predicates, 1, predicate => this.bindPredicate(predicate))
    const [sure, wide] = (['sure', 'wide'] as const).map(
      kind => new Map(predicates.map((predicate, index) => [predicate, bound[index]?.[kind]])),
    )
    const [where, rest] = [false, true].map(passesOver => joined(condition, sure, passesOver))
    const isDirect = !this.read.has(undefined) && !predicates.some(({ isOpaque }) => isOpaque)
    return {
      where: rest && where,
      doubt: rest && rest !== where ? `${rest} AND ${where} IS NULL` : undefined,
      renamedMatch: this.renamed.size > 0 ? `${joined(condition, wide, false)} AND ${where} IS NOT TRUE` : undefined,
      renamed: [...this.renamed],
      lacking: [...this.lacking],
      withheld: [...this.withheld],
      caseless: [...this.caseless],
      columns: isDirect ? ([...this.read] as Column[]) : undefined,
    }
  }

  /** A row passes if it does with any candidate. `wide` takes in the renamed columns too. There is no SQL if a name has none. */
  private async bindPredicate(predicate: Predicate): Promise<{ sure: string; wide: string } | undefined> {
    this.checkNamesAll(predicate)
    const { refs, equality } = predicate
    const { resolved } = this.search
    const candidates = refs.map(ref => this.candidatesOf(ref, predicate))
    for (const ref of refs.filter(each => isFormerName(each, this.searched)))
      for (const each of [ref, ...(equality?.constants ?? [])]) resolved.add(each)
    if (candidates.some(each => each.length === 0)) return undefined
    const first = candidates.map(([each]) => each)
    const main = await this.firstThatBinds(predicate, first, 0, false).catch(error =>
      lacksColumn(error) ? undefined : Promise.reject(error),
    )
    if (main === undefined) return void refs.forEach(ref => this.lacking.add(labelOf(ref)))
    for (const ref of refs) resolved.add(ref)
    const others = candidates.flatMap((own, index) =>
      own.slice(1).map(each => ({ index, isRenamed: each.isRenamed, chosen: first.with(index, each) })),
    )
    const more = await mapSettled(others, 1, ({ index, chosen }) =>
      this.firstThatBinds(predicate, chosen, index, true).catch(error =>
        error instanceof SqlError ? 'false' : Promise.reject(error),
      ),
    )
    const anyOf = (list: string[]): string => `(${[main, ...list].join(' OR ')})`
    return { sure: anyOf(more.filter((_, index) => !others[index].isRenamed)), wide: anyOf(more) }
  }

  /** Fails if a predicate may read a hashed or dropped column in a way that cannot be seen here. */
  private checkNamesAll({ isOpaque, innerNames }: Predicate): void {
    const { searched, columns } = this
    const isRuled = (name: string): boolean =>
      columnsFor(name, columns, searched).some(column => protectionOf({ name, path: [] }, column, searched) !== 'plain')
    if (searched.settings.redactions && (isOpaque || innerNames.some(isRuled)))
      throw new UsageError(
        `${searched.place} has hashed or dropped columns, so the condition must name each column that it reads, outside any subquery. Nothing was erased.`,
      )
  }

  private candidatesOf(ref: ColumnRef, predicate: Predicate): Candidate[] {
    const { searched, columns } = this
    const { name } = ref
    const extra = roleIn(columns, 'extra')
    const found = columnsFor(name, columns, searched)
    const isFolderKey =
      searched.partitions.includes(name.toLowerCase()) && found[0]?.name.toLowerCase() !== name.toLowerCase()
    const own = isFolderKey ? [] : found
    for (const column of own.length > 0 ? own : [undefined]) this.checkProtection(ref, column, predicate)
    for (const column of own) this.read.add(column)
    if (own.length > 1 || isFolderKey) this.read.add(undefined)
    if (isFolderKey) return [{ forms: [identifier(name)] }]
    if (own.length > 0) return own.flatMap(column => this.candidatesIn(column, own[0], ref, predicate))
    if (!extra) {
      this.lacking.add(name)
      return []
    }
    const key = `list_filter(json_keys(${extra}), lambda key: lower(key) = lower(${literal(name)}))[1]`
    const json = `coalesce(${extra} -> ${pointerTo(name)}, ${extra} -> ('/' || replace(replace(${key}, '~', '~0'), '/', '~1')))`
    return [{ forms: jsonForms(json, ref, 'DOUBLE') }]
  }

  /** Those in one column. `present` is the column that has the name now. */
  private candidatesIn(column: Column, present: Column, ref: ColumnRef, { equality }: Predicate): Candidate[] {
    const [cell, exact] = [identifier(column.name), roleIn(this.columns, 'exact')]
    const type = present.type === UNTYPED ? 'VARCHAR' : present.type
    const formsOf = (value: string): string[] => [value, `${value}::VARCHAR`, `TRY_CAST(${value} AS ${type})`]
    const isLive = column.number !== undefined && this.searched.schema.some(({ name }) => name === column.name)
    // the same number in another column is likely to mean another person, and so is a value within some bounds
    const isFallback = isLive || !equality || isNumber(column.type)
    const value = isFallback ? `CASE WHEN ${identifier(present.name)} IS NULL THEN ${cell} END` : cell
    const candidates: Candidate[] = [{ column, forms: column === present ? [cell] : formsOf(value) }]
    const isNamed = predicatesIn(this.search.condition).some(({ refs }) =>
      refs.some(({ name }) => name.toLowerCase() === column.name.toLowerCase()),
    )
    if (column !== present && isLive && !isNamed && !isNumber(column.type)) {
      this.renamed.add(column.name)
      candidates.push({ column, forms: formsOf(cell), isRenamed: true })
    }
    if (!exact || column.role) return candidates
    // where there is a cell, its entry only spells it otherwise, and would not sort as the value does
    const entry = `CASE WHEN ${equality ? 'true' : `${cell} IS NULL`} THEN ${entryOf(exact, column.name)} END`
    return [...candidates, { column, forms: jsonForms(entry, ref, type) }]
  }

  private checkProtection(ref: ColumnRef, column: Column | undefined, { equality }: Predicate): void {
    const protection = protectionOf(ref, column, this.searched)
    if (protection === 'withheld') this.withheld.add(labelOf(ref))
    else if (column && protection !== 'plain' && (protection === 'mixed' || !equality))
      throw new UsageError(
        `${quoted(labelOf(ref))} ${protection === 'mixed' ? 'is partly hashed or dropped' : 'is hashed'} in ${this.searched.place}, so nothing was erased. A hashed value can only be compared with plain ones, by = or IN.`,
      )
  }

  /** The SQL for a predicate with one candidate for each reference. Of the one at `varied`, it takes the first form that DuckDB accepts. */
  private async firstThatBinds(
    predicate: Predicate,
    candidates: Candidate[],
    varied: number,
    isFurther: boolean,
  ): Promise<string> {
    let refusal: unknown
    for (const form of candidates[varied]?.forms ?? ['']) {
      const filled = (sql: string): string =>
        predicate.refs.reduce(
          (text, { placeholder }, index) =>
            text.replaceAll(placeholder, () => `(${index === varied ? form : candidates[index].forms[0]})`),
          sql,
        )
      try {
        const sql = predicate.equality ? await this.equality(predicate, candidates[0], filled) : filled(predicate.sql)
        await this.typeOf(`(${sql})::BOOLEAN`)
        if (!isFurther) return `(${sql})`
        // a further candidate counts only where it has a value, and may have one of any kind. TRY takes no subquery
        const tried = await this.typeOf(`TRY(${sql})`).then(
          () => `TRY(${sql})`,
          () => sql,
        )
        return `(${form} IS NOT NULL AND coalesce(${tried}, false))`
      } catch (error) {
        if (!(error instanceof SqlError)) throw error
        refusal ??= error
      }
    }
    throw refusal
  }

  /** A constant that is no value of the column's type matches nothing there, but may in another candidate. */
  private async equality(
    { sql, refs: [ref], equality }: Predicate,
    { column }: Candidate,
    filled: (sql: string) => string,
  ): Promise<string> {
    const { engine, searched, search } = this
    const { constants } = equality!
    const left = `(${filled(equality!.left)})`
    const type = await this.typeOf(left)
    if (!/^(VARCHAR|JSON)$/.test(type)) {
      const values = constants.map(({ sql: own, isString }) => (isString ? `TRY_CAST(${own} AS ${type})` : own))
      const [fits] = await engine.columns(`SELECT unnest([${values.map(value => `${value} IS NOT NULL`)}])`, 0)
      for (const each of constants.filter((_, index) => fits[index])) search.resolved.add(each)
      return `${left} IN (${values})`
    }
    for (const each of constants) search.resolved.add(each)
    const [texts, sourceType] = [
      constants.map(({ text }) => text),
      column && ref.path.length === 0 ? comparedTypeOf(column) : '',
    ]
    const text = type === 'JSON' ? `(${left} ->> '$')` : left
    if (protectionOf(ref, column, searched) === 'hashed') {
      if (column && ignoresCase(column) && texts.some(each => each.toLowerCase() !== each.toUpperCase()))
        this.caseless.add(column.name)
      const key = keyOf(searched.settings.redactions!.key!, searched.place)
      const hashes = (await spellingsOf(engine, texts, sourceType)).map(each => hashOf(each, key))
      return `${text} IN (${[...texts, ...hashes].map(literal)})`
    }
    const asText = `${asCompared(text, sourceType)} IN (${texts.map(each => asCompared(literal(each), sourceType))})`
    const isText = type === 'VARCHAR' && constants.every(({ isString }) => isString)
    return isText ? asText : `(${asText} OR coalesce(TRY(${filled(sql)}), false))`
  }

  private async typeOf(sql: string): Promise<string> {
    const [[type]] = await this.engine.columns(`DESCRIBE SELECT ${sql} FROM ${this.blank}`, 1)
    return String(type)
  }
}

/** Binds a condition for each list of columns that an output's files have. */
export class Filter {
  private readonly bound: Map<Column[], Promise<Bound>> = new Map()

  constructor(
    private readonly engine: Engine,
    private readonly search: Wanted,
    readonly searched: OutputSchema,
  ) {}

  /** A file is read with NULL for those of the output's columns that it lacks. */
  on(own: Column[] = this.searched.schema): Promise<Bound> {
    const { engine, search, searched, bound } = this
    if (!bound.has(own)) {
      const names = new Set(own.map(({ name }) => name.toLowerCase()))
      const columns = [...own, ...searched.schema.filter(({ name }) => !names.has(name.toLowerCase()))]
      bound.set(own, new Binder(engine, search, searched, columns).bind())
    }
    return bound.get(own)!
  }

  /** Whether the condition names a column that the output has had, and that only its old versions can hold. */
  get namesFormerColumn(): boolean {
    const refs = predicatesIn(this.search.condition).flatMap(predicate => predicate.refs)
    return refs.some(ref => isFormerName(ref, this.searched))
  }
}
