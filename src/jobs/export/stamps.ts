/** A time as it stands in file names. */
export function fileStamp(ms: number): string {
  return new Date(ms).toISOString().replace(/[:.]/g, '-')
}

/** The time in a name that ends in `_<stamp>.parquet`, or NaN. */
export function stampOf(key: string): number {
  const [, day, hour, minute, second, ms] = /_(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)-(\d{3})Z\.parquet$/.exec(key) ?? []
  return day ? Date.parse(`${day}T${hour}:${minute}:${second}.${ms}Z`) : NaN
}
