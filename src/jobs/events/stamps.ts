import type { TableView } from '../../table/table.js'

/** A time as it stands in file names. */
export function fileStamp(ms: number): string {
  return new Date(ms).toISOString().replace(/[:.]/g, '-')
}

/** The time in a name that ends in `_<stamp>.parquet`, or NaN. */
export function stampOf(key: string): number {
  const [, day, hour, minute, second, ms] = /_(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)-(\d{3})Z\.parquet$/.exec(key) ?? []
  return day ? Date.parse(`${day}T${hour}:${minute}:${second}.${ms}Z`) : NaN
}

/** Hands out the present time, or a later one where that is needed to follow every stamp of a dataset. */
export function stampsAfter(table: TableView): () => number {
  let lastMs = 0
  for (const [path] of table.files()) lastMs = Math.max(lastMs, stampOf(path) || 0)
  return () => (lastMs = Math.max(Date.now(), lastMs + 1))
}
