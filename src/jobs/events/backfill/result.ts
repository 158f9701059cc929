// What a shard records once all its files are there.
import type { Column } from '../../../schema/column.js'
import type { Matched } from '../../../sources/json/input/option-checks.js'
import type { RedactionFindings } from '../../../sources/json/redaction-report.js'
import type { Runs } from '../../../stored/runs.js'
import type { Findings } from './columns.js'

/** A file in the run's folder. A share's rows are cut into numbered batches, and each has a file for each partition. */
export interface ShareFile {
  name: string
  batch: number
  partition: string
  rows: number
  bytes: number
  crc32: number
  revision?: string
}

/** What the scan of a share has found. */
export interface ShareFindings extends Findings {
  redacted: RedactionFindings
  matched?: Matched
  keptOut: number
}

export interface ShareResult extends ShareFindings {
  rescued: number
  /** Those of its files, as their footers have them. */
  columns: Column[]
  nullKeys?: string[]
  files: ShareFile[]
}

/** What has been observed in a column has sets, maps and infinity, which JSON lacks. */
function replacer(_: string, value: unknown): unknown {
  if (value instanceof Set) return { $set: [...value] }
  if (value instanceof Map) return { $map: [...value] }
  return value === Infinity ? { $infinity: true } : value
}

function reviver(_: string, value: Record<string, never> | null): unknown {
  if (value?.$set) return new Set(value.$set)
  if (value?.$map) return new Map(value.$map)
  return value?.$infinity ? Infinity : value
}

export const readResult = <T extends Findings = ShareResult>(runs: Runs, key: string): Promise<T | undefined> =>
  runs.read(key, reviver)

/** Says whether it is the first at its key. */
export const recordResult = (runs: Runs, key: string, result: Findings): Promise<boolean> =>
  runs.record(key, result, replacer)
