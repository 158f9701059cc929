// One output in a restore, with the table that it is loaded into.
import type { Bitmap } from '../../../common/bitmap.js'
import { listed, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import type { Engine } from '../../../parquet/engine.js'
import { identifier, readParquet } from '../../../parquet/sql.js'
import { type Column, sourceNameOf } from '../../../schema/column.js'
import { allOf, describeTables, type TableInfo } from '../../../sources/postgres/describe.js'
import { loadFacts } from '../../../sources/postgres/constraints.js'
import {
  generatedColumns,
  moneyPointOf,
  moveSequence,
  type Sequence,
  sequencesOf,
  witnessAmong,
  writtenByOwn,
} from '../../../sources/postgres/restore.js'
import type { Witness } from '../../../sources/postgres/commit-outcome.js'
import { createAgain, type DroppedPartition, isNameTaken } from '../../../sources/postgres/purge/partitions.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { droppedPartitions } from '../../../table/dropped-partitions.js'
import { timeSql } from '../../../table/identity.js'
import type { FilePart } from '../../../table/row-status.js'
import { Candidates, type Choice, hasPurgedRows, PLACES, type ChosenRows } from './candidates.js'
import { type Pair, type ColumnMapping, pairWith } from './columns.js'
import { type Context, keyAmong, Load } from './load.js'
import type { RestoreOptions } from './options.js'
import { refusal, type Route } from './routes.js'

/** Fails if a COPY into a table would do more than that. */
async function checkTriggers(session: Session, table: TableInfo, { allowTriggers }: RestoreOptions): Promise<void> {
  const facts = await loadFacts(session.leader, table.members)
  const triggers = [...new Set([...facts.values()].flatMap(({ insertTriggers }) => insertTriggers))]
  if (triggers.length > 0 && !allowTriggers)
    throw refusal(table, `It has the INSERT trigger ${listed(triggers)}. Pass --allow-triggers to let that run.`)
}

export class TableRestore {
  loads: Load[] = []
  /** What is not loaded, in words. */
  readonly omissions: string[] = []
  private sequences: Sequence[] = []

  private constructor(
    readonly route: Route,
    readonly mapping: ColumnMapping,
    private readonly context: Context,
    private readonly options: RestoreOptions,
  ) {}

  /** Needs a transaction that has locked the table. */
  static async open(
    engine: Engine,
    session: Session,
    route: Route,
    target: SourceTable,
    files: FilePart[],
    options: RestoreOptions,
  ): Promise<TableRestore> {
    const [table] = await describeTables(session.leader, [target])
    if (table.wasRewritten) throw refusal(table, 'It was replaced or renamed meanwhile. Run again.')
    const candidates = await Candidates.among(engine, route.stored.table!, files)
    const mapping = pairWith(route, table, await generatedColumns(session, table))
    const context = { engine, session, candidates, table, moneyPoint: await moneyPointOf(session) }
    return new TableRestore(route, mapping, context, options)
  }

  get candidates(): Candidates {
    return this.context.candidates
  }

  get rows(): number {
    return this.loads.reduce((sum, { rows }) => sum + rows, 0)
  }

  private get takesAll(): boolean {
    return this.route.stored.kind !== 'archive' || Boolean(this.options.allRows)
  }

  /** Finds out which of the chosen rows the table lacks, and fails if it cannot take them. */
  async plan(choice: Choice): Promise<void> {
    const { context, candidates, mapping, route } = this
    const { engine, session, table } = context
    const staged = await candidates.stage(
      { ...choice, files: this.takesAll ? undefined : hasPurgedRows },
      candidates.table.schema,
    )
    if (staged.length === 0) return
    const from = `FROM ${readParquet(staged.map(({ file }) => file))}`
    const counts =
      mapping.lacking.length > 0
        ? await engine.firstRow(
            mapping.lacking.map(({ name }) => `count(${identifier(name)})`),
            from,
          )
        : []
    const lost = mapping.lacking.filter((_, index) => counts[index] !== '0')
    this.omissions.push(
      ...mapping.omissions,
      ...lost.map(column => `${quoted(sourceNameOf(column))}, which ${quoted(labelOf(table))} lacks`),
    )
    const displaced =
      keyAmong(table, mapping.loaded).length > 0 ? await candidates.findDisplaced(engine, staged) : undefined
    if (displaced?.rows)
      this.omissions.push(
        `${formatCount(displaced.rows, 'purged row')} with the key of a later one, which --where can choose`,
      )
    if (this.omissions.length > 0 && !this.options.allowOmissions)
      throw refusal(table, `It would go without ${this.omissions.join('; ')}. Pass --allow-omissions to load the rest.`)
    if (mapping.loaded.length === 0) throw refusal(table, `It has none of the columns of ${route.stored.place}.`)
    this.loads = await this.loadsOf(
      staged,
      displaced?.rows ? `(${PLACES}) NOT IN (SELECT (${PLACES}) FROM ${displaced.name})` : 'true',
    )
    // in its own table a purged row is known to be gone, so an equal one there is another
    const mayBeThere = route.isSource ? candidates.isIn(file => !hasPurgedRows(file)) : 'true'
    for (const load of this.loads) await load.match(mayBeThere)
    if (this.rows === 0) return
    await checkTriggers(session, table, this.options)
    this.sequences = await sequencesOf(session, table)
    const closed = this.sequences.find(({ isGranted }) => !isGranted)
    if (closed) throw refusal(table, `Grant the role SELECT on the sequence ${closed.name}.`)
  }

  /** How many rows meet a condition that the table lacks, though no purge has deleted them. */
  async countOthers(where: string | undefined): Promise<number> {
    const { context, candidates, mapping } = this
    if (this.takesAll || mapping.loaded.length === 0) return 0
    const key = keyAmong(context.table, mapping.loaded)
    const pairs = key.length > 0 ? key : mapping.loaded
    const staged = await candidates.stage(
      { where, files: file => !hasPurgedRows(file) },
      pairs.map(({ stored }) => stored.column),
    )
    if (staged.length === 0) return 0
    // a row from before the table had its key cannot be looked up
    const hasKey = key.map(({ stored }) => `${identifier(stored.column.name)} IS NOT NULL`).join(' AND ') || 'true'
    const load = new Load(context, pairs, staged, hasKey)
    await load.match('true')
    return load.rows
  }

  /** Makes the purged partitions again that some of the rows belong in, and returns their names. */
  async createPartitions(): Promise<string[]> {
    const { session, table } = this.context
    if (table.kind !== 'p' || this.rows === 0 || !(this.route.isSource || this.options.into === undefined)) return []
    const all = await droppedPartitions<DroppedPartition>(this.candidates.table)
    const widthOf = ({ range }: DroppedPartition): number => range.endMs - (range.startMs ?? -Number.MAX_SAFE_INTEGER)
    const created = []
    for (const partition of all.sort((a, b) => widthOf(b) - widthOf(a) || a.range.endMs - b.range.endMs)) {
      const [top] = partition.tables
      if ((await isNameTaken(session, top)) || !(await this.hasRowsIn(partition))) continue
      if (this.options.dryRun || (await createAgain(session, table, partition))) created.push(labelOf(top))
    }
    return created
  }

  /** Fails unless the table holds each loaded row as it is stored. Returns a witness of one. */
  async prove(): Promise<Witness | undefined> {
    const { session } = this.context
    const loads = this.loads.filter(({ rows }) => rows > 0)
    if (loads.length === 0) return undefined
    // it may have new partitions
    const [table] = await describeTables(session.leader, [this.context.table])
    const written = await writtenByOwn(session, table)
    for (const load of loads) await load.prove(table, written)
    return written ? witnessAmong(session, table, allOf(loads[0].scope, written)) : undefined
  }

  async moveSequences(): Promise<void> {
    for (const sequence of this.sequences)
      for (const load of this.loads.filter(({ rows }) => rows > 0)) {
        const pair = load.pairs.find(({ target }) => target.name === sequence.column)
        const last =
          pair && `${sequence.isRising ? 'max' : 'min'}(TRY_CAST(${identifier(pair.stored.column.name)} AS HUGEINT))`
        const [value] = last ? await this.context.engine.firstRow([last], `FROM ${load.lacking()}`) : []
        if (value !== undefined) await moveSequence(this.context.session, sequence, BigInt(value))
      }
  }

  /** The loaded rows that a purge had deleted, as positions by the paths of their files. */
  async purgedRows(): Promise<Map<string, Bitmap>> {
    const all = new Map<string, Bitmap>()
    for (const load of this.loads) await load.addPlaces(all, this.candidates.isIn(hasPurgedRows))
    return all
  }

  /** A row leaves a column to its default if it had left the table before that came. So rows differ in their columns. */
  private async loadsOf(staged: ChosenRows[], filter: string): Promise<Load[]> {
    const { context, candidates, mapping } = this
    const first = Math.min(...candidates.table.schema.map(({ since = 0 }) => since))
    const later = mapping.loaded.filter(({ stored }) => (stored.column.since ?? 0) > first)
    if (later.length === 0) return [new Load(context, mapping.loaded, staged, filter)]
    const isBefore = ({ stored: { column }, target }: Pair): string =>
      // it is not known when a row left that was not purged, so that takes the default only where NULL would be refused
      `${identifier(column.name)} IS NULL AND ${candidates.isIn(({ status: { purge } }) => (purge ? purge.since < column.since! : target.notNull))}`
    const mask = `concat(${later.map(pair => `(${isBefore(pair)})::INTEGER`)})`
    const [masks] = await context.engine.columns(
      `SELECT DISTINCT ${mask} FROM ${readParquet(staged.map(({ file }) => file))} WHERE ${filter} ORDER BY 1 DESC`,
      0,
    )
    return (masks as string[]).map(own => {
      const pairs = mapping.loaded.filter(pair => own[later.indexOf(pair)] !== '1')
      return new Load(context, pairs, staged, `${filter} AND ${mask} = '${own}'`)
    })
  }

  private async hasRowsIn({ range }: DroppedPartition): Promise<boolean> {
    const isOwn = (column: Column): boolean =>
      range.number === undefined ? sourceNameOf(column) === range.column : column.number === range.number
    const time = timeSql(this.candidates.table.schema.filter(isOwn))
    const start = range.startMs === null ? 'true' : `${time} >= epoch_ms(${Math.floor(range.startMs)})`
    for (const load of time ? this.loads : []) {
      const rest = `FROM ${load.lacking()} WHERE ${start} AND ${time} < epoch_ms(${Math.ceil(range.endMs)})`
      if ((await this.context.engine.firstRow(['1'], rest))[0]) return true
    }
    return false
  }
}
