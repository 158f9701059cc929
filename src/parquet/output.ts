import { posix } from 'node:path'

import pLimit, { type LimitFunction } from 'p-limit'

import { ExportError, quoted, UsageError } from '../common/errors.js'
import { mapSettled, THREADS } from '../common/tasks.js'
import { removePath, TempFolder } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import type { Logger } from '../monitor/logger.js'
import { Lease } from '../store/lease.js'
import { openStore } from '../store/open.js'
import type { S3Options } from '../store/s3-client.js'
import type { Staged, Store } from '../store/store.js'
import type { Engine } from './engine.js'
import { type Footer, FOOTER_FORMAT, FOOTER_KEY } from './footer.js'
import { SLOT_BYTES } from './sizes.js'
import { literal } from './sql.js'

export const COMPRESSIONS = ['zstd', 'snappy', 'gzip', 'none'] as const
export type Compression = (typeof COMPRESSIONS)[number]

export const ROW_GROUP_BYTES = 12 * MIB
/** A result lists no more files than this, so that a run of months keeps its size. */
export const LISTED_FILES = 100_000
/** Many sparse columns need short row groups too. */
const ROW_GROUP_SLOT_BYTES = 32 * MIB
/** A plain write cannot spill, so one whose rows have not been measured gets room for large ones. */
const UNKNOWN_ROW_BYTES = 64 * MIB
const ROW_GROUP_ROWS = 122_880
/**
 * Rows are sparse if their slots take this many times their own size. An ordered write of those on several threads falls
 * behind its input, by up to 4 MB for each column and thread.
 */
const SPARSE_FROM = 4
/** Each query holds one of Node's four pool threads, and file operations need the last. */
export const QUERIES_AT_ONCE = 3
const CODECS: Record<Compression, string> = {
  zstd: 'zstd, COMPRESSION_LEVEL 1',
  snappy: 'snappy',
  gzip: 'gzip',
  none: 'uncompressed',
}

type Content = 'events' | 'snapshot' | 'sync'

export interface OutputOptions {
  /** A folder or `s3://bucket/prefix`. Default `./exports`. */
  outputDir?: string
  compression?: Compression
  s3?: S3Options
  /** Aborting it fails the export at once. What has not been committed is not published. */
  signal?: AbortSignal
}

export interface WrittenFile {
  path: string
  rows: number
  bytes: number
}

/** The rows of a file to write. */
export interface Rows {
  select: string
  footer: Footer
  /** The memory that a row takes, at most, on average over a stretch of rows. It sizes the row groups of an ordered file. */
  rowBytes?: number
  /** Sizes the row groups of an unordered file. */
  groupBytes?: number
  /** The likely number of rows in a file, if it may be small. */
  count?: number
  /** Keeps the write on one thread. */
  threads?: 1
}

export type StagedRows = Staged & { rows: number }

/** A finished file in the temporary folder. */
export interface LocalFile {
  file: string
  rows: number
}

/** Where one run writes, and the one place that makes Parquet files for it. */
export class Output {
  readonly lease: Lease
  private readonly engines: Map<number, Promise<Engine>> = new Map()
  private readonly queries: LimitFunction = pLimit(QUERIES_AT_ONCE)

  private constructor(
    readonly store: Store,
    readonly root: string,
    readonly temp: TempFolder,
    readonly log: Logger,
    private readonly compression: Compression,
    private readonly content: Content,
    readonly signal: AbortSignal,
  ) {
    this.lease = new Lease(store, log, signal)
    signal.addEventListener('abort', this.interrupt)
  }

  /** Events keep their order and default to zstd. Table rows have no order and default to snappy. */
  static async open(options: OutputOptions, content: Content, log: Logger): Promise<Output> {
    const { outputDir = './exports', compression = content === 'events' ? 'zstd' : 'snappy', s3 = {} } = options
    if (!COMPRESSIONS.includes(compression))
      throw new UsageError(`Compression is one of ${COMPRESSIONS.join(', ')}, not ${quoted(compression)}.`)
    const temp = await TempFolder.create()
    try {
      const { store, root } = await openStore(outputDir, s3, temp)
      return new Output(store, root, temp, log, compression, content, options.signal ?? new AbortController().signal)
    } catch (error) {
      await temp.remove()
      throw error
    }
  }

  /** Starts opening DuckDB, which takes a while on another thread. A failure shows at its first use. */
  warmUp(threads?: 1): void {
    this.engine(threads).catch(() => {})
  }

  /** The run's DuckDB or, given 1, one whose queries each stay on one thread, which suits many small ones side by side. */
  async engine(only?: 1): Promise<Engine> {
    this.signal.throwIfAborted()
    // a snapshot is written while it is decoded, and idle DuckDB threads would spin on the cores needed for that
    const threads = only ?? (this.content === 'snapshot' ? Math.ceil(THREADS / 2) : THREADS)
    if (!this.engines.has(threads)) {
      const opening = import('./engine.js').then(({ Engine }) =>
        Engine.open(this.temp, this.content === 'events', threads, this.queries),
      )
      this.engines.set(threads, opening)
    }
    return this.engines.get(threads)!
  }

