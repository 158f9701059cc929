import type { Progress, ProgressView } from '../../monitor/progress.js'
import type { Batch } from '../../parquet/feed.js'
import type { TableInfo } from '../../sources/postgres/describe.js'
import { labelOf } from '../../sources/postgres/tables.js'

/** Counts the rows that are read from a table, and shows how far that has come. */
export class TableProgress {
  rows: number = 0
  private readonly progress: Progress
  private readonly expected: number

  /** `share` is how much of the table is going to be read, or 0 if that is not known. */
  constructor(view: ProgressView, table: TableInfo, share: number = 1) {
    this.progress = view(labelOf(table), 'row')
    this.expected = table.estimatedRows * share
  }

  readonly onBatch = ({ rows }: Batch): void => {
    this.rows += rows
    // the server's count is an estimate
    this.progress.update(this.rows, this.expected > 0 ? Math.min(this.rows / this.expected, 0.99) : undefined)
  }

  stop(): void {
    this.progress.stop()
  }
}
