// What `--drop-column` and `--hash-column` ask of each table.
import { ExportError, listed, quoted } from '../../common/errors.js'
import { identifier } from '../../parquet/sql.js'
import { hashKey, namesIn, type Redacted, type Redactions } from '../../schema/redactions.js'
import { firstSteps } from '../json/index.js'
import type { TableColumns } from './columns.js'
import { pgLiteral } from './connection.js'
import type { ColumnRedaction, SourceColumn, TableInfo } from './describe.js'
import { hasRow } from './probes.js'
import type { Session } from './session.js'
import { namesOf } from './tables.js'

const isJson = ({ base }: SourceColumn): boolean => !base.isArray && /^jsonb?$/.test(base.name)

/** The rules that fit the columns of a table. A name may start with the table's, and go on into a JSON column. */
export function redactedIn(rules: Redactions | undefined, table: TableColumns): Redacted[] {
  const prefixes = [...namesOf(table).map(name => `${name}.`), '']
  return namesIn(rules).flatMap(rule => {
    const action = rules!.drop.includes(rule) ? 'drop' : 'hash'
    const names = prefixes.filter(prefix => rule.startsWith(prefix)).map(({ length }) => rule.slice(length))
    return table.columns.flatMap(column =>
      names.flatMap((named): Redacted[] => {
        const { name, number } = column
        const [, path] = (named.startsWith(name) && /^(?:$|(?:\[])*\.(.+))/s.exec(named.slice(name.length))) || []
        const fits = named === name || (path !== undefined && isJson(column))
        return fits ? [{ rule, action, name, number, path: path ?? '' }] : []
      }),
    )
  })
}

/** The columns without those that are dropped, and with what is to be done to the others. A hashed one is text from here on. */
function redactColumns(columns: SourceColumn[], redacted: Redacted[]): SourceColumn[] {
  return columns.flatMap((column): SourceColumn[] => {
    const own = redacted.filter(({ name }) => name === column.name)
    if (own.length === 0) return [column]
    const paths = (wanted: string): string[] => own.flatMap(({ action, path }) => (action === wanted ? path : []))
    const [drop, hash] = [paths('drop'), paths('hash')]
    // a column that is no JSON any more may hold the values anywhere
    if (drop.includes('') || (drop.length > 0 && !isJson(column) && !hash.includes(''))) return []
    const isWhole = hash.includes('') || !isJson(column)
    const redaction: ColumnRedaction = { drop, hash, isWhole, secret: hash.length > 0 ? hashKey() : undefined }
    return [{ ...column, redaction, base: isWhole ? { ...column.base, name: 'other', isArray: false } : column.base }]
  })
}

const isSame = (a: Redacted, b: Redacted): boolean => a.name === b.name && a.path === b.path && a.action === b.action

/** What has applied to a table's rows in one output. Columns keep their numbers only within the very same table. */
export interface Applied {
  redacted?: Redacted[]
  isSameTable?: boolean
  /** The names of its columns, if it is the output of the table's former name, parent or partition. */
  relatedColumns?: string[]
}

/**
 * The columns that a rule of an earlier output applies to now. A partition may number its columns otherwise than its
 * parent, so a renamed one is followed only if nothing else has changed. It fails if that leaves a doubt.
 */
function follow(old: Redacted, earlier: Applied, { columns }: TableColumns, named: Redacted[]): SourceColumn[] {
  const { redacted = [], isSameTable, relatedColumns } = earlier
  const found = columns.filter(({ name, number }) => name === old.name || (isSameTable && number === old.number))
  if (found.length > 0 || isSameTable || !relatedColumns || !old.number) return found
  const known = new Set([...relatedColumns, ...redacted.map(({ name }) => name)])
  const unknown = columns.filter(({ name }) => !known.has(name))
  if (unknown.length === 1 && unknown[0].number === old.number) return unknown
  const names = unknown.map(({ name }) => name)
  if (names.length === 0 || named.some(({ name }) => names.includes(name))) return []
  throw new ExportError(
    `--${old.action}-column ${quoted(old.rule)} has applied to its rows, and that column may now be one of ${listed(names)}. Name it in a further --${old.action}-column.`,
  )
}

/**
 * What applies to a table's columns now: the rules that name them, and those that applied to the same column or to one
 * of the same name. It gives the columns that are left, what to record, and which of those rules are new.
 */
export function redactionsFor(
  rules: Redactions | undefined,
  table: TableColumns,
  earlier: Applied[],
): { columns: SourceColumn[]; redacted?: Redacted[]; added: Redacted[] } {
  const named = redactedIn(rules, table)
  const followed = earlier.flatMap(applied =>
    (applied.redacted ?? []).flatMap(old =>
      follow(old, applied, table, named).map(({ name, number }) => ({ ...old, name, number })),
    ),
  )
  const added = named.filter(each => !followed.some(old => isSame(old, each)))
  const present = [...followed, ...added]
  // a column that is gone may come back under its name, though never under its number
  const all = [...present, ...earlier.flatMap(({ redacted = [] }) => redacted.map(each => ({ ...each, number: 0 })))]
  const redacted = all.filter((each, index) => all.findIndex(other => isSame(other, each)) === index)
  return { columns: redactColumns(table.columns, present), redacted: redacted.length > 0 ? redacted : undefined, added }
}

/** Each way to part a path into keys, as a path of SQL. */
function jsonPaths(path: string): string[] {
  return firstSteps(path).flatMap(({ key, rest }) =>
    (rest === undefined ? [''] : jsonPaths(rest).map(each => `[*]${each}`)).map(
      each => `.${JSON.stringify(key)}${each}`,
    ),
  )
}

/** Whether some row has a key at a path in a column of JSON. */
export async function hasMatch(session: Session, table: TableInfo, name: string, path: string): Promise<boolean> {
  // jsonb refuses the NUL that json takes
  const json = String.raw`replace(${identifier(name)}::text, '\u0000', '\u0001')::jsonb`
  const tests = jsonPaths(path).map(each => `jsonb_path_exists(${json}, ${pgLiteral(`lax $${each}`)})`)
  return hasRow(session, table, tests)
}
