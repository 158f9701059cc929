// The keys of a table's changed rows, and the SQL that finds those rows.
import { identifier } from '../../../parquet/sql.js'
import { pgLiteral } from '../connection.js'
import type { SourceColumn, TableInfo } from '../describe.js'

const KEYS_PER_CHUNK = 10_000
/** From this many pages on, the planner uses a table's index for a few keys. */
const INDEXED_PAGES = 128
const NEEDS_NO_QUOTES = /^(int[248]|uuid)$/
/** Joins the columns of a key. PostgreSQL's text cannot hold it. */
export const KEY_SEPARATOR = '\0'

/** A key of one integer column is a number, if a double holds it. Any other is its columns' texts, joined. */
export type RowKey = number | string

/** Whether a column's values are equal only if their texts are, so that a key's text finds exactly its own row. */
export const isPlainKey = ({ base: { name, isArray, modifier } }: SourceColumn): boolean =>
  !isArray &&
  (/^(int[248]|uuid|text|varchar|bytea|bool|date|timestamp(tz)?)$/.test(name) || (name === 'bpchar' && modifier > 0))

/** A sorted list without its repeats, which it overwrites. */
function distinct<List extends Float64Array | string[]>(sorted: List): List {
  let count = 0
  for (let index = 0; index < sorted.length; index++)
    if (count === 0 || sorted[index] !== sorted[count - 1]) sorted[count++] = sorted[index]
  return sorted.slice(0, count) as List
}

export class ChangedKeys {
  /** The written keys that were above all before them, as those of new rows mostly are. A set takes far longer to fill. */
  private readonly rising: number[] = []
  private readonly written: Set<RowKey> = new Set()
  private readonly gone: Set<RowKey> = new Set()

  constructor(readonly columns: SourceColumn[]) {}

  /** A key may count more than once, here and in `writtenCount`. */
  get size(): number {
    return this.writtenCount + this.gone.size
  }

  get writtenCount(): number {
    return this.rising.length + this.written.size
  }

  add(key: RowKey, isGone: boolean): void {
    if (isGone) this.gone.add(key)
    else if (typeof key === 'number' && key > (this.rising.at(-1) ?? -Infinity)) this.rising.push(key)
    else this.written.add(key)
  }

  /** Conditions that together match each changed row of a table once. */
  conditions({ kind, pages }: TableInfo): string[] {
    const all = [...this.written, ...this.gone]
    const numbers = distinct(new Float64Array(this.rising.concat(all.filter(key => typeof key === 'number'))).sort())
    // in the order of an index, as far as that is the order of the texts
    const texts = distinct(all.filter(key => typeof key === 'string').sort())
    // Weighing each key takes the planner as long as the lookup, so a subquery hides them. It needs them only to choose
    // partitions, or to scan a small table.
    const hidesKeys = kind === 'r' && pages[0] >= INDEXED_PAGES
    const names = this.columns.map(({ name }) => identifier(name))
    return [numbers, texts].flatMap(keys =>
      Array.from({ length: Math.ceil(keys.length / KEYS_PER_CHUNK) }, (_, index) => {
        const own = keys.slice(index * KEYS_PER_CHUNK, (index + 1) * KEYS_PER_CHUNK)
        const [first, last] = [own[0], own.at(-1)]
        if (typeof first === 'number' && (last as number) - first + 1 === own.length)
          return `${names} BETWEEN ${first} AND ${last}`
        const arrays = this.arrays(Array.from<RowKey>(own))
        if (names.length > 1) return `(${names}) IN (SELECT * FROM unnest(${arrays}))`
        return `${names} = ANY (${hidesKeys ? `ARRAY(SELECT unnest(${arrays}))` : arrays})`
      }),
    )
  }

  /** The old keys of deleted rows and of rows whose key changed, as a table with only the key's columns. */
  goneAs(table: TableInfo): TableInfo | undefined {
    if (this.gone.size === 0) return undefined
    const names = this.columns.map(({ name }) => identifier(name))
    return {
      ...table,
      from: `unnest(${this.arrays([...this.gone])}) AS ${identifier(table.name)} (${names})`,
      filters: [],
    }
  }

  private arrays(keys: RowKey[]): string[] {
    const { columns } = this
    const parts = columns.length > 1 ? keys.map(key => String(key).split(KEY_SEPARATOR)) : undefined
    return columns.map(({ base }, index) => {
      const values = parts?.map(texts => texts[index]) ?? keys
      const quoted = (value: RowKey): string => `"${String(value).replace(/["\\]/g, '\\$&')}"`
      const array = NEEDS_NO_QUOTES.test(base.name) ? `'{${values}}'` : pgLiteral(`{${values.map(quoted)}}`)
      return `${array}::pg_catalog.${base.name}[]`
    })
  }
}
