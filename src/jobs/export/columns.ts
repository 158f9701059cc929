import { checkedCast } from '../../schema/chosen-types.js'
import type { FooterColumn } from '../../parquet/footer.js'
import { ColumnNames } from '../../schema/names.js'
import { identifier } from '../../parquet/sql.js'
import { type Form, formOf, FORMS, NO_TEXT, type Parts, type UnixTimestamps } from './forms.js'
import { Kind } from '../../sources/json/scan/kinds.js'
import { type ColumnId, MAX_KEY_COLUMNS, stagedName } from '../../sources/json/scan/task.js'

export const ENVELOPE_COLUMN = 'flowcore'
const SPECIAL_REASONS = { payload: 'payloads that are not objects', extra: `keys past the first ${MAX_KEY_COLUMNS}` }

/** A payload column, as footers and dataset state record it. */
export interface EventColumn extends FooterColumn {
  holds?: 'payload' | 'extra'
  kinds: number
  /** `asked` is a type from `--column-type`. */
  form: Form | 'asked'
}

/** A column as the result of an export reports it. */
export interface ColumnReport {
  name: string
  type: string
  /** The payload key, where the name differs from it. */
  key?: string
  reason?: string
}

export interface TypeRules {
  asked: Map<string, string>
  unixTimestamps: UnixTimestamps
}

function idOf({ holds, source, name }: EventColumn): ColumnId {
  return holds ?? `.${source ?? name}`
}

/** The SQL that makes a column's values from their parts. */
function write({ form, type, name }: EventColumn, { string = NO_TEXT, json = NO_TEXT }: Parts): string {
  if (form !== 'asked') return FORMS[form].write({ string, json })
  return checkedCast(`coalesce(${string}, ${json})`, type, name)
}

/** The payload columns of one file or dataset: their names, all that has been seen in them, and the types that follow. */
export class EventColumns {
  private readonly columns: Map<ColumnId, EventColumn> = new Map()
  private readonly names: ColumnNames
  /** The keys that have a column. */
  readonly keys: ColumnId[] = []

  constructor(
    private readonly rules: TypeRules,
    partitionKeys: string[] = [],
  ) {
    this.names = new ColumnNames([ENVELOPE_COLUMN, ...partitionKeys])
  }

  /** Takes in columns that were stored earlier, keeping their names. */
  restore(stored: EventColumn[]): void {
    for (const column of stored) this.note(idOf(column), column.kinds, column.name)
  }

  /** Takes in what a block has shown. */
  observe(kinds: Map<ColumnId, number>): void {
    for (const [id, seen] of kinds) this.note(id, seen)
  }

  /** Parquet has no file without a column, so one with nothing else gets an empty `_payload`. */
  addPlaceholder(): void {
    this.note('payload', Kind.nested)
  }

  /** Whether a block's keys would all get a column. */
  hasRoomFor(ids: Iterable<ColumnId>): boolean {
    return this.keys.length + [...ids].filter(id => id[0] === '.' && !this.columns.has(id)).length <= MAX_KEY_COLUMNS
  }

  all(): EventColumn[] {
    return [...this.columns.values()]
  }

  /** The SQL that makes a column from the staged files, and the staged columns it reads. */
  fromStaged(column: EventColumn): { sql: string; reads: string[] } {
    const string = column.kinds & Kind.strings ? stagedName(idOf(column), 'string') : undefined
    const json = column.kinds & ~Kind.strings ? stagedName(idOf(column), 'json') : undefined
    return { sql: write(column, { string, json }), reads: [string, json].filter(name => name !== undefined) }
  }

  /** The present form of a stored column and the SQL that converts to it, or undefined if it is up to date. */
  fromStored(stored: EventColumn): { column: EventColumn; sql: string } | undefined {
    const column = this.columns.get(idOf(stored))
    if (!column || (column.form === stored.form && column.type === stored.type)) return undefined
    const name = identifier(stored.name)
    const asText = `${name}::VARCHAR`
    const parts = stored.form === 'asked' ? { string: asText, json: asText } : FORMS[stored.form].read(name)
    return {
      column,
      sql: write(column, stored.form === 'asked' && column.form === 'json' ? { json: `to_json(${name})` } : parts),
    }
  }

  /** The columns of an output as its result lists them. */
  report(columns: EventColumn[], envelope: boolean): ColumnReport[] {
    const first = envelope ? [{ name: ENVELOPE_COLUMN, type: 'JSON', reason: 'the envelope' }] : []
    return [...first, ...columns.map(column => this.reportOf(column))]
  }

  private reportOf(column: EventColumn): ColumnReport {
    const { name, type, source, holds, kinds } = column
    const inferred = holds ? SPECIAL_REASONS[holds] : formOf(source ?? name, kinds, this.rules.unixTimestamps).reason
    return { name, type, key: source, reason: this.rules.asked.has(name) ? 'from --column-type' : inferred }
  }

  private note(id: ColumnId, seen: number, storedName?: string): void {
    const known = this.columns.get(id)
    const kinds = seen | (known?.kinds ?? 0)
    if (known?.kinds === kinds) return
    const holds = id === 'payload' || id === 'extra' ? id : undefined
    const key = holds ? `_${holds}` : id.slice(1)
    const name = known?.name ?? this.names.claim(storedName ?? key)
    const asked = this.rules.asked.get(name)
    const form = asked === 'JSON' ? 'json' : asked ? 'asked' : formOf(key, kinds, this.rules.unixTimestamps).form
    const type = form === 'asked' ? asked! : FORMS[form].type
    this.columns.set(id, { name, type, source: holds || name === key ? undefined : key, holds, kinds, form })
    if (!known && !holds) this.keys.push(id)
  }
}
