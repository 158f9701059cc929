// The Hive folders that divide a table by time, such as `year=2025/month=06`.
import { ALL_TIME, type Span, UNDATED } from './spans.js'

const PARTITION_KEYS = ['year', 'month', 'day', 'hour'] as const
export type PartitionUnit = (typeof PARTITION_KEYS)[number]

/** Any of the keys, in a regular expression. */
export const ANY_PARTITION_KEY = `(?:${PARTITION_KEYS.join('|')})`
const FOLDER = new RegExp(String.raw`(?<=^|/)(${ANY_PARTITION_KEY})=(-?\d+)(?=/)`, 'g')

/** What `--partition-by` takes. */
export const PARTITION_CHOICES = [...PARTITION_KEYS, 'none'] as const
export type PartitionChoice = (typeof PARTITION_CHOICES)[number]

/** The keys of the folders down to a unit. There are none for any other word. */
export const partitionKeysFor = (unit?: string | null): string[] =>
  PARTITION_KEYS.slice(0, PARTITION_KEYS.indexOf(unit as PartitionUnit) + 1)

/** The folder of a path in its table, which is empty for a file outside any. */
export const partitionOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf('/'), 0))

/** The folder for some values, which start with the year. */
export function partitionFolder(keys: string[], values: (number | string)[]): string {
  const padded = (value: number | string, width: number): string =>
    String(value).replace(/\d+/, digits => digits.padStart(width, '0'))
  return keys.map((key, index) => `${key}=${padded(values[index], index === 0 ? 4 : 2)}`).join('/')
}

/** The folder for the rows at a time. Undated rows have zeros. */
export function partitionAt(keys: string[], ms: number): string {
  const date = new Date(ms)
  const values = [date.getUTCFullYear(), date.getUTCMonth() + 1, date.getUTCDate(), date.getUTCHours()]
  return partitionFolder(keys, ms === UNDATED.start ? [0, 0, 0, 0] : values)
}

/** The keys and values that a file's folders give a reader of a glob. */
export function partitionValuesIn(path: string): [key: string, value: number][] {
  return [...path.matchAll(FOLDER)].map(([, key, value]) => [key, Number(value)])
}

/** The time that a file's folders stand for. It is all time for a file outside any, and for the folder of undated rows. */
export function partitionSpan(path: string): Span {
  const values = partitionValuesIn(path).map(([, value]) => value)
  if (!values[0]) return ALL_TIME
  const at = (step: number): number => {
    const [year, month = 1, day = 1, hour = 0] = values.with(-1, values.at(-1)! + step)
    return new Date(new Date(0).setUTCFullYear(year, month - 1, day)).setUTCHours(hour)
  }
  return { start: at(0), end: at(1) }
}
