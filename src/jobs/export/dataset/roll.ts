import { mapSettled } from '../../../common/tasks.js'
import type { Output, StagedRows } from '../../../parquet/output.js'
import { partitionColumns, withPartitions } from '../../../parquet/partition.js'
import { literal } from '../../../parquet/sql.js'
import type { Origin } from '../../../sources/json/event-line.js'
import { STAGED_ENVELOPE, STAGED_PARTITION } from '../../../sources/json/scan/task.js'
import type { Staging } from '../../../sources/json/spool.js'
import { IdSet } from './id-set.js'
import type { DatasetFooter, Layout } from './layout.js'
import { planGroups } from './partition-groups.js'
import { idColumns } from './published-ids.js'

/** The events staged for a dataset's next files. */
export class Roll {
  readonly ids: IdSet = new IdSet()
  /** Their number by origin key. */
  readonly counts: Map<string, { origin: Origin; rows: number }> = new Map()

  constructor(
    readonly staging: Staging,
    private readonly output: Output,
    private readonly layout: Layout,
  ) {}

  /** Writes one file for each partition and leaves them staged in `folder`. */
  async stageFiles(footer: DatasetFooter, stampMs: number, folder: string): Promise<StagedRows[]> {
    const { output, layout, staging } = this
    const envelope = !layout.identity.payloadOnly
    const rowsByPartition = new Map<string, number>()
    for (const { origin, rows } of this.counts.values()) {
      const partition = origin.bucket.slice(0, layout.partitionDigits)
      rowsByPartition.set(partition, (rowsByPartition.get(partition) ?? 0) + rows)
    }
    const { groups, atOnce, threads } = planGroups(rowsByPartition, staging, footer.columns.length)
    const staged = await mapSettled(groups, atOnce, async ({ first, last }) => {
      const only = layout.partitionDigits > 0 ? { first, last } : undefined
      const filter =
        groups.length > 1 ? ` WHERE ${STAGED_PARTITION} BETWEEN ${literal(first)} AND ${literal(last)}` : ''
      const more = first === last ? [] : partitionColumns(STAGED_PARTITION, staging.position(only))
      const rows = {
        select: staging.select(footer.columns, envelope, more, only) + filter,
        footer,
        rowBytes: staging.rowBytes,
      }
      if (first === last) return [await output.stage(layout.dataKey(stampMs, first), rows, folder)]
      return withPartitions(output, { ...rows, ordered: true, threads, queries: copy => copy(rows.select) }, files =>
        mapSettled([...files].sort(), 16, ([partition, file]) =>
          output.stageLocal(layout.dataKey(stampMs, partition), file, folder),
        ),
      )
    })
    return staged.flat()
  }

  /** Writes the events' ids, for a dataset whose files have no envelope. */
  async stageIds(stampMs: number, folder: string): Promise<StagedRows> {
    const select = this.staging.select([], false, [idColumns(STAGED_ENVELOPE)])
    return this.output.stage(this.layout.idsKey(stampMs, ''), { select, footer: { columns: [] } }, folder)
  }
}
