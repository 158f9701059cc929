// The declarations name types of Node and pg, which is why those are dependencies of the package.
/// <reference types="node" preserve="true" />
import type { CatOptions, CatResult } from './jobs/cat.js'
import type { CompactOptions, CompactResult } from './jobs/compact.js'
import type { SyncOptions } from './jobs/database/archive/sync.js'
import type { MirrorOptions, MirrorResult } from './jobs/database/mirror/mirror.js'
import type { PurgeOptions } from './jobs/database/purge/options.js'
import type { PurgeResult } from './jobs/database/purge/result.js'
import type { RestoreOptions, RestoreResult } from './jobs/database/restore/options.js'
import type { SyncResult } from './jobs/database/result.js'
import type { SnapshotOptions } from './jobs/database/snapshot/options.js'
import type { SnapshotResult } from './jobs/database/snapshot/snapshot.js'
import type { EraseOptions } from './jobs/erase/erase.js'
import type { EraseResult } from './jobs/erase/result.js'
import type { InspectOptions, InspectResult } from './jobs/inspect.js'
import type { VerifyResult } from './jobs/verify/verdict.js'
import type { VerifyOptions } from './jobs/verify/verify.js'
import { type BasicLogger, libraryLogger } from './monitor/logger.js'

export type { CatOptions, CatResult, CompactOptions, CompactResult, EraseOptions, EraseResult }
export type { InspectOptions, InspectResult, VerifyOptions, VerifyResult }
export type { MirrorOptions, MirrorResult, SnapshotOptions, SnapshotResult, SyncOptions, SyncResult }
export type { PurgeOptions, PurgeResult, RestoreOptions, RestoreResult }
export { IncompletePurge } from './jobs/database/purge/result.js'
export { EventError, ExportError, LeaseError, OutageError, UsageError } from './common/errors.js'
export { IncompleteErasure, type Receipt } from './jobs/erase/result.js'
export type { ColumnReport } from './spool/columns.js'
export type { EventResult, OutputReport, ShardReport, WriteOptions } from './jobs/events/options.js'
export { ExportParquetService, type ServiceOptions, type SourceEvent, type StreamFlags } from './jobs/events/service.js'
export { type EventOptions, exportEvents } from './jobs/events/export-events.js'
export type { BasicLogger as Logger } from './monitor/logger.js'
export type { Compression, WrittenFile } from './run/files.js'
export type { FormatName as Format } from './table/formats/options.js'
export type { S3Options } from './store/s3-client.js'

/** Does what `postgres snapshot` does. */
export async function snapshotPostgres(options: SnapshotOptions, logger?: BasicLogger): Promise<SnapshotResult> {
  return (await import('./jobs/database/snapshot/snapshot.js')).runSnapshot(options, libraryLogger(logger))
}

/** Does what `postgres sync` does. Without `once` it runs until `signal` aborts. */
export async function syncPostgres(options: SyncOptions, logger?: BasicLogger): Promise<SyncResult> {
  return (await import('./jobs/database/archive/sync.js')).runSync(options, libraryLogger(logger))
}

/** Does what `postgres mirror` does. Without `once` it runs until `signal` aborts. */
export async function mirrorPostgres(options: MirrorOptions, logger?: BasicLogger): Promise<MirrorResult> {
  return (await import('./jobs/database/mirror/mirror.js')).runMirror(options, libraryLogger(logger))
}

/** Does what `postgres purge` does. If a row that was asked for stays, it rejects with an `IncompletePurge`. */
export async function purgePostgres(options: PurgeOptions, logger?: BasicLogger): Promise<PurgeResult> {
  return (await import('./jobs/database/purge/purge.js')).runPurge(options, libraryLogger(logger))
}

/** Does what `postgres restore` does. */
export async function restorePostgres(options: RestoreOptions, logger?: BasicLogger): Promise<RestoreResult> {
  return (await import('./jobs/database/restore/restore.js')).runRestore(options, libraryLogger(logger))
}

/** Does what `verify` does. A difference does not reject: `equal` is then false. */
export async function verify(path: string, options: VerifyOptions = {}, logger?: BasicLogger): Promise<VerifyResult> {
  return (await import('./jobs/verify/verify.js')).runVerify(path, options, libraryLogger(logger))
}

/** Does what `cat` does. */
export async function cat(path: string, options: CatOptions = {}, logger?: BasicLogger): Promise<CatResult> {
  return (await import('./jobs/cat.js')).runCat(path, options, libraryLogger(logger))
}

/** Does what `inspect` does. */
export async function inspect(
  path: string,
  options: InspectOptions = {},
  logger?: BasicLogger,
): Promise<InspectResult> {
  return (await import('./jobs/inspect.js')).runInspect(path, options, libraryLogger(logger))
}

/** Does what `compact` does. */
export async function compact(
  path: string,
  options: CompactOptions = {},
  logger?: BasicLogger,
): Promise<CompactResult> {
  return (await import('./jobs/compact.js')).runCompact(path, options, libraryLogger(logger))
}

/** Does what `erase` does. */
export async function erase(path: string, options: EraseOptions, logger?: BasicLogger): Promise<EraseResult> {
  return (await import('./jobs/erase/erase.js')).runErase(path, options, libraryLogger(logger))
}
