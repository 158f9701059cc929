// The names that the product gives its files.
import { posix } from 'node:path'

import { ANY_PARTITION_KEY } from '../common/partitions.js'
import { type Span, UNDATED } from '../common/spans.js'

const STAMPED = /([^/]*)_(\d{4}-\d\d-\d\d)T(\d\d)-(\d\d)-(\d\d)-(\d{3})Z\.parquet$/
const SPANNED = new RegExp(String.raw`^(?:${ANY_PARTITION_KEY}=[^/]+/)*(?:keys_)?(-?\d+)_(-?\d+)(?:_\d+)?\.parquet$`)
const STATUS = /(?:_purged-(\d+)-(\d+))?(?:_unsettled-(\d+))?(_outdated)?\.parquet$/

/**
 * What an archive knows of all the rows in a file. It stands in the file's name, where it outlasts the state and where
 * any reader can see it.
 */
export interface RowStatus {
  /** Set if a purge has deleted the rows: when that run started, and the newest column's `since`, which tells the later columns. */
  purge?: { startedMs: number; since: number }
  /** When the run started that was stopped as it deleted or restored them. Only the database knows where they are. */
  unsettledMs?: number
  /** Set if the database has had a row with the same key and an earlier time since. */
  isOutdated?: boolean
}

export function statusOf(path: string): RowStatus {
  const [, startedMs, since, unsettledMs, outdated] = STATUS.exec(path) ?? []
  return {
    ...(startedMs && { purge: { startedMs: Number(startedMs), since: Number(since) } }),
    ...(unsettledMs && { unsettledMs: Number(unsettledMs) }),
    ...(outdated && { isOutdated: true }),
  }
}

/** What a status adds to a name. */
export function statusSuffix({ purge, unsettledMs, isOutdated }: RowStatus): string {
  return [
    purge && `_purged-${purge.startedMs}-${purge.since}`,
    unsettledMs && `_unsettled-${unsettledMs}`,
    isOutdated ? '_outdated' : '',
  ].join('')
}

export const isPurged = ({ path }: { path: string }): boolean => statusOf(path).purge !== undefined

/** The path of an archive's file without its number, status and extension. */
export const stemOf = (path: string): string => path.replace(STATUS, '').replace(/(?<=\d_-?\d+)_\d+$/, '')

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
  const [, start, end] = SPANNED.exec(path.replace(STATUS, '.parquet')) ?? []
  if (!start) return undefined
  return start === end ? UNDATED : { start: Number(start), end: Number(end) }
}

/** The name of a file of a snapshot or a mirror. */
export function partName(startedMs: number, index: number): string {
  return `part-${new Date(startedMs).toISOString().replace(/[-:.]/g, '')}-${String(index).padStart(5, '0')}.parquet`
}

export const isPartName = (path: string): boolean => /^part-\d{8}T\d{9}Z-\d{5,}\.parquet$/.test(path)

/** The first of `stem.parquet`, `stem_2.parquet` and so on that is not taken. */
export function freePath(stem: string, isTaken: (path: string) => boolean, status: RowStatus = {}): string {
  const ending = `${statusSuffix(status)}.parquet`
  let path = stem + ending
  for (let number = 2; isTaken(path); number++) path = `${stem}_${number}${ending}`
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
