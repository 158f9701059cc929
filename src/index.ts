// The declarations name types of Node and pg, which is why those are dependencies of the package.
/// <reference types="node" preserve="true" />
import { type BasicLogger, libraryLogger } from './monitor/logger.js'
import type { SnapshotOptions, SnapshotResult } from './jobs/snapshot/snapshot.js'
import type { SyncResult } from './jobs/sync/result.js'
import type { SyncOptions } from './jobs/sync/sync.js'

export type { SnapshotOptions, SnapshotResult, SyncOptions, SyncResult }
export { EventError, ExportError, LeaseError, OutageError, UsageError } from './common/errors.js'
export type { ColumnReport } from './sources/json/columns.js'
export type { EventResult, OutputReport, WriteOptions } from './jobs/export/options.js'
export { ExportParquetService, type ServiceOptions, type SourceEvent, type StreamFlags } from './jobs/export/service.js'
export { type EventOptions, exportEvents } from './jobs/export/export-events.js'
export type { BasicLogger as Logger } from './monitor/logger.js'
export type { Compression, WrittenFile } from './parquet/output.js'
export type { S3Options } from './store/s3-client.js'

/** Does what `postgres snapshot` does. */
export async function snapshotPostgres(options: SnapshotOptions, logger?: BasicLogger): Promise<SnapshotResult> {
  return (await import('./jobs/snapshot/snapshot.js')).runSnapshot(options, libraryLogger(logger))
}

/** Does what `postgres sync` does. Without `once` it runs until `signal` aborts. */
export async function syncPostgres(options: SyncOptions, logger?: BasicLogger): Promise<SyncResult> {
  return (await import('./jobs/sync/sync.js')).runSync(options, libraryLogger(logger))
}
