import { adaptLogger, type BasicLogger } from './monitor/logger.js'
import type { SnapshotOptions, SnapshotResult } from './postgres/snapshot/snapshot.js'
import type { SyncOptions, SyncResult } from './postgres/sync/sync.js'

export type { SnapshotOptions, SnapshotResult, SyncOptions, SyncResult }
export { ExportError, LeaseError, OutageError, UsageError } from './common/errors.js'
export type { ColumnReport } from './events/columns.js'
export type { EventResult, OutputReport, WriteOptions } from './events/options.js'
export { ExportParquetService, type ServiceOptions, type SourceEvent, type StreamFlags } from './events/service.js'
export { type EventOptions, exportEvents } from './export-events.js'
export type { BasicLogger as Logger } from './monitor/logger.js'
export type { Compression, WrittenFile } from './parquet/output.js'
export type { S3Options } from './store/s3-client.js'

/** Does what `postgres snapshot` does. */
export async function snapshotPostgres(options: SnapshotOptions, logger: BasicLogger): Promise<SnapshotResult> {
  return (await import('./postgres/snapshot/snapshot.js')).runSnapshot(options, adaptLogger(logger))
}

/** Does what `postgres sync` does. Without `once` it runs until `signal` aborts. */
export async function syncPostgres(options: SyncOptions, logger: BasicLogger): Promise<SyncResult> {
  return (await import('./postgres/sync/sync.js')).runSync(options, adaptLogger(logger))
}
