import { explain } from '../common/errors.js'
import { isEncodable } from '../parquet/chunk.js'
import { identifier, readParquet } from '../parquet/sql.js'
import type { Runtime } from '../run/runtime.js'
import type { Cell } from '../schema/cell.js'
import { type Column, isNested, sourceNameOf, UNTYPED, withExact, withRole } from '../schema/column.js'
import { fromJson } from '../schema/convert.js'
import { exactOf } from '../schema/exact.js'
import { keptKinds } from '../schema/infer.js'
import { Kind } from '../schema/kinds.js'
import { type ConflictRule, validateCasts } from '../schema/validate.js'
import { nothingObserved } from '../sources/json/scan/observed.js'
import { type ColumnId, type Part, PARTS, Spooled, SPOOLED_ENVELOPE, spooledName } from '../sources/json/scan/task.js'
import { typedText } from '../sources/json/scan/typed.js'
import { idOf, isNeverAbsentIn } from './columns.js'
import { makeParquet } from './spool-reader.js'
import type { Partitions, Spool, SpoolFile } from './spool.js'

/** The spooled columns that need no conversion, by role. */
const EVENT_COLUMNS: Partial<Record<string, string>> = {
  envelope: SPOOLED_ENVELOPE,
  eventTime: Spooled.eventTime,
  flowType: Spooled.flowType,
  eventType: Spooled.eventType,
}
const LITERAL_PARTS: Partial<Record<string, Part>> = { BIGINT: 'integer', DOUBLE: 'double', BOOLEAN: 'boolean' }

/** The spooled part whose values already have the column's type. */
const partFor = ({ type, form }: Column): Part | undefined =>
  form === 'literal' ? LITERAL_PARTS[type] : (form as Part)

export const filesWith = (files: SpoolFile[], only: Partitions): SpoolFile[] =>
  files.filter(({ first, last }) => first <= only.last && last >= only.first)

/** A column with neither is all NULL. */
export interface PageSource {
  /** The spooled column whose pages are copied. */
  name?: string
  /** For `_exact`: each column whose nulls it lists, with the spooled column that has those. */
  nulls?: (readonly [column: string, raw: string])[]
}

/**
 * The rows of a fully scanned spool, as SQL or as pages to copy. Every value has been checked to fit its column or to
 * have a place in `_exact`.
 */
export class SpooledRows {
  /** The planned columns, and `_exact` if these rows need it. */
  columns: Column[]
  /**
   * For rows without an envelope: the keys that are never absent, so that a NULL in their column always stands for
   * null.
   */
  nullKeys?: string[]
  /** How many values go to `_exact` in place of their column. */
  rescued: number = 0
  private cells: Cell[] = []
  /**
   * `ready` maps a column to the spooled column that can be copied as it is. `converted` has the columns that need SQL.
   * A column in neither has no values.
   */
  private readonly ready: Map<string, string> = new Map()
  private readonly converted: Set<string> = new Set()
  /** The `raw` part of each column that has entries in `_exact` for nulls, and for nothing else. */
  private readonly nullParts: Map<string, string> = new Map()

  private constructor(
    readonly spool: Spool,
    planned: Column[],
    private readonly listsNulls: (id: ColumnId) => boolean,
  ) {
    this.columns = planned
  }

  /**
   * Fails on a value that its column cannot keep, unless the rule is to rescue it. `listsNulls` tells the columns whose
   * nulls cannot be recorded in a footer: their key is absent from other records, or other engines may drop that footer.
   */
  static async of(
    spool: Spool,
    planned: Column[],
    rule: ConflictRule,
    runtime: Runtime,
    listsNulls: (id: ColumnId) => boolean = () => false,
  ): Promise<SpooledRows> {
    const rows = new SpooledRows(spool, planned, listsNulls)
    const hasEnvelope = Boolean(withRole(planned, 'envelope'))
    const all = spool.rows > 0 ? planned.flatMap(column => rows.cellOf(column, hasEnvelope, rule) ?? []) : []
    const needsValidation = all.some(
      ({ column, castFailure, exact }) => castFailure ?? (exact && !rows.nullParts.has(column.name)),
    )
    const place = ['file_index', Spooled.place]
    const { cells, rescued } = needsValidation
      ? await validateCasts(
          await runtime.engine(),
          { from: rows.from(spool.files), place, describe: rows.describe },
          all,
          rule,
        )
      : { cells: all, rescued: 0 }
    rows.cells = cells
    rows.rescued = rescued
    if (cells.some(({ exact }) => exact)) rows.columns = withExact(planned)
    return rows
  }

  /** The query for the rows in some of the spool's files. `more` is added to its select list. */
  select(columns: Column[], files: SpoolFile[] = this.spool.files, more: string[] = []): string {
    const values = new Map(this.cells.map(({ column, value }) => [column.name, value]))
    const list = columns.map(({ name, type, role }) => {
      const value = role === 'exact' ? exactOf(this.cells) : (values.get(name) ?? `NULL::${type}`)
      return `${value} AS ${identifier(name)}`
    })
    return `SELECT ${[...list, ...more].join(', ')} ${files.length > 0 ? `FROM ${this.from(files)}` : 'LIMIT 0'}`
  }

