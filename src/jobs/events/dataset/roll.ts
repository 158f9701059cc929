import { quoted } from '../../../common/errors.js'
import type { StagedRows } from '../../../run/files.js'
import type { Runtime } from '../../../run/runtime.js'
import type { EventLine, Origin } from '../../../sources/json/event-line.js'
import type { PlaceOf } from '../../../sources/json/line-events.js'
import { SPOOLED_ENVELOPE } from '../../../sources/json/scan/task.js'
import type { Spool } from '../../../spool/spool.js'
import type { SpooledRows } from '../../../spool/spooled-rows.js'
import { idColumns, idsPath } from '../../../table/event-ids.js'
import type { Descriptor } from '../../../table/state/entries.js'
import type { Transaction } from '../../../table/transaction.js'
import { rollPath } from '../layout.js'
import { writePartitions } from '../partition-files.js'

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
    const staged = await writePartitions(transaction.table.runtime, spooled, spool.files, footer, (partition, source) =>
      transaction.add(rollPath(descriptor, stampMs, partition), source),
    )
    if (!spool.options.keepsEnvelope) {
      const select = spooled.select([], spool.files, [idColumns(SPOOLED_ENVELOPE)])
      await transaction.addDocument(idsPath(stampMs), { select, footer: { columns: [] } })
    }
    return staged
  }
}
