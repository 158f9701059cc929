// Writes spooled rows to one file for each partition.
import { mapSettled } from '../../common/tasks.js'
import type { Footer } from '../../parquet/footer.js'
import { literal } from '../../parquet/sql.js'
import type { FileSource } from '../../run/files.js'
import { partitionColumns, withPartitions } from '../../run/partition.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import { Spooled } from '../../sources/json/scan/task.js'
import { DirectFiles } from '../../spool/direct-file.js'
import type { SpoolFile } from '../../spool/spool.js'
import { filesWith, type SpooledRows } from '../../spool/spooled-rows.js'
import { planGroups } from './partition-groups.js'

const FILES_AT_ONCE = 16

/** Stores the file of a partition, which is named by the digits that its buckets start with. */
type Keep<T> = (partition: string, source: FileSource) => Promise<T>

async function countRows(runtime: Runtime, spooled: SpooledRows, files: SpoolFile[]): Promise<Map<string, number>> {
  const counts = new Map<string, number>()
  const add = (partition: string, rows: number): unknown => counts.set(partition, (counts.get(partition) ?? 0) + rows)
  const isCut = ({ segments }: SpoolFile): boolean => segments[0].partition !== undefined
  for (const { segments } of files.filter(isCut)) for (const { partition, rows } of segments) add(partition!, rows)
  const mixed = files.filter(file => !isCut(file))
  if (mixed.length === 0) return counts
  const select = `${spooled.select([], mixed, [Spooled.partition, 'count(*)'])} GROUP BY ALL`
  const [partitions, rows] = await (await runtime.engine()).columns(select, 0, 1)
  for (const [index, partition] of partitions.entries()) add(partition as string, Number(rows[index]))
  return counts
}

/** Writes the rows of some of a spool's files. It copies their pages if it can, and otherwise has DuckDB sort them. */
export async function writePartitions<T>(
  runtime: Runtime,
  spooled: SpooledRows,
  all: SpoolFile[],
  footer: Footer & { columns: Column[] },
  keep: Keep<T>,
): Promise<T[]> {
  const direct = DirectFiles.of(runtime, spooled, footer, all)
  if (direct)
    return mapSettled([...direct.partitions.keys()].sort(), FILES_AT_ONCE, each => keep(each, direct.source(each)))
  const { rowBytes } = spooled.spool
  const rowsByPartition = await countRows(runtime, spooled, all)
  const { groups, atOnce, mode } = planGroups(rowsByPartition, all, rowBytes, footer.columns.length)
  const kept = await mapSettled(groups, atOnce, async group => {
    const { first, last } = group
    const files = groups.length > 1 ? filesWith(all, group) : all
    const filter = groups.length > 1 ? ` WHERE ${Spooled.partition} BETWEEN ${literal(first)} AND ${literal(last)}` : ''
    const more = first === last ? [] : partitionColumns(Spooled.partition, spooled.position(files))
    const rows = { select: spooled.select(footer.columns, files, more) + filter, footer, rowBytes }
    if (first === last) return [await keep(first, rows)]
    const partitioned = {
      ...rows,
      ordered: true,
      mode,
      countOf: (partition: string) => rowsByPartition.get(partition)!,
      queries: (copy: (select: string) => Promise<void>) => copy(rows.select),
    }
    return withPartitions(runtime, partitioned, written =>
      mapSettled([...written].sort(), FILES_AT_ONCE, ([partition, file]) => keep(partition, file)),
    )
  })
  return kept.flat()
}
