// What `--drop-column` and `--hash-column` ask of each table.
import { identifier } from '../../parquet/sql.js'
import { hashKey, namesIn, type Redactions } from '../../schema/redactions.js'
import { firstSteps } from '../../sources/json/paths.js'
import { pgLiteral } from '../../sources/postgres/connection.js'
import { type ColumnRedaction, rowsOf, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import type { Session } from '../../sources/postgres/session.js'
import { labelOf, type SourceTable } from '../../sources/postgres/tables.js'

/** A rule as it applies to one column. An archive keeps these, so that a rule follows its column through a rename. */
export interface Redacted {
  rule: string
  action: 'drop' | 'hash'
  name: string
  number: number
  /** The path within the column's JSON. It is empty for the whole column. */
  path: string
}

const isJson = ({ base }: SourceColumn): boolean => !base.isArray && /^jsonb?$/.test(base.name)

/** The rules that fit the columns of a table. A name may start with the table's, and go on into a JSON column. */
export function redactedIn(rules: Redactions | undefined, table: SourceTable, columns: SourceColumn[]): Redacted[] {
  const prefixes = [`${labelOf(table)}.`, `${table.name}.`, '']
  return namesIn(rules).flatMap(rule => {
    const action = rules!.drop.includes(rule) ? 'drop' : 'hash'
    const names = [...new Set(prefixes)]
      .filter(prefix => rule.startsWith(prefix))
      .map(({ length }) => rule.slice(length))
    return columns.flatMap(column =>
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
export function redactColumns(columns: SourceColumn[], redacted: Redacted[]): SourceColumn[] {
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

/** Each way to part a path into keys, as a path of SQL. */
function jsonPaths(path: string): string[] {
  return firstSteps(path).flatMap(({ key, rest }) =>
    (rest === undefined ? [''] : jsonPaths(rest).map(each => `[*]${each}`)).map(
      each => `.${JSON.stringify(key)}${each}`,
    ),
  )
}

/** Whether a rule meets a column or, with a path, a key in some row. */
export async function hasMatch(session: Session, table: TableInfo, { name, path }: Redacted): Promise<boolean> {
  if (!path) return true
  // jsonb refuses the NUL that json takes
  const json = String.raw`replace(${identifier(name)}::text, '\u0000', '\u0001')::jsonb`
  const tests = jsonPaths(path).map(each => `jsonb_path_exists(${json}, ${pgLiteral(`lax $${each}`)})`)
  return (await session.query(`SELECT ${rowsOf(table, tests.join(' OR '))} LIMIT 1`)).length > 0
}
