// The names of an archive's folders and files.
import type { SourceTable } from '../../../sources/postgres/tables.js'
import { safeName } from '../../../store/store.js'
import { type Span, UNDATED } from './windows.js'

export const PARTITION_KEYS = ['table', 'year', 'month', 'day']
export const SYNC_PARTITIONS = ['day', 'month', 'year', 'none'] as const
export type SyncPartition = (typeof SYNC_PARTITIONS)[number]
export const SUPERSEDED_FOLDER = '_superseded'

const DEPTHS: Record<SyncPartition, number> = { none: 0, year: 1, month: 2, day: 3 }
const FILE = /^(?:(?:year|month|day)=[^/]+\/)*(?:keys_)?(-?\d+)_(-?\d+)(?:_\d+)?\.parquet$/

export const padded = (value: number, width: number): string =>
  (value < 0 ? '-' : '') + String(Math.abs(value)).padStart(width, '0')

/** The name of a table in its folder and in the metrics. */
export function archiveName({ schema, name }: SourceTable): string {
  return schema === 'public' ? name : `${schema}.${name}`
}

export function tableFolder({ schema, name }: SourceTable): string {
  // the dot that follows a schema must be the only one, or two tables could share a folder
  const encode = (text: string): string => safeName(`x${text}`).slice(1).replaceAll('.', '%2E')
  return `table=${schema === 'public' ? '' : `${encode(schema)}.`}${encode(name)}`
}

/** The path of a file of a span of time, without its extension. An undated file is named by when it was written, twice. */
export function timePath({ start, end }: Span, partitionBy: SyncPartition, nowMs: number): string {
  const date = new Date(start)
  const isUndated = start === UNDATED.start
  const values = isUndated ? [0, 0, 0] : [date.getUTCFullYear(), date.getUTCMonth() + 1, date.getUTCDate()]
  const folders = values
    .slice(0, DEPTHS[partitionBy])
    .map((value, index) => `${PARTITION_KEYS[index + 1]}=${padded(value, index === 0 ? 4 : 2)}`)
  return [...folders, isUndated ? `${nowMs}_${nowMs}` : `${start}_${end}`].join('/')
}

export const keysPath = ({ start, end }: Span): string => `keys_${start}_${end}`

/** The first of `stem.parquet`, `stem_2.parquet` and so on that is not taken. */
export function freePath(stem: string, isTaken: (path: string) => boolean): string {
  let path = `${stem}.parquet`
  for (let number = 2; isTaken(path); number++) path = `${stem}_${number}.parquet`
  return path
}

/** The span in a path of the layout, or undefined if the path is of another kind. */
export function spanOf(path: string): Span | undefined {
  const [, start, end] = FILE.exec(path) ?? []
  if (!start) return undefined
  return start === end ? UNDATED : { start: Number(start), end: Number(end) }
}

/** Whether a file lies where format 1 put undated rows. With such a folder, pandas cannot read the table. */
export const isInNullFolder = (path: string): boolean => path.includes('=__HIVE_DEFAULT_PARTITION__/')
