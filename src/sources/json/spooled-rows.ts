import type { Engine } from '../../parquet/engine.js'
import { fixedSchema, identifier, readParquet } from '../../parquet/sql.js'
import { type Column, isNested, sourceNameOf, UNTYPED, withExact, withRole } from '../../schema/column.js'
import { type Cell, fromJson } from '../../schema/convert.js'
import { exactOf } from '../../schema/exact.js'
import { keptKinds } from '../../schema/infer.js'
import { type ConflictRule, survey } from '../../schema/survey.js'
import { idOf } from './columns.js'
import { nothingObserved } from './scan/observed.js'
import { type Part, Spooled, SPOOLED_ENVELOPE, spooledName, spooledType } from './scan/task.js'
import type { Partitions, Spool, SpoolFile } from './spool.js'

const EVENT_VALUES: Partial<Record<string, string>> = {
  envelope: SPOOLED_ENVELOPE,
  eventTime: `make_timestamptz(${Spooled.eventTime})`,
  flowType: Spooled.flowType,
  eventType: Spooled.eventType,
}

/** The rows of a settled spool as SQL, with every value known to fit its column or to have a place in `_exact`. */
export class SpooledRows {
  /** The planned columns, and `_exact` if these rows need it. */
  columns: Column[]
  /** The keys that are null wherever they have no value, where no envelope tells that. */
  nullKeys?: string[]
  /** How many values go to `_exact` in place of their column. */
  rescued: number = 0
  private cells: Cell[] = []

  private constructor(
    readonly spool: Spool,
    planned: Column[],
    private readonly losesFooters: boolean,
  ) {
    this.columns = planned
  }

  /** Fails on a value that its column cannot keep, unless the rule is to rescue it. `losesFooters` says that other engines may merge the files. */
  static async of(
    spool: Spool,
    planned: Column[],
    rule: ConflictRule,
    engine: Engine,
    losesFooters: boolean = false,
  ): Promise<SpooledRows> {
    const rows = new SpooledRows(spool, planned, losesFooters)
    const hasEnvelope = Boolean(withRole(planned, 'envelope'))
    const all = spool.rows > 0 ? planned.flatMap(column => rows.cellOf(column, hasEnvelope, rule) ?? []) : []
    const surveyed = { from: rows.from(spool.files), place: ['file_index', Spooled.place], describe: rows.describe }
    const { cells, rescued } = await survey(engine, surveyed, all, rule)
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

  /** The SQL for a row's place among all rows, in a query on those files. */
  position(files: SpoolFile[]): string {
    return `([${files.map(({ firstRow }) => firstRow)}][file_index::BIGINT + 1] + file_row_number)`
  }

  filesWith(only: Partitions): SpoolFile[] {
    return this.spool.files.filter(({ first, last }) => first <= only.last && last >= only.first)
  }

  private from(files: SpoolFile[]): string {
    const { names } = this.spool
    // a schema fills in the columns that a file lacks, but is slow to plan
    const options = files.every(({ columns }) => columns === names.size)
      ? []
      : [fixedSchema([...names].map(name => ({ name, type: spooledType(name) })))]
    return readParquet(
      files.map(({ path }) => path),
      ...options,
    )
  }

  private cellOf(column: Column, hasEnvelope: boolean, rule: ConflictRule): Cell | undefined {
    const { spool } = this
    const id = idOf(column)
    const seen = (id && spool.observed.get(id)) ?? nothingObserved()
    const part = (name: Part): string | undefined =>
      id && spool.names.has(spooledName(id, name)) ? spooledName(id, name) : undefined
    const objects = spool.rows - (spool.observed.get('payload')?.values ?? 0)
    const hasUntoldNulls = !hasEnvelope && seen.nulls > 0
    const isNeverAbsent = !this.losesFooters && seen.nulls + seen.values === objects
    if (hasUntoldNulls && isNeverAbsent) (this.nullKeys ??= []).push(sourceNameOf(column))
    const raw =
      hasUntoldNulls && !isNeverAbsent ? part('raw') : seen.mended > 0 ? `nullif(${part('raw')}, 'null')` : undefined

    const value = column.type === UNTYPED ? 'NULL' : EVENT_VALUES[column.role ?? '']
    if (value) return { column, value, text: value, exact: raw }
    if (seen.values === 0)
      return raw === undefined ? undefined : { column, value: `NULL::${column.type}`, text: raw, exact: raw }
    const misfits = rule === 'widen' || column.chosen ? 0 : seen.kinds & ~keptKinds(column, seen.kinds)
    // a DOUBLE in a struct can hold the NaN that was mended
    const unmended = `CASE WHEN ${part('json')} IS NOT NULL AND json_valid(${part('raw')}) THEN ${part('raw')} ELSE ${part('json')} END`
    const cell = fromJson(
      column,
      { string: part('string'), json: isNested(column) && seen.mended > 0 && part('json') ? unmended : part('json') },
      { kinds: seen.kinds, offset: seen.hasOtherOffsets ? NaN : seen.offset },
      misfits ? `${part('kind')} & ${misfits} <> 0` : undefined,
    )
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
