// Stages what has changed in a table, by the cheapest way that its mirror's state allows.
import { type StagedRows, sumOfRows } from '../../../run/files.js'
import type { Partition } from '../../../sources/postgres/changes/partitions.js'
import {
  fingerprints,
  hasReliableXmin,
  rangesOf,
  rowsIn,
  writtenSince,
} from '../../../sources/postgres/changes/ranges.js'
import { columnsOf, withEarlierValues } from '../../../sources/postgres/columns.js'
import { type TableInfo, withFilters } from '../../../sources/postgres/describe.js'
import { mayHideRows } from '../../../sources/postgres/probes.js'
import type { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { type ColumnPlan, NO_ROW, planColumns } from '../../../sources/postgres/types.js'
import type { Erasure } from '../../../table/erasures.js'
import { nextPart } from '../../../table/layouts.js'
import type { Entries } from '../../../table/state/entries.js'
import type { TableView } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'
import { copyRows, TableProgress } from '../copy.js'
import type { Updated } from '../cycle.js'
import { type Taken, withErased } from '../erasures.js'
import type { TableUpdate } from '../table-update.js'
import { type ChangedRows, replaceRows } from './by-keys.js'

const PARTITION = 'partition '
/** The snapshot of PostgreSQL that the mirror has all rows of. */
export const HORIZON = 'horizon'
/** A range is read while those before it are still being written. */
const RANGES_IN_FLIGHT = 3

/** What a mirror records of a partition. */
interface PartitionState extends Pick<Partition, 'storage' | 'pages'> {
  /** By range. A table that has taken changes from a slot since has none. */
  fingerprints?: string[]
  /** The files of each range. A table that has taken changes by key has none, since those files have rows of any. */
  paths?: string[][]
}

/** A partition with the fingerprints of its ranges, and those that it had. */
interface PartitionDiff {
  partition: Partition
  found: string[]
  before?: PartitionState
}

export const UNCHANGED: Updated = { files: [], rows: 0 }

/** The chunks of each range that has rows and another fingerprint than before. */
function changedRanges({ partition, found, before }: PartitionDiff, chunksEach?: number): [number, TableInfo[]][] {
  const all = [...rangesOf(partition, chunksEach).entries()]
  return all.filter(([index]) => found[index] !== before?.fingerprints?.[index] && rowsIn(found[index]) > 0)
}

const isSame = ({ found, before }: PartitionDiff): boolean => String(found) === String(before?.fingerprints)

/** Ranges that were cut for a far smaller table have grown too many. Those cut for far shorter rows hold too much. */
const isOutgrown = ({ pages }: Partition, before: PartitionState): boolean =>
  pages > 4 * before.pages || 4 * pages < before.pages

/**
 * Whether each file has rows of one range alone, in a table or in a transaction. Such files must not be merged. Once
 * another engine has merged them, it is not known which holds a range.
 */
export function followsRanges(table: Entries, partitions: Iterable<string>, files: string[]): boolean {
  const states = [...partitions].map(id => table.position<PartitionState>(PARTITION + id))
  const paths = new Set(states.flatMap(each => each?.paths?.flat() ?? []))
  return states.every(each => each?.paths) && files.every(path => table.file(path)!.rows === 0 || paths.has(path))
}

const isByRange = (table: TableView): boolean =>
  followsRanges(
    table,
    table.positions(PARTITION).keys(),
    [...table.files()].map(([path]) => path),
  )

const changedChunks = (compared: PartitionDiff[]): TableInfo[] =>
  compared.flatMap(each => changedRanges(each).flatMap(([, chunks]) => chunks))

/** The chunks of each range with its files, for a mirror that has just been updated and whose files follow the ranges. */
export function storedRanges(
  table: TableView,
  partitions: Partition[],
): { chunks: TableInfo[]; paths: string[] }[] | undefined {
  if (!isByRange(table)) return undefined
  return partitions.flatMap(partition => {
    const { pages, paths } = table.position<PartitionState>(PARTITION + partition.id)!
    return rangesOf({ ...partition, pages }).map((chunks, index) => ({ chunks, paths: paths![index] ?? [] }))
  })
}

export class MirrorChanges {
  private readonly before: Map<string, PartitionState>
  /** The partitions whose rows have changed only by being written, and those that must be read whole. */
  private readonly intact: Partition[]
  private readonly toCopy: Partition[]
  private progress: TableProgress

  constructor(
    private readonly update: TableUpdate,
    private readonly transaction: Transaction,
    private readonly partitions: Partition[],
  ) {
    const before = (this.before = update.table.positions<PartitionState>(PARTITION))
    this.intact = partitions.filter(({ id, storage }) => before.get(id)?.storage === storage)
    this.toCopy = partitions.filter(({ id, storage }) => before.get(id)?.storage !== storage)
    this.progress = new TableProgress(update, 0)
  }

  async copyWhole(): Promise<Updated> {
    const { update, transaction, partitions } = this
    const { session, source, types, table } = update
    const plans = await planColumns(session, source, source.columns, undefined, types)
    for (const path of transaction.paths()) transaction.remove(path)
    transaction.removeExternal(table.externalCompactions().flatMap(({ files }) => files))
    await transaction.evolve(columnsOf(source, plans))
    this.progress = new TableProgress(update)
    const compared = await this.compare(partitions, () => undefined)
    return this.finish(plans, {}, erasures => this.copyRanges(plans, erasures, compared, true))
  }

  /** For a table whose definition is as it was. `keys` are those of all rows that have changed, if they are known. */
  async apply(keys?: ChangedKeys): Promise<Updated> {
    const { before, intact, partitions } = this
    if (intact.length === 0 && (partitions.length > 0 || before.size > 0)) return this.copyWhole()
    return (await (keys ? this.byKeys(keys) : this.byComparison())) ?? this.copyWhole()
  }

  private get hasLostPartitions(): boolean {
    return this.intact.length < this.before.size
  }

  private get hasSamePartitions(): boolean {
    return !this.hasLostPartitions && this.toCopy.length === 0
  }

  /** This and the other ways give nothing if the table must be copied whole. */
  private async byComparison(): Promise<Updated | undefined> {
    const { session, source, table } = this.update
    if (isByRange(table) && !this.transaction.settings.deletionVectors) return this.byRanges()
    const horizon = table.position<string>(HORIZON)
    const recent = horizon && hasReliableXmin(source) && writtenSince(session, horizon)
    // a policy can show a row that was written long ago
    if (recent && table.schema.some(({ key }) => key) && !(await mayHideRows(session, source)))
      return this.byXmin(recent)
    return isByRange(table) ? this.byRanges() : undefined
  }

  /** Replaces the files of the ranges that differ. */
  private async byRanges(): Promise<Updated | undefined> {
    const { transaction, before, intact, partitions } = this
    const usable = new Set(intact.filter(each => !isOutgrown(each, before.get(each.id)!)))
    const compared = await this.compare(partitions, each => (usable.has(each) ? before.get(each.id) : undefined))
    if (this.hasSamePartitions && compared.every(isSame)) return UNCHANGED
    const chunks = changedChunks(compared)
    const plans = await this.plansWithin(chunks)
    if (!plans) return undefined
    const staying = compared.flatMap(
      ({ found, before: old }) => old?.paths!.filter((_, index) => found[index] === old.fingerprints![index]) ?? [],
    )
    const paths = new Set(staying.flat())
    for (const path of transaction.paths()) if (!paths.has(path)) transaction.remove(path)
    return this.finish(plans, { chunks }, erasures => this.copyRanges(plans, erasures, compared, true))
  }

  /** Replaces the rows that have been written in the ranges that differ. `recent` is the condition for those. */
  private async byXmin(recent: string): Promise<Updated | undefined> {
    const { before, intact } = this
    const compared = await this.compare(intact, each =>
      isOutgrown(each, before.get(each.id)!) ? undefined : before.get(each.id),
    )
    if (this.hasSamePartitions && compared.every(isSame)) return UNCHANGED
    const chunks = compared.flatMap(each => changedRanges(each).map(([, [range]]) => withFilters(range, recent)))
    const count = compared.flatMap(({ found }) => found).reduce((sum, each) => sum + rowsIn(each), 0)
    for (const { partition, found } of compared) this.record(partition, { fingerprints: found })
    return this.replace({ chunks, survivors: { chunks: this.intactChunks, count } }, chunks)
  }

  private async byKeys(keys: ChangedKeys): Promise<Updated | undefined> {
    const { update, intact, toCopy } = this
    if (this.hasSamePartitions && keys.size === 0) return UNCHANGED
    const table = withFilters(
      update.source,
      toCopy.length > 0 ? `tableoid = ANY ('{${intact.map(({ id }) => id)}}')` : undefined,
    )
    const conditions = keys.conditions(update.source)
    for (const partition of intact) this.record({ ...partition, pages: 0 }, {})
    const survivors = this.hasLostPartitions ? { chunks: this.intactChunks } : undefined
    const chunks = conditions.map(each => withFilters(table, each))
    const where = conditions.join(' OR ') || NO_ROW
    return this.replace(
      { chunks, mostRows: keys.writtenCount, gone: keys.goneAs(update.source), survivors },
      [withFilters(table, where)],
      toCopy.length > 0 ? undefined : where,
    )
  }

  private get intactChunks(): TableInfo[] {
    return this.intact.flatMap(partition => rangesOf(partition).flat())
  }

  /** Replaces rows by their keys, and copies the other partitions. `typeProbe` has the changed rows too, in the form that is quickest for finding their types. */
  private async replace(
    changed: Pick<ChangedRows, 'chunks' | 'mostRows' | 'gone' | 'survivors'>,
    typeProbe: TableInfo[],
    where?: string,
  ): Promise<Updated | undefined> {
    const { update, transaction, toCopy, progress } = this
    const plans = await this.plansWithin([...typeProbe, ...toCopy.map(({ table }) => table)])
    if (!plans) return undefined
    const compared = await this.compare(toCopy, () => undefined)
    return this.finish(
      plans,
      { where, chunks: where ? undefined : [...changed.chunks, ...changedChunks(compared)] },
      async erasures => {
        const copied = await this.copyRanges(plans, erasures, compared, false)
        const replaced = await replaceRows(update, transaction, { ...changed, plans, erasures, progress })
        return { files: [...replaced.files, ...copied.files], rows: replaced.rows + copied.rows }
      },
    )
  }

  /** `beforeOf` gives the record of a partition whose ranges are to be cut as they were. */
  private async compare(
    partitions: Partition[],
    beforeOf: (partition: Partition) => PartitionState | undefined,
  ): Promise<PartitionDiff[]> {
    const cut = partitions.map(each => ({
      partition: { ...each, pages: beforeOf(each)?.pages ?? each.pages },
      before: beforeOf(each),
    }))
    const found = await fingerprints(
      this.update.session,
      cut.map(({ partition }) => partition),
      this.update.origin,
    )
    return cut.map((each, index) => ({ ...each, found: found[index] }))
  }

  /** The plans for the rows of some chunks, unless those need other types than the files have. */
  private async plansWithin(chunks: TableInfo[]): Promise<ColumnPlan[] | undefined> {
    const { session, source, types, mapping, table } = this.update
    const options = withEarlierValues(types, mapping)
    let plans = await planColumns(session, source, source.columns, NO_ROW, options)
    for (const chunk of chunks) {
      plans = await planColumns(session, chunk, source.columns, undefined, options)
      if (plans.some(({ type }, index) => type !== table.schema[index].type)) return undefined
    }
    return plans.every(({ type }, index) => type === table.schema[index].type) ? plans : undefined
  }

  /** Adds files for the ranges that differ, and records their partitions. With `recordsPaths` that says which files each range has. */
  private async copyRanges(
    plans: ColumnPlan[],
    erasures: Erasure[],
    compared: PartitionDiff[],
    recordsPaths: boolean,
  ): Promise<Updated> {
    const { update, transaction, progress } = this
    const writing: Promise<StagedRows[]>[] = []
    const failures: unknown[] = []
    const paths = compared.map(({ found, before }) =>
      found.map((each, index) => (each === before?.fingerprints?.[index] ? before.paths![index] : [])),
    )
    const mode = changedChunks(compared).length > RANGES_IN_FLIGHT ? ('single' as const) : undefined
    for (const [number, each] of compared.entries())
      for (const [index, chunks] of changedRanges(each, update.settings.poolSize)) {
        await writing.at(-RANGES_IN_FLIGHT)
        if (failures.length > 0) break
        const own = paths[number][index]
        const nameOf = (): string => own[own.push(nextPart(transaction)) - 1]
        const history = { isSized: true, sourcePartition: each.partition.id }
        await new Promise<void>(onRead => {
          const copy = { plans, chunks, erasures, progress, nameOf, onRead, history, mode }
          writing.push(
            copyRows(update, transaction, copy)
              .catch(error => (failures.push(error), []))
              .finally(onRead),
          )
        })
      }
    const files = (await Promise.all(writing)).flat()
    if (failures.length > 0) throw failures[0]
    for (const [number, { partition, found }] of compared.entries())
      this.record(partition, { fingerprints: found, paths: recordsPaths ? paths[number] : undefined })
    return { files, rows: sumOfRows(files) }
  }

  /** Runs the task that stages the rows, and then brings the rest of the state up to date. `taken` picks those rows. */
  private async finish(
    plans: ColumnPlan[],
    taken: Taken,
    task: (erasures: Erasure[]) => Promise<Updated>,
  ): Promise<Updated> {
    const { update, transaction, before, partitions, progress } = this
    const updated = await withErased(update, transaction, { columns: transaction.schema, ...taken }, task)
    const ids = new Set(partitions.map(({ id }) => id))
    for (const id of before.keys()) if (!ids.has(id)) transaction.setPosition(PARTITION + id, null)
    transaction.setPosition(HORIZON, update.session.mark.transactions)
    if (transaction.paths().length > 0) return updated
    // readers want a file even of a table without rows
    const empty = { plans, chunks: [NO_ROW], erasures: [], progress, nameOf: () => nextPart(transaction) }
    return { ...updated, files: await copyRows(update, transaction, empty) }
  }

  private record({ id, storage, pages }: Partition, more: Pick<PartitionState, 'fingerprints' | 'paths'>): void {
    this.transaction.setPosition(PARTITION + id, { storage, pages, ...more } satisfies PartitionState)
  }
}
