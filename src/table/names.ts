// The names that the product gives its files.
import { posix } from 'node:path'

import { type Span, UNDATED } from '../common/spans.js'

const STAMPED = /([^/]*)_(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)-(\d{3})Z\.parquet$/
const SPANNED = /^(?:(?:year|month|day)=[^/]+\/)*(?:keys_)?(-?\d+)_(-?\d+)(?:_\d+)?\.parquet$/

/** A time as it stands in the names of files of events. */
export const fileStamp = (ms: number): string => new Date(ms).toISOString().replace(/[:.]/g, '-')

export const stampedName = (prefix: string, stampMs: number): string => `${prefix}_${fileStamp(stampMs)}.parquet`

/** The time in a stamped name, or NaN. */
export function stampOf(path: string): number {
  const [, , day, hour, minute, second, ms] = STAMPED.exec(path) ?? []
  return day ? Date.parse(`${day}T${hour}:${minute}:${second}.${ms}Z`) : NaN
}

export const prefixOf = (path: string): string | undefined => STAMPED.exec(path)?.[1]

/** The name of an archive's file, without its extension. An undated one is named by when it was written, twice. */
export function spanStem({ start, end }: Span, isByKeys: boolean, nowMs: number): string {
  return start === UNDATED.start ? `${nowMs}_${nowMs}` : `${isByKeys ? 'keys_' : ''}${start}_${end}`
}

/** The span in the path of an archive's file, or undefined for any other path. */
export function spanOf(path: string): Span | undefined {
  const [, start, end] = SPANNED.exec(path) ?? []
  if (!start) return undefined
  return start === end ? UNDATED : { start: Number(start), end: Number(end) }
}

/** The name of a file of a snapshot or a mirror. */
export function partName(startedMs: number, index: number): string {
  return `part-${new Date(startedMs).toISOString().replace(/[-:.]/g, '')}-${String(index).padStart(5, '0')}.parquet`
}

export const isPartName = (path: string): boolean => /^part-\d{8}T\d{9}Z-\d{5,}\.parquet$/.test(path)

/** The first of `stem.parquet`, `stem_2.parquet` and so on that is not taken. */
export function freePath(stem: string, isTaken: (path: string) => boolean): string {
  let path = `${stem}.parquet`
  for (let number = 2; isTaken(path); number++) path = `${stem}_${number}.parquet`
  return path
}

/** A name as it was before it became part of a folder's, in any format. */
export const decodedName = (text: string): string =>
  text.replace(/[%=]([\dA-F]{2})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))

/** The table that an archive's folder is named for. */
export function nameInFolder(folder: string): { schema: string; name: string } | undefined {
  const [, schema = 'public', name] = /^table=(?:([^.]*)\.)?([^.]*)$/s.exec(posix.basename(folder)) ?? []
  return name === undefined ? undefined : { schema: decodedName(schema), name: decodedName(name) }
}
