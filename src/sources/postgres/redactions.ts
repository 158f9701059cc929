// What `--drop-column`, `--hash-column` and `--keep-column` ask of each table.
import { DoubtError, listed, quoted } from '../../common/errors.js'
import { identifier } from '../../parquet/sql.js'
import type { Column } from '../../schema/column.js'
import {
  appliesAtAnyDepth,
  expressionOf,
  fitsName,
  isPattern,
  lastStepOf,
  resembledName,
} from '../../schema/name-patterns.js'
import { hashKey, namesIn, type Redacted, type Redactions } from '../../schema/redactions.js'
import { firstSteps } from '../json/index.js'
import { mapColumns, type TableColumns } from './columns.js'
import { pgLiteral } from './connection.js'
import type { BaseType, ColumnRedaction, SourceColumn, TableInfo } from './describe.js'
import { hasRow } from './probes.js'
import type { Session } from './session.js'
import { namesOf, type TableName } from './tables.js'

/** As much of a column as it takes to tell whether a rule names it. */
type RuledColumn = Pick<SourceColumn, 'name' | 'number'> & { base: Pick<BaseType, 'name' | 'isArray'> }
type RuledTable = TableName & { columns: RuledColumn[] }

const HOLDS_NO_TEXT = /^(bool|int[248]|float[48]|numeric|money|oid|uuid|date|time(stamp)?(tz)?|interval|enum)$/

const isJson = ({ base }: RuledColumn): boolean => !base.isArray && /^jsonb?$/.test(base.name)

/** Whether a rule is about a column of JSON only because it looks into every one. */
const isAnyDepthRule = ({ path }: Redacted): boolean => appliesAtAnyDepth(path)

/** What is left of a name once each way to start it with a table's has been taken off. */
function withinTable(name: string, tables: TableName[]): string[] {
  const isTable = (start: string): boolean =>
    tables.some(table => namesOf(table).some(each => fitsName(start, each, isPattern(name))))
  const ends = [...name.matchAll(/\./g)].filter(({ index }) => isTable(name.slice(0, index)))
  return [...ends.map(({ index }) => name.slice(index + 1)), name]
}

/** The paths in a column that a name stands for. The empty one is the whole column. */
function pathsIn(column: RuledColumn, name: string, ignoresCase: boolean): string[] {
  const steps = firstSteps(name).filter(({ key }) => fitsName(key, column.name, ignoresCase))
  if (steps.some(({ rest, isEach }) => rest === undefined && !isEach)) return ['']
  return isJson(column) ? [...steps.flatMap(({ rest }) => rest || []), ...(appliesAtAnyDepth(name) ? [name] : [])] : []
}

/**
 * The rules that fit the columns of a table. A name may start with the table's, and go on into a JSON column. The names
 * of its `relatives` count too: its ancestors, whose queries show its rows, and the descendants whose rows it takes.
 */
export function redactedIn(rules: Redactions | undefined, table: RuledTable, relatives: TableName[] = []): Redacted[] {
  return namesIn(rules).flatMap(rule => {
    const action = rules!.drop.includes(rule) ? 'drop' : 'hash'
    const names = withinTable(rule, [table, ...relatives])
    return table.columns.flatMap(column =>
      names
        .flatMap(name => pathsIn(column, name, isPattern(rule)))
        .map((path): Redacted => ({ rule, action, name: column.name, number: column.number, path })),
    )
  })
}

/** The same for the columns of an output, which the source may have lost. A rule's `number` is its column's place in the list. */
export function rulesNaming(
  rules: Redactions | undefined,
  table: TableName | undefined,
  stored: { name: string; sourceType?: string }[],
): Redacted[] {
  const columns = stored.map(({ name, sourceType = '' }, number) => ({
    name,
    number,
    base: { name: sourceType, isArray: false },
  }))
  return redactedIn(rules, { schema: '', name: '', ...table, columns })
}

