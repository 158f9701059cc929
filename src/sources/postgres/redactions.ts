// What `--drop-column` and `--hash-column` ask of each table.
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
  const followed = earlier.flatMap(({ redacted = [], isSameTable }) =>
    redacted.flatMap(each =>
      table.columns
        .filter(({ name, number }) => name === each.name || (isSameTable && number === each.number))
        .map(({ name, number }) => ({ ...each, name, number })),
    ),
  )
  const added = redactedIn(rules, table).filter(each => !followed.some(old => isSame(old, each)))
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
