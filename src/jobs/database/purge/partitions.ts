// Drops the partitions that lie before the cutoff, which gives their disk space back.
import { isDeepStrictEqual } from 'node:util'

import { ExportError, LeaseError, messageOf, OutageError, quoted } from '../../../common/errors.js'
import { identifier } from '../../../parquet/sql.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import {
  attachAgain,
  checkDetached,
  type Contents,
  contentsOf,
  detach,
  drop,
  type DroppedPartition,
  dropStart,
  loadDetached,
  loadPartitions,
  type Partition,
} from '../../../sources/postgres/purge/partitions.js'
import { labelOf, sqlNameOf } from '../../../sources/postgres/tables.js'
import { WaitError } from '../../../sources/postgres/waits.js'
import { recordPartition } from '../../../table/dropped-partitions.js'
import type { Copy } from './copies.js'
import type { Target } from './plan.js'
import type { PurgeRun } from './run.js'

/** A partition that may be dropped as a whole. */
export interface Droppable {
  /** Itself and its own partitions, each after its parent. */
  tree: Partition[]
  /** Those of them that store rows. They have one archive. */
  targets: Target[]
}

/** The topmost partitions whose bounds lie before the cutoff. */
export async function findDroppable({ session, settings, plan, log }: PurgeRun): Promise<Droppable[]> {
  const { hierarchy, named } = plan.reach
  const family = hierarchy.family(named).filter(({ isPartition }) => isPartition)
  if (!plan.by || family.length === 0) return []
  const all = await session.lookUp(connection =>
    loadPartitions(
      connection,
      family.map(({ oid }) => oid),
    ),
  )
  const byOid = new Map(all.map(partition => [partition.oid, partition]))
  const found: Droppable[] = []
  const taken = new Set<Partition>()
  for (const relation of family) {
    const partition = byOid.get(relation.oid)
    if (!partition || taken.has(partition) || partition.range?.column !== plan.by.name) continue
    const tree = hierarchy.family(relation).flatMap(({ oid }) => byOid.get(oid) ?? [])
    const targets = tree.flatMap(({ oid }) => plan.targets.get(oid) ?? [])
    const { archive } = targets[0] ?? {}
    // a partition with an archive of its own stays, since sync and restore go by that table
    const isPart = targets.every(each => each.archive === archive) && !tree.some(({ oid }) => oid === archive?.info.oid)
    if (partition.range!.endMs > settings.beforeMs! || !archive || !isPart) continue
    const obstacle = tree.some(({ hasDependents }) => hasDependents)
      ? 'a view or a foreign key depends on it'
      : tree.some(({ isOwned }) => !isOwned) && 'the role does not own it and its parent'
    if (obstacle) log.warn(`${quoted(labelOf(relation))} is not dropped, since ${obstacle}. Its rows go one by one.`)
    else found.push({ tree, targets })
    for (const each of obstacle ? [] : tree) taken.add(each)
  }
  return found
}

class PartitionPurge {
  private readonly partition: Partition

  constructor(
    private readonly run: PurgeRun,
    private readonly droppable: Droppable,
  ) {
    this.partition = droppable.tree[0]
  }

  /** Says whether it was dropped. */
  async purge(mostRows: number): Promise<boolean> {
    const { run, partition } = this
    const { session, settings, plan } = run
    const { targets } = this.droppable
    const [{ archive }] = targets
    const [described] = await session.begin([{ ...plan.reach.hierarchy.byOid.get(partition.oid)!, excluded: [] }])
    const alias = plan.named.name
    const table: TableInfo = {
      ...described,
      name: alias,
      from: `${sqlNameOf(partition)} AS ${identifier(alias)}`,
      filters: [],
    }
    const contents = await contentsOf(session, table, plan.where)
    const deletedInDryRun = settings.isDry ? targets.reduce((sum, each) => sum + (run.deleted.get(each) ?? 0), 0) : 0
    const rows = contents.rows - deletedInDryRun
    const isDue = rows === 0 || (rows <= mostRows && contents.matching === rows)
    if (isDue && rows > 0) await archive.digestAll(session, table)
    await session.commit()
    const copies = isDue && (rows > 0 ? await archive.proveAll(settings.allowOmissions) : () => [])
    if (!copies || run.mustStop || !(settings.isDry || (await this.drop(table, contents, copies)))) return false
    for (const copy of copies()) archive.copies.spend(copy)
    run.count(targets[0], rows)
    return true
  }

  /** Says whether it did. Otherwise the partition is attached, as it was. */
  private async drop(table: TableInfo, proved: Contents, copies: () => Iterable<Copy>): Promise<boolean> {
    const { run, partition } = this
    const { session, plan, log } = run
    const [{ archive }] = this.droppable.targets
    await recordPartition(archive.stored.table!, labelOf(partition), this.definition())
    try {
      await detach(session, partition)
      await run.recording(dropStart(partition), async record => {
        await checkDetached(session, partition)
        const isAltered = await run.alteredAmong(this.droppable.targets.map(each => each.table))
        if ((isAltered && proved.rows > 0) || !isDeepStrictEqual(await contentsOf(session, table, plan.where), proved))
          throw new ExportError('It has changed since it was proved.')
        await record(archive, copies(), { table: partition.oid, isThereAfter: false })
        await drop(session, partition)
      })
      return true
    } catch (error) {
      const isFatal = error instanceof LeaseError || (error instanceof OutageError && !(error instanceof WaitError))
      const undo = async (): Promise<void> => {
        const detached = (await session.lookUp(loadDetached)).find(({ oid }) => oid === partition.oid)
        if (detached) await attachAgain(session, detached)
      }
      await (isFatal ? undo().catch(() => {}) : undo())
      if (isFatal || archive.log!.isInDoubt) throw error
      const cause = error instanceof WaitError ? 'Other sessions kept it or its parent locked.' : messageOf(error)
      log.warn(`${quoted(labelOf(partition))} was not dropped. ${cause}`)
      return false
    }
  }

  private definition(): DroppedPartition {
    const { tree, targets } = this.droppable
    const { info } = targets[0].archive
    const { range } = this.partition
    return {
      tables: tree.map(({ schema, name, bound, key, parent: { oid, ...parent } }) => ({
        ...{ schema, name, bound, key },
        parent: oid === info.oid ? undefined : parent,
      })),
      range: { ...range!, number: info.columns.find(({ name }) => name === range!.column)?.number },
    }
  }
}

/** Drops those of some partitions that are proved, and returns them. None may store more rows in a table than `mostRows` says. */
export async function dropPartitions(
  run: PurgeRun,
  all: Droppable[],
  mostRows: (target: Target) => number,
): Promise<Droppable[]> {
  const dropped: Droppable[] = []
  for (const each of all) {
    const most = each.targets.reduce((sum, target) => sum + mostRows(target), 0)
    if ((await run.mayGoOn()) && (await new PartitionPurge(run, each).purge(most))) dropped.push(each)
  }
  return dropped
}
