// One output in a restore, with the table that it is loaded into.
import type { Bitmap } from '../../../common/bitmap.js'
import { listed, quoted } from '../../../common/errors.js'
import type { Engine } from '../../../parquet/engine.js'
import { identifier, readParquet } from '../../../parquet/sql.js'
import { type Column, sourceNameOf } from '../../../schema/column.js'
import { allOf, describeTables, type TableInfo } from '../../../sources/postgres/describe.js'
import { loadFacts } from '../../../sources/postgres/purge/catalog.js'
import {
  generatedColumns,
  moneyPointOf,
  moveSequence,
  type Sequence,
  sequencesOf,
  witnessAmong,
  writtenByOwn,
} from '../../../sources/postgres/purge/load.js'
import type { Witness } from '../../../sources/postgres/purge/outcome.js'
import { createAgain, type DroppedPartition } from '../../../sources/postgres/purge/partitions.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { droppedPartitions } from '../../../table/dropped-partitions.js'
import { timeSql } from '../../../table/identity.js'
import type { FilePart } from '../../../table/row-status.js'
import { Candidates, type Choice, type Staged } from './candidates.js'
import { type Pair, type Pairing, pairWith } from './columns.js'
import { type Context, keyAmong, Load } from './load.js'
import type { RestoreOptions } from './options.js'
import { refusal, type Route } from './routes.js'

const isPurged = ({ status }: FilePart): boolean => status.purge !== undefined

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
    readonly pairing: Pairing,
    private readonly context: Context,
    /** All the files of the output. */
    private readonly files: FilePart[],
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
    const { kind, table: own } = route.stored
    const [table] = await describeTables(session.leader, [target])
    if (table.wasRewritten) throw refusal(table, 'It was replaced or renamed meanwhile. Run again.')
    const candidates = await Candidates.among(
      engine,
      own!,
      kind === 'archive' && !options.allRows ? files.filter(isPurged) : files,
    )
    const pairing = pairWith(route, table, await generatedColumns(session, table))
    const context = { engine, session, candidates, table, moneyPoint: await moneyPointOf(session) }
    return new TableRestore(route, pairing, context, files, options)
  }

  get candidates(): Candidates {
    return this.context.candidates
  }

  get rows(): number {
    return this.loads.reduce((sum, { rows }) => sum + rows, 0)
  }

  /** Finds out which of the chosen rows the table lacks, and fails if it cannot take them. */
  async plan(choice: Choice): Promise<void> {
    const { context, candidates, pairing, route } = this
    const { engine, session, table } = context
    const staged = await candidates.stage(choice, candidates.table.schema)
    if (staged.length === 0) return
    const from = `FROM ${readParquet(staged.map(({ file }) => file))}`
    const counts =
      pairing.lacking.length > 0
        ? await engine.firstRow(
            pairing.lacking.map(({ name }) => `count(${identifier(name)})`),
            from,
          )
        : []
    const lost = pairing.lacking.filter((_, index) => counts[index] !== '0')
    this.omissions.push(
      ...pairing.omissions,
      ...lost.map(column => `${quoted(sourceNameOf(column))}, which ${quoted(labelOf(table))} lacks`),
    )
    if (this.omissions.length > 0 && !this.options.allowOmissions)
      throw refusal(table, `It would go without ${this.omissions.join('; ')}. Pass --allow-omissions to load the rest.`)
    if (pairing.loaded.length === 0) throw refusal(table, `It has none of the columns of ${route.stored.place}.`)
    this.loads = await this.loadsOf(staged, from)
    // in its own table a purged row is known to be gone, so an equal one there is another
    const mayBeThere = route.isSource ? candidates.isIn(file => !isPurged(file)) : 'true'
    for (const load of this.loads) await load.match(mayBeThere)
    if (this.rows === 0) return
    await checkTriggers(session, table, this.options)
    this.sequences = await sequencesOf(session, table)
    const closed = this.sequences.find(({ isGranted }) => !isGranted)
    if (closed) throw refusal(table, `Grant the role SELECT and UPDATE on the sequence ${closed.name}.`)
  }

  /** How many rows meet a condition that the table lacks, though no purge has deleted them. */
  async countOthers(where: string | undefined): Promise<number> {
    const { context, files, pairing } = this
    if (this.candidates.files.length === files.length || pairing.loaded.length === 0) return 0
    const candidates = await Candidates.among(context.engine, this.candidates.table, files)
    const key = keyAmong(context.table, pairing.loaded)
    const pairs = key.length > 0 ? key : pairing.loaded
    const staged = await candidates.stage(
      { where, files: file => !isPurged(file) },
      pairs.map(({ stored }) => stored.column),
    )
    if (staged.length === 0) return 0
    const load = new Load({ ...context, candidates }, pairs, staged)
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
    for (const partition of all.sort((a, b) => widthOf(b) - widthOf(a) || a.range.endMs - b.range.endMs))
      if ((await this.hasRowsIn(partition)) && (await createAgain(session, table, partition)))
        created.push(labelOf(partition.tables[0]))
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
    for (const load of this.loads) await load.addPlaces(all, this.candidates.isIn(isPurged))
    return all
  }

  /** A row leaves a column to its default if it had left the table before that came. So rows differ in their columns. */
  private async loadsOf(staged: Staged[], from: string): Promise<Load[]> {
    const { context, candidates, pairing } = this
    const first = Math.min(...candidates.table.schema.map(({ since = 0 }) => since))
    const later = pairing.loaded.filter(({ stored }) => (stored.column.since ?? 0) > first)
    if (later.length === 0) return [new Load(context, pairing.loaded, staged)]
    const isBefore = ({ stored: { column }, target }: Pair): string =>
      // when any other row has left is not on record, so only a NULL that the table would refuse tells
      `${identifier(column.name)} IS NULL AND ${candidates.isIn(({ status: { purge } }) => (purge ? purge.since < column.since! : target.notNull))}`
    const mask = `concat(${later.map(pair => `(${isBefore(pair)})::INTEGER`)})`
    const [masks] = await context.engine.columns(`SELECT DISTINCT ${mask} ${from} ORDER BY 1 DESC`, 0)
    return (masks as string[]).map(own => {
      const pairs = pairing.loaded.filter(pair => own[later.indexOf(pair)] !== '1')
      return new Load(context, pairs, staged, `${mask} = '${own}'`)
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