  /** What a column's pages can be made from without SQL, if anything. */
  copiedFrom({ name: own, type, role }: Column): PageSource | undefined {
    if (!isEncodable(type)) return undefined
    if (role !== 'exact') return this.converted.has(own) ? undefined : { name: this.ready.get(own) }
    const names = this.cells.flatMap(({ column, exact }) => (exact ? column.name : []))
    const nulls = names.flatMap(name => (this.nullParts.has(name) ? [[name, this.nullParts.get(name)!] as const] : []))
    return nulls.length === names.length ? { nulls } : undefined
  }

  /** The share of the spool's bytes that some columns are made from. */
  shareOf(columns: Column[]): number {
    const { sizes } = this.spool
    const bytesOf = (names: string[]): number =>
      names.reduce((sum, name) => sum + (sizes.get(name)?.plainBytes ?? 0), 0)
    const ids = (columns.some(({ role }) => role === 'exact') ? this.cells.filter(({ exact }) => exact) : [])
      .map(({ column }) => column)
      .concat(columns)
      .flatMap(column => idOf(column) ?? [])
    const names = ids.flatMap(id => Object.keys(PARTS).map(part => spooledName(id, part as Part)))
    return bytesOf(names) / bytesOf([...sizes.keys()])
  }

  /** The SQL for a row's number among all spooled rows, in a query on these files. */
  position(files: SpoolFile[]): string {
    return `([${files.map(({ firstRow }) => firstRow)}][file_index::BIGINT + 1] + file_row_number)`
  }

  private from(files: SpoolFile[]): string {
    const names = [...new Set([SPOOLED_ENVELOPE, ...this.spool.sizes.keys()])]
    try {
      for (const file of files) makeParquet(file, names)
    } catch (error) {
      throw explain(error, 'Cannot hold events in the temporary folder')
    }
    return readParquet(files.map(({ path }) => path))
  }

  private cellOf(column: Column, hasEnvelope: boolean, rule: ConflictRule): Cell | undefined {
    const { spool } = this
    const id = idOf(column)
    const seen = (id && spool.observed.get(id)) ?? nothingObserved()
    const part = (name?: Part): string | undefined =>
      id && name && spool.sizes.has(spooledName(id, name)) ? spooledName(id, name) : undefined
    const hasUnlistedNulls = !hasEnvelope && seen.nulls > 0
    const isNeverAbsent = id && !this.listsNulls(id) && isNeverAbsentIn(spool, id)
    if (hasUnlistedNulls && isNeverAbsent) (this.nullKeys ??= []).push(sourceNameOf(column))
    const raw =
      hasUnlistedNulls && !isNeverAbsent
        ? part('raw')
        : seen.sanitized > 0
          ? `nullif(${part('raw')}, 'null')`
          : undefined
    if (raw && seen.sanitized === 0) this.nullParts.set(column.name, raw)

    const own = EVENT_COLUMNS[column.role ?? '']
    if (own) this.ready.set(column.name, own)
    const value = column.type === UNTYPED ? 'NULL' : own
    if (value) return { column, value, text: value, exact: raw }
    if (seen.values === 0)
      return raw === undefined ? undefined : { column, value: `NULL::${column.type}`, text: raw, exact: raw }
    const castFailures = rule === 'widen' || column.chosen ? 0 : seen.kinds & ~keptKinds(column, seen.kinds)
    const typed = typedText(part)
    const [string, json] = (['string', 'json'] as const).map(name => {
      const texts = [part(name), ...typed[name]].filter(Boolean)
      return texts.length > 0 ? `coalesce(${texts.join(', ')})` : undefined
    })
    // a struct is converted from the original text, since a DOUBLE field can keep the NaN that sanitizing replaced
    const original = `CASE WHEN ${json} IS NOT NULL AND json_valid(${part('raw')}) THEN ${part('raw')} ELSE ${json} END`
    const cell = fromJson(
      column,
      { string, json: isNested(column) && seen.sanitized > 0 && json ? original : json },
      { kinds: seen.kinds, offset: seen.hasOtherOffsets ? NaN : seen.offset },
      castFailures ? `${part('kind')} & ${castFailures} <> 0` : undefined,
    )
    const whole = column.chosen || cell.castFailure || seen.kinds & Kind.nonFinite ? undefined : part(partFor(column))
    const isReady = whole && spool.sizes.get(whole)!.values === seen.values
    if (cell.exact) this.nullParts.delete(column.name)
    if (isReady) this.ready.set(column.name, whole)
    else this.converted.add(column.name)
    if (isReady) cell.value = column.type === 'JSON' ? `${whole}::JSON` : whole
    return { ...cell, exact: raw && cell.exact ? `coalesce(${raw}, ${cell.exact})` : (raw ?? cell.exact) }
  }

  private readonly describe = ([file, place]: (string | undefined)[]): string => {
    const { placeOf, files } = this.spool
    const [, line, id] = /^(\d+) (.{0,100})/s.exec(place!)!
    const event = id && `the event ${id}`
    if (!placeOf) return event
    return `${placeOf(files[Number(file)].firstLine + Number(line))}${event && ` (${event})`}`
  }
}
