import { formatBytes, formatCount } from '../../../common/units.js'
import type { Status } from '../../../monitor/status.js'
import { LISTED_FILES, type WrittenFile } from '../../../run/files.js'
import type { TableView } from '../../../table/table.js'
import { retypedMessage } from '../notices.js'
import type { TypeChange } from '../options.js'
import type { Published } from './dataset.js'

/** Some written files, of which a table's may have lost rows since, or be gone. */
function asTheyAreNow(files: WrittenFile[], table: TableView): WrittenFile[] {
  const present = new Map([...table.files()].map(([path, { rows, bytes }]) => [table.locate(path), { rows, bytes }]))
  return files.flatMap(file =>
    !file.path.startsWith(`${table.locate()}/`)
      ? file
      : present.has(file.path)
        ? { ...file, ...present.get(file.path) }
        : [],
  )
}

/** What a run has published so far. It outlasts the sink, which is made anew after an outage. */
export class Tally {
  rows: number = 0
  rescued: number = 0
  rewritten: number = 0
  keptOut: number = 0
  /** The rows with keys past the limit on columns, by the dataset's folder. */
  readonly overflowed: Map<string, number> = new Map()
  readonly retyped: TypeChange[] = []
  files: WrittenFile[] = []

  constructor(readonly status?: Status) {}

  /** Counts a commit, and reports it in the log and the metrics. */
  count(
    table: TableView,
    { files, rowsByType, rescued, rewritten, keptOut, overflowed, retyped, replaced }: Published,
  ): void {
    const [{ runtime, folder }, { status }] = [table, this]
    this.rewritten += rewritten
    this.overflowed.set(folder, overflowed + (this.overflowed.get(folder) ?? 0))
    this.retyped.push(...retyped)
    for (const change of retyped) runtime.log.warn(retypedMessage(change, runtime.isDry))
    for (const counts of status ? [this, status] : [this]) {
      counts.rescued += rescued
      counts.keptOut += keptOut
    }
    if (status) status.retyped += retyped.length
    if (files.length === 0) return
    const written = files.map(file => runtime.describe(file))
    const total = (field: 'rows' | 'bytes'): number => written.reduce((sum, file) => sum + file[field], 0)
    this.rows += total('rows') - replaced
    this.files = (replaced > 0 ? asTheyAreNow(this.files, table) : this.files).concat(written).slice(-LISTED_FILES)
    status?.published(rowsByType, files.length)
    const what = written.length === 1 ? written[0].path : formatCount(written.length, 'file')
    runtime.log[status ? 'info' : 'debug'](
      `Published ${what}: ${formatCount(total('rows'), 'row')}, ${formatBytes(total('bytes'))}.`,
    )
  }
}
