import { quoted } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { literal } from '../../../parquet/sql.js'
import type { StagedRows } from '../../../run/files.js'
import { partitionColumns, withPartitions } from '../../../run/partition.js'
import type { Runtime } from '../../../run/runtime.js'
import type { EventLine, Origin } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { Spooled, SPOOLED_ENVELOPE } from '../../../sources/json/scan/task.js'
import { DirectFiles } from '../../../spool/direct-file.js'
import type { Spool } from '../../../spool/spool.js'
import type { SpooledRows } from '../../../spool/spooled-rows.js'
import { idColumns, idsPath } from '../../../table/event-ids.js'
import type { Descriptor, TableFooter } from '../../../table/state/entries.js'
import type { Transaction } from '../../../table/transaction.js'
import { rollPath } from './layout.js'
import { planGroups } from './partition-groups.js'

const FILES_AT_ONCE = 16

/** The events that wait for a dataset's next files. */
export class Roll {
  rows: number = 0
  /** How many events were left out, since they have been erased. */
  keptOut: number = 0
  /** Their number by origin key. */
  readonly counts: Map<string, { origin: Origin; rows: number }> = new Map()
  /** The line of each, if the input has lines. */
  private readonly lines: number[] = []

  constructor(
    readonly spool: Spool,
    private readonly descriptor: Descriptor,
    private readonly placeOfLine?: PlaceOf,
  ) {}

  add(event: EventLine, key: string): void {
    const { origin, line } = event
    this.spool.add(event)
    if (this.placeOfLine) this.lines.push(line)
    this.rows++
    const count = this.counts.get(key)
    if (count) count.rows++
    else this.counts.set(key, { origin, rows: 1 })
  }

  /** Names a row in a message: by its line if the input has lines, and otherwise by its id. */
  async placeOf(row: number, spooled: SpooledRows, runtime: Runtime): Promise<string> {
    if (this.placeOfLine) return this.placeOfLine(this.lines[row])
    const { files } = this.spool
    const rows = `${spooled.select([], files, [idColumns(SPOOLED_ENVELOPE)])} WHERE ${spooled.position(files)} = ${row}`
    const [id] = await (await runtime.engine()).firstRow(['id'], `FROM (${rows})`)
    return `the event ${quoted(id!.slice(0, 100))}`
  }

  /** Adds one file for each partition to a transaction, and the events' ids if the files have no envelope. */
  async write(transaction: Transaction, spooled: SpooledRows, stampMs: number): Promise<StagedRows[]> {
    const { descriptor, spool } = this
    const footer = transaction.footer({ nullKeys: spooled.nullKeys })
    const direct = DirectFiles.of(transaction.table.runtime, spooled, footer)
    const staged = await (direct
      ? mapSettled([...direct.partitions.keys()].sort(), FILES_AT_ONCE, partition =>
          transaction.add(rollPath(descriptor, stampMs, partition), direct.source(partition)),
        )
      : this.writeSorted(transaction, spooled, footer, stampMs))
    if (!spool.options.keepsEnvelope) {
      const select = spooled.select([], spool.files, [idColumns(SPOOLED_ENVELOPE)])
      await transaction.addDocument(idsPath(stampMs), { select, footer: { columns: [] } })
    }
    return staged
  }

  /** Has DuckDB sort the rows by partition and write them. */
  private async writeSorted(
    transaction: Transaction,
    spooled: SpooledRows,
    footer: TableFooter,
    stampMs: number,
  ): Promise<StagedRows[]> {
    const { descriptor, spool } = this
    const rowsByPartition = new Map<string, number>()
    for (const { origin, rows } of this.counts.values()) {
      const partition = origin.bucket.slice(0, spool.options.partitionDigits)
      rowsByPartition.set(partition, (rowsByPartition.get(partition) ?? 0) + rows)
    }
    const { groups, atOnce, mode } = planGroups(rowsByPartition, spooled, footer.columns.length)
    const staged = await mapSettled(groups, atOnce, async group => {
      const { first, last } = group
      const files = groups.length > 1 ? spooled.filesWith(group) : spool.files
      const filter =
        groups.length > 1 ? ` WHERE ${Spooled.partition} BETWEEN ${literal(first)} AND ${literal(last)}` : ''
      const more = first === last ? [] : partitionColumns(Spooled.partition, spooled.position(files))
      const rows = { select: spooled.select(footer.columns, files, more) + filter, footer, rowBytes: spool.rowBytes }
      if (first === last) return [await transaction.add(rollPath(descriptor, stampMs, first), rows)]
      const partitioned = {
        ...rows,
        ordered: true,
        mode,
        countOf: (partition: string) => rowsByPartition.get(partition)!,
        queries: (copy: (select: string) => Promise<void>) => copy(rows.select),
      }
      return withPartitions(transaction.table.runtime, partitioned, written =>
        mapSettled([...written].sort(), FILES_AT_ONCE, ([partition, file]) =>
          transaction.add(rollPath(descriptor, stampMs, partition), file),
        ),
      )
    })
    return staged.flat()
  }
}
