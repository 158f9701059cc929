// Works out all that a purge needs to know before it deletes a row, and refuses what it cannot do safely.
import { codeOf, quoted, UsageError } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import type { Runtime } from '../../../run/runtime.js'
import { sourceNameOf } from '../../../schema/column.js'
import { columnNamed } from '../../../sources/postgres/columns.js'
import { allOf, type SourceColumn, type TableInfo } from '../../../sources/postgres/describe.js'
import { columnsWithLargeObjects } from '../../../sources/postgres/inventory.js'
import { checkWholeCondition } from '../../../sources/postgres/probes.js'
import { type ForeignKey, publicationsOf } from '../../../sources/postgres/constraints.js'
import { checkDeletable, type Heap, heapOf } from '../../../sources/postgres/purge/rows.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf, type Relation } from '../../../sources/postgres/tables.js'
import { anyWithin, creationTime, isTime } from '../../../sources/postgres/time-column.js'
import { merged } from '../../../stored/digest/omissions.js'
import { pairColumns, type PairedColumns } from '../../../stored/digest/paired-columns.js'
import type { Stored } from '../../../stored/find.js'
import { settledLog } from '../../../stored/purges.js'
import { Archive } from './archive.js'
import type { PurgeSettings } from './options.js'
import { type Reach, type Reached, refusal, storesOf } from './reach.js'

const NO_REPLICA_IDENTITY = '55000'

/** A foreign key that refers to a table of the purge. */
export interface Link {
  key: ForeignKey
  child: Relation
  /** Set if no referring row can go in this purge, so that any one keeps the row that it refers to. */
  alwaysBlocks: boolean
}

/** A table that stores rows which the purge may delete. */
export interface Target extends Heap {
  table: Relation
  archive: Archive
  links: Link[]
  /** Set if it is the named table, or a descendant of that. Keys cascade to the others. */
  isNamed: boolean
}

export interface Plan {
  reach: Reach
  named: TableInfo
  /** The condition for the rows that are asked for, and the column that `--before` goes by. */
  where: string
  by?: SourceColumn
  archives: Archive[]
  /** By oid. */
  targets: Map<number, Target>
  publications: string[]
  omissions: string[]
}

function chooseBy({ by }: PurgeSettings, reach: Reach, named: TableInfo, archives: Archive[]): SourceColumn {
  const { hierarchy, partitionKeys } = reach
  const keys = [...hierarchy.family(reach.named), ...hierarchy.ancestors(reach.named)].flatMap(
    ({ oid }) => partitionKeys.get(oid) ?? [],
  )
  const firstTime = (names: string[]): SourceColumn | undefined =>
    names.flatMap(name => named.columns.filter(column => column.name === name)).find(isTime)
  const column =
    by === undefined
      ? (firstTime(keys) ?? creationTime(named.columns) ?? firstTime(archives[0]?.times.map(({ name }) => name) ?? []))
      : columnNamed(named, by)
  if (column && isTime(column)) return column
  throw new UsageError(
    column
      ? `${quoted(column.name)} is ${column.declared}, not a timestamp or date. Name another with --by, or use --where.`
      : `${quoted(labelOf(named))} has no time column for --before. Use --where.`,
  )
}

/** Fails unless the archive has just the table's columns, or lacks some by the export's flags. */
function pairedWith({ table, place }: Stored, info: TableInfo, own: Relation): PairedColumns {
  if (table!.externalChange) throw refusal(own, table!.externalChangeMessage!)
  const paired = pairColumns(table!, info)
  const held = table!.settings.redacted?.some(({ action }) => action === 'hold')
  const isStale = paired.compared.some(({ column }, index) => column.number !== paired.sources[index].number)
  if (held && paired.faults.length > 0) throw refusal(own, paired.faults[0])
  if (paired.faults.length > 0 || paired.gone.length > 0 || isStale)
    throw refusal(own, `Its columns have changed since ${place} was written. Run sync, and purge again.`)
  return paired
}

/** What a restore would not give back of some tables' rows, in words. */
async function omissionsOf(
  session: Session,
  info: TableInfo,
  paired: PairedColumns,
  own: Reached[],
): Promise<string[]> {
  const label = (name: string): string => quoted(`${labelOf(info)}.${name}`)
  const children = own.filter(({ table, archived }) => table !== archived && !table.isPartition)
  return [
    ...merged(paired.omissions).map(({ description }) => description),
    ...paired.compared.flatMap(({ isLoadable, column }) =>
      isLoadable ? [] : `${label(sourceNameOf(column))}, which --column-type has made ${column.type}`,
    ),
    ...(await columnsWithLargeObjects(session, info)).map(({ name }) => `the large objects of ${label(name)}`),
    ...children.map(({ table }) => `the own columns of ${quoted(labelOf(table))}, and that its rows are in that child`),
  ]
}

export async function planPurge(
  runtime: Runtime,
  session: Session,
  settings: PurgeSettings,
  reach: Reach,
): Promise<Plan> {
  const { hierarchy } = reach
  const byArchive = [...groupBy(reach.tables.values(), ({ archive }) => archive)]
  const logs = []
  for (const [stored] of byArchive) logs.push(await settledLog(stored.table!, session))
  const tables = [reach.named, ...byArchive.map(([, [{ archived }]]) => archived)]
  const [named, ...infos] = await session.begin(tables.map(table => ({ ...table, excluded: [] })))
  const family = new Set(hierarchy.family(reach.named))
  const engine = await runtime.engine('grouping')
  const [archives, targets, omissions] = [[] as Archive[], new Map<number, Target>(), [] as string[]]
  for (const [index, [stored, own]] of byArchive.entries()) {
    const [info, [{ archived }]] = [infos[index], own]
    const paired = pairedWith(stored, info, archived)
    const omitted = await omissionsOf(session, info, paired, own)
    if (omitted.length > 0 && !settings.allowOmissions)
      throw refusal(
        archived,
        `${stored.place} cannot give back ${omitted.join('; ')}. Pass --allow-omissions to lose that for good.`,
      )
    const archive = new Archive(stored, info, paired, logs[index], engine)
    archives.push(archive)
    omissions.push(...omitted)
    for (const { table, via, keys } of own) {
      const links = keys.map((key): Link => {
        const child = hierarchy.byOid.get(key.child)!
        return { key, child, alwaysBlocks: !storesOf(hierarchy, child).some(({ oid }) => reach.tables.has(oid)) }
      })
      const heap = heapOf(table, via, info, named.name)
      targets.set(table.oid, { ...heap, table, archive, links, isNamed: family.has(table) })
    }
  }
  const by = settings.beforeMs === undefined ? undefined : chooseBy(settings, reach, named, archives)
  if (settings.where !== undefined) await checkWholeCondition(session, named, settings.where)
  const published = [...targets.values()].flatMap(({ table }) => hierarchy.withAncestors(table))
  const publications = await publicationsOf(session.leader, [...new Set(published.map(({ oid }) => oid))])
  await session.commit()
  if (publications.length > 0)
    await session.transaction({ writes: true }, async () => {
      for (const target of targets.values())
        await checkDeletable(session, target).catch((error: Error) => {
          if (codeOf(error) !== NO_REPLICA_IDENTITY) throw error
          throw refusal(target.table, `${error.message} Give it a primary key, or set its REPLICA IDENTITY to FULL.`)
        })
    })
  const where = allOf(by && anyWithin([by], { start: -Infinity, end: settings.beforeMs! }), settings.where)!
  return { reach, named, where, by, archives, targets, publications, omissions }
}