/** What the rules for one column do to its values. It is undefined if they leave the column out. */
export function redactionOf(own: Redacted[], holdsJson: boolean): ColumnRedaction | undefined {
  const paths = (wanted: string): string[] => own.flatMap(({ action, path }) => (action === wanted ? path : []))
  const [drop, hash] = [paths('drop'), paths('hash')]
  // a column that is no JSON any more may hold the values anywhere
  if (paths('hold').length > 0 || drop.includes('') || (drop.length > 0 && !holdsJson && !hash.includes('')))
    return undefined
  const anyCase = own.filter(({ rule }) => isPattern(rule)).map(({ path }) => path)
  const secret = hash.length > 0 ? hashKey() : undefined
  return { drop, hash, anyCase, secret, isWhole: hash.includes('') || !holdsJson }
}

/** The columns without those that are left out, and with what is to be done to the others. A hashed one is text from here on. */
export function redactColumns(columns: SourceColumn[], redacted: Redacted[]): SourceColumn[] {
  return columns.flatMap((column): SourceColumn[] => {
    const own = redacted.filter(({ name }) => name === column.name)
    if (own.length === 0) return [column]
    const redaction = redactionOf(own, isJson(column))
    const base = redaction?.isWhole ? { ...column.base, name: 'other', isArray: false } : column.base
    return redaction ? [{ ...column, redaction, base }] : []
  })
}

export const isSameRule = (a: Redacted, b: Redacted): boolean =>
  a.name === b.name && a.path === b.path && a.action === b.action

/** What has applied to a table's rows in one output. Columns keep their numbers only within the very same table. */
export interface Applied {
  redacted?: Redacted[]
  isSameTable?: boolean
  /** The columns that it has stored. */
  schema?: Column[]
  /** Set if it is the output of the table's parent or partition. */
  isRelative?: boolean
}

/** What a run knows beyond one table. */
export interface RuleContext {
  relatives?: TableName[]
  /** The names of `--keep-column`. */
  kept?: string[]
  /** The names that a new column must not look like. */
  heldNames?(column: SourceColumn): Iterable<string>
}

/** The names that columns can look like: the ends of the rules, and the columns that those have followed. */
export function ruledNames(rules: Redactions | undefined, redacted: Redacted[]): string[] {
  // a pattern stands for the columns that still fit it
  const isOwnName = ({ rule, name, path }: Redacted): boolean =>
    !isPattern(rule) || (!path && !fitsName(lastStepOf(rule), name, true))
  const followed = redacted.filter(each => each.action !== 'hold' && isOwnName(each))
  return [...new Set([...namesIn(rules).map(lastStepOf), ...followed.map(({ name }) => name)])]
}

/** The ruled name that a column looks like, if it can hold text. */
const lookAlikeOf = (column: SourceColumn, names: Iterable<string>): string | undefined =>
  HOLDS_NO_TEXT.test(column.base.name) ? undefined : resembledName(column.name, names)

/** The test for whether `--keep-column` names a column of a table. */
function keptIn(kept: string[], tables: TableName[]): (column: RuledColumn) => boolean {
  const names = kept.flatMap(name => withinTable(name, tables).map(own => [own, isPattern(name)] as const))
  return column => names.some(([name, ignoresCase]) => fitsName(name, column.name, ignoresCase))
}

/** The columns that are known to be the one that a rule of an earlier output has applied to. */
function sameColumns(old: Redacted, { isSameTable }: Applied, { columns }: TableColumns): SourceColumn[] {
  return columns.filter(({ name, number }) => name === old.name || (isSameTable && number === old.number))
}

/**
 * The same where another table of the database has taken over the rows. Of its `unknown` columns, no flag names the
 * `open` ones. A partition's renamed column is followed if nothing else has changed, and any other doubt is an error.
 */
function renamedColumns(
  old: Redacted,
  { isSameTable, isRelative }: Applied,
  unknown: SourceColumn[],
  open: SourceColumn[],
): SourceColumn[] {
  if (isSameTable || !old.number || isAnyDepthRule(old) || open.length === 0) return []
  if (isRelative && unknown.length === 1 && open[0].number === old.number) return open
  const what =
    old.action === 'hold'
      ? `${quoted(old.name)} has been held back from`
      : `--${old.action}-column ${quoted(old.rule)} has applied to`
  throw new DoubtError(
    `${what} its rows, and that column may now be one of ${listed(open.map(({ name }) => name))}. Name each of those in --hash-column, --drop-column or --keep-column.`,
  )
}

/**
 * What applies to a table's columns now: the rules that name them, and those that applied to the same column or to one
 * of the same name. A new look-alike is held back. It gives the columns that are left, and what to record.
 */
