import bytes from 'bytes'
import parse from 'parse-duration'

import { quoted, UsageError } from './errors.js'

export const MIB = 1024 * 1024
export const HOUR_MS = 3_600_000
export const DAY_MS = 24 * HOUR_MS
export const DEFAULT_FILE_BYTES = 128 * MIB

/** parse-duration finds a duration in any text with a digit, a cron expression too, so the form is checked first. */
export function isDuration(text: string): boolean {
  return /^(0|(\d+(\.\d+)?\s*(ms|s|sec|m|min|h|d|w|mo|y)\s*)+)$/.test(text.trim())
}

/** Milliseconds in a duration such as `90s` or `1h30m`. A number is taken as milliseconds. */
export function durationMs(value: string | number, flag: string, leastMs: number = 0): number {
  const ms = typeof value === 'number' ? value : isDuration(value) ? parse(value) : null
  if (ms !== null && ms >= leastMs) return ms
  throw new UsageError(
    `${flag} takes a duration${leastMs ? ' above zero' : ''} such as 30s, 5min or 1h, not ${quoted(String(value))}.`,
  )
}

/** Bytes in a size such as `52428800` or `128MB`. */
export function sizeBytes(value: string | number, flag: string): number {
  // `bytes` reads a text that it does not know, such as 128MiB or 128M, as 128 bytes
  const size = /^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?$/i.exec(String(value).trim())
  const count = size && bytes.parse(size[2] ? `${size[1]}${size[2]}b` : size[1])
  if (count) return count
  throw new UsageError(`${flag} takes a size such as 52428800 or 128MB, not ${quoted(String(value))}.`)
}

export function formatBytes(count: number): string {
  return bytes.format(count, { decimalPlaces: 1, unitSeparator: ' ' }) ?? '0 B'
}

export function formatCount(count: number, noun?: string): string {
  const digits = String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',')
  return noun ? `${digits} ${noun}${count === 1 ? '' : 's'}` : digits
}