  /** Writes rows to a local path or a pipe, and returns their number. */
  async copy(rows: Rows, path: string): Promise<number> {
    const {
      footer: { columns },
      rowBytes = UNKNOWN_ROW_BYTES,
    } = rows
    const isSparse = columns.length * SLOT_BYTES > rowBytes * SPARSE_FROM
    const engine = await this.engine(isSparse ? 1 : rows.threads)
    return engine.withRoom(columns.length, rowBytes, () => engine.run(this.copySql(rows, path, 'USE_TMP_FILE false')))
  }

  /** Writes rows to the store, where they stay invisible until published. `folder` is where they wait on a disk. */
  async stage(key: string, rows: Rows, folder: string, holdBytes: number = 0): Promise<StagedRows> {
    let count = 0
    const staged = await this.store.stage(
      key,
      {
        holdBytes,
        write: async path => {
          count = await this.copy(rows, path)
        },
      },
      folder,
    )
    return { ...staged, rows: count }
  }

  /** Moves a file from the temporary folder to the store, as `stage` leaves it. */
  async stageLocal(key: string, { file, rows }: LocalFile, folder: string): Promise<StagedRows> {
    return { ...(await this.store.stage(key, { file }, folder)), rows }
  }

  /** Runs a task on local copies of stored files, leaving out those that are gone. It also gets the keys of the others. */
  async withFiles<T>(keys: string[], task: (paths: string[], found: string[]) => Promise<T>): Promise<T> {
    const paths = keys.map(() => this.temp.path())
    try {
      const fetched = await mapSettled(keys.keys(), 8, index => this.store.fetch(keys[index], paths[index]))
      const present = (list: string[]): string[] => list.filter((_, index) => fetched[index])
      return await task(present(paths), present(keys))
    } finally {
      await Promise.all(paths.map(removePath))
    }
  }

  /** Writes and publishes files that no journal records, all of them or, if staging one fails, none. */
  async publishAll(outputs: { key: string; rows: Rows }[]): Promise<WrittenFile[]> {
    const files: StagedRows[] = []
    // publishing several files is not atomic, so it must stay short
    const holdBytes = outputs.length > 1 ? MIB : Infinity
    try {
      await mapSettled(outputs, QUERIES_AT_ONCE, async ({ key, rows }) =>
        files.push(await this.stage(key, rows, posix.dirname(key), holdBytes)),
      )
      this.signal.throwIfAborted()
      const [lost] = await this.store.publish(files)
      if (lost) throw new ExportError(`${this.store.locate(lost.key)} was removed while it was written. Run again.`)
    } catch (error) {
      await Promise.allSettled(files.map(file => this.store.discard(file)))
      throw error
    }
    return files.map(file => this.describe(file))
  }

  describe({ key, rows, bytes }: StagedRows): WrittenFile {
    return { path: this.store.locate(key), rows, bytes }
  }

  async close(): Promise<void> {
    this.signal.removeEventListener('abort', this.interrupt)
    await this.eachEngine(engine => engine.close())
    await this.lease.release()
    this.store.close()
    await this.temp.remove()
  }

  private readonly interrupt = (): void => void this.eachEngine(engine => engine.interrupt(this.signal.reason))

  private async eachEngine(step: (engine: Engine) => unknown): Promise<void> {
    await Promise.all([...this.engines.values()].map(opening => opening.then(step, () => {})))
  }

  /** The statement that writes rows, with further options. */
  copySql(
    { select, footer, rowBytes = 1, groupBytes = ROW_GROUP_BYTES, count = Infinity }: Rows,
    path: string,
    extra: string,
  ): string {
    const slotBytes = SLOT_BYTES * footer.columns.length
    const groupRows = Math.ceil(Math.min(ROW_GROUP_BYTES / rowBytes, ROW_GROUP_SLOT_BYTES / slotBytes, ROW_GROUP_ROWS))
    const options = [
      'FORMAT parquet',
      `COMPRESSION ${CODECS[this.compression]}`,
      this.content === 'events' ? `ROW_GROUP_SIZE ${groupRows}` : `ROW_GROUP_SIZE_BYTES ${groupBytes}`,
      // larger dictionaries and bloom filters cost much time and save little space
      `DICTIONARY_SIZE_LIMIT ${Math.ceil(Math.min(Math.max(Math.min(groupRows, count) / 8, 64), 4096))}`,
      `STRING_DICTIONARY_PAGE_SIZE_LIMIT ${Math.min(Math.ceil(ROW_GROUP_BYTES / footer.columns.length), MIB)}`,
      'WRITE_BLOOM_FILTER false',
      `KV_METADATA {${literal(FOOTER_KEY)}: encode(${literal(JSON.stringify({ format: FOOTER_FORMAT, ...footer }))})}`,
      extra,
    ]
    return `COPY (${select}) TO ${literal(path)} (${options.join(', ')})`
  }
}