export function redactionsFor(
  rules: Redactions | undefined,
  table: TableColumns,
  earlier: Applied[],
  { relatives = [], kept = [], heldNames }: RuleContext = {},
): { columns: SourceColumn[]; redacted?: Redacted[] } {
  const before = earlier.flatMap(({ redacted = [] }) => redacted)
  if (!rules && before.length === 0) return { columns: table.columns }
  const named = redactedIn(rules, table, relatives)
  const isKept = keptIn(kept, [table, ...relatives])
  const isIn = (list: Redacted[], { name }: SourceColumn): boolean =>
    list.some(each => each.name === name && !isAnyDepthRule(each))
  const stored = new Set(
    earlier.flatMap(({ schema = [], isSameTable }) => [...mapColumns(schema, table.columns, isSameTable).keys()]),
  )
  const isNumbered = ({ number }: SourceColumn): boolean =>
    earlier.some(({ isSameTable, redacted = [] }) => isSameTable && redacted.some(each => each.number === number))
  const unknown = table.columns.filter(column => !stored.has(column) && !isIn(before, column) && !isNumbered(column))
  const open = unknown.filter(column => !isKept(column) && !isIn(named, column))
  const follow = (old: Redacted, applied: Applied): SourceColumn[] => {
    const isFoundIn = (other: Applied): boolean =>
      Boolean(other.redacted?.some(each => each.rule === old.rule && sameColumns(each, other, table).length > 0))
    const found = sameColumns(old, applied, table)
    // a later output may know the name that the column has now
    const isSettled =
      found.length > 0 || !applied.schema || earlier.some(other => other !== applied && isFoundIn(other))
    return isSettled ? found : renamedColumns(old, applied, unknown, open)
  }
  const followed = earlier.flatMap(applied =>
    (applied.redacted ?? []).flatMap(old => follow(old, applied).map(({ name, number }) => ({ ...old, name, number }))),
  )
  const ruled = [...followed.filter(({ action }) => action !== 'hold'), ...named]
  const held = table.columns.flatMap((column): Redacted[] => {
    if (isKept(column) || isIn(ruled, column)) return []
    const { name, number } = column
    const rule =
      followed.find(each => each.action === 'hold' && each.name === name)?.rule ??
      (stored.has(column) ? undefined : lookAlikeOf(column, heldNames?.(column) ?? []))
    return rule === undefined ? [] : [{ rule, action: 'hold', name, number, path: '' }]
  })
  // a column that is gone may come back under its name, though never under its number
  const gone = before.filter(({ action }) => action !== 'hold').map(each => ({ ...each, number: 0 }))
  const all = [...ruled, ...held, ...gone]
  const redacted = all.filter((each, index) => all.findIndex(other => isSameRule(other, each)) === index)
  return {
    columns: redactColumns(table.columns, [...ruled, ...held]),
    redacted: redacted.length > 0 ? redacted : undefined,
  }
}

/** Each way to part a path into keys, as a path of SQL. */
function jsonPaths(path: string): string[] {
  return firstSteps(path).flatMap(({ key, rest }) =>
    (rest === undefined ? [''] : jsonPaths(rest).map(each => `[*]${each}`)).map(
      each => `.${JSON.stringify(key)}${each}`,
    ),
  )
}

/** A path of SQL to any key that fits the end of a pattern. */
function keysLike(pattern: string): string {
  const expression = expressionOf(lastStepOf(pattern).replaceAll('[]', ''))
  return `strict $.** ? (@.type() == "object").keyvalue() ? (@.key like_regex ${JSON.stringify(expression)} flag "is")`
}

/** Whether some row has a key that a rule names in a column of JSON. */
export async function hasMatch(session: Session, table: TableInfo, { rule, name, path }: Redacted): Promise<boolean> {
  // jsonb refuses the NUL that json takes
  const json = String.raw`replace(${identifier(name)}::text, '\u0000', '\u0001')::jsonb`
  const paths = isPattern(rule) ? [keysLike(path)] : jsonPaths(path).map(each => `lax $${each}`)
  const tests = paths.map(each => `jsonb_path_exists(${json}, ${pgLiteral(each)})`)
  return hasRow(session, table, tests)
}
