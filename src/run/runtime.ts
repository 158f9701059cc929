import { rmSync } from 'node:fs'

import pLimit, { type LimitFunction } from 'p-limit'

import { quoted, UsageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { TempFolder } from '../common/temp-folder.js'
import { durationMs, MIB } from '../common/units.js'
import type { Logger } from '../monitor/logger.js'
import { Lease } from '../store/lease.js'
import { openStore, type StoreOptions } from '../store/open.js'
import { DryRunStore } from '../store/dry-run.js'
import type { Content, Staged, Store } from '../store/store.js'
import type { Engine } from '../parquet/engine.js'
import { type Footer, FOOTER_KEY, footerText } from '../parquet/footer.js'
import { seal } from '../parquet/seal.js'
import { ROW_GROUP_BYTES, ROW_GROUP_ROWS, ROW_GROUP_SLOT_BYTES, SLOT_BYTES, ZSTD_LEVEL } from '../parquet/sizes.js'
import { identifier, literal } from '../parquet/sql.js'
import { tableFormatType } from '../parquet/types.js'

export const COMPRESSIONS = ['zstd', 'snappy', 'gzip', 'none'] as const
export type Compression = (typeof COMPRESSIONS)[number]

export const FORMATS = ['parquet', 'delta'] as const
export type Format = (typeof FORMATS)[number]

/** A result lists no more files than this, so that a run of months keeps its size. */
export const LISTED_FILES = 100_000
/** A write cannot spill to disk, so rows of unknown size are assumed to be this large when its memory limit is set. */
const UNKNOWN_ROW_BYTES = 64 * MIB
const MEGABYTES_PER_THREAD = 160
const MODE_MEGABYTES: Partial<Record<EngineMode, number>> = { streaming: 200, grouping: 200 }
/**
 * Rows are sparse if they take this many times their own size in DuckDB's memory. They are written on one thread, since
 * an ordered write on several buffers up to 4 MB for each column and thread.
 */
const SPARSE_FROM = 4
/** Each query holds one of Node's four pool threads, and file operations need the last. */
export const QUERIES_AT_ONCE = 3
const CODECS: Record<Compression, string> = {
  zstd: `zstd, COMPRESSION_LEVEL ${ZSTD_LEVEL}`,
  snappy: 'snappy',
  gzip: 'gzip',
  none: 'uncompressed',
}

/** The compression that a codec of Parquet stands for, if it is one of ours. */
export const compressionOf = (codec: string = ''): Compression | undefined =>
  COMPRESSIONS.find(name => CODECS[name].startsWith(codec.toLowerCase() || '?'))

/** How a job's files are best written. */
export interface WriteProfile {
  /** Whether files keep the order of their rows, which takes more memory. */
  ordered: boolean
  threads: number
  compression: Compression
  /** Set if many runs need no DuckDB, which then opens only when one does. */
  isLazy?: boolean
}

/**
 * Which DuckDB runs a statement. `single` keeps it on one thread, which suits many small ones side by side. `streaming`
 * does too, and ends each row group by its bytes, so that rows of any width pass through in order and in bounded memory.
 * `grouping` has all threads and keeps no order.
 */
export type EngineMode = 'parallel' | 'single' | 'streaming' | 'grouping'

export interface OutputOptions extends StoreOptions {
  /** A folder or `s3://bucket/prefix`. Default `./exports`. */
  outputDir?: string
  compression?: Compression
  /** How new tables publish their files. A table remembers it. */
  format?: Format
  /** How long a Delta table keeps the files that have left it: a duration such as `7d`, or milliseconds. */
  retain?: string | number
  /** Does everything but change the output. The result tells what would have been written. */
  dryRun?: boolean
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
  mode?: EngineMode
  /** Puts all `count` rows of an ordered file in one row group. */
  isOneGroup?: boolean
  /** In place of the run's. */
  compression?: Compression
}

/** A finished file in the temporary folder. */
export interface LocalFile {
  file: string
  rows: number
}

/** A function that writes a file and returns its number of rows. What it writes as a `stream` may go straight to a bucket. */
export interface FileMaker {
  write(path: string, written: () => number): Promise<number>
  /** `short` is for one that is known to end soon. */
  stream?: 'long' | 'short'
}

/** What a file is made from: a query, a finished file, or a function. */
export type FileSource = Rows | LocalFile | FileMaker

export type StagedRows = Staged & { rows: number }

/** About how many columns of values a file has, counting each field of a struct. */
export const leavesOf = ({ columns }: Footer): number =>
  columns.reduce((sum, { type }) => sum + type.split(', ').length, 0)

/** Where one run writes, and the DuckDB that makes Parquet files for it. */
export class Runtime {
  readonly lease: Lease
  private readonly engines: Map<string, Promise<Engine>> = new Map()
  private readonly queries: LimitFunction = pLimit(QUERIES_AT_ONCE)

  private constructor(
    readonly store: Store,
    readonly root: string,
    readonly temp: TempFolder,
    readonly log: Logger,
    private readonly profile: WriteProfile,
    readonly signal: AbortSignal,
    readonly tables: { format?: Format; retainMs?: number },
  ) {
    this.lease = new Lease(store, log, signal)
    signal.addEventListener('abort', this.interrupt)
  }

  /** Opens the store and checks that it can be written. The profile's compression is the default. */
  static async open(
    options: OutputOptions & { skipsProbe?: boolean },
    profile: WriteProfile,
    log: Logger,
  ): Promise<Runtime> {
    const { outputDir = './exports', compression = profile.compression } = options
    if (!COMPRESSIONS.includes(compression))
      throw new UsageError(`Compression is one of ${COMPRESSIONS.join(', ')}, not ${quoted(compression)}.`)
    const { format, retain } = options
    if (format && !FORMATS.includes(format))
      throw new UsageError(`--format is parquet or delta, not ${quoted(format)}.`)
    const tables = { format, retainMs: retain === undefined ? undefined : durationMs(retain, '--retain') }
    const temp = await TempFolder.create()
    let runtime: Runtime | undefined
    try {
      const { store: real, root } = await openStore(outputDir, options, temp, log)
      const store = options.dryRun ? new DryRunStore(real, temp) : real
      const signal = options.signal ?? new AbortController().signal
      runtime = new Runtime(store, root, temp, log, { ...profile, compression }, signal, tables)
      // DuckDB opens on another thread meanwhile, and a failure shows at its first use
      if (!profile.isLazy) runtime.engine().catch(() => {})
      if (!options.skipsProbe) await store.probe(root)
      return runtime
    } catch (error) {
      await (runtime ? runtime.close() : temp.remove())
      throw error
    }
  }

  get compression(): Compression {
    return this.profile.compression
  }

  get isDry(): boolean {
    return this.store instanceof DryRunStore
  }

  async engine(mode: EngineMode = 'parallel'): Promise<Engine> {
    this.signal.throwIfAborted()
    const threads = mode === 'parallel' || mode === 'grouping' ? this.profile.threads : 1
    const ordered = this.isOrdered(mode)
    const megabytes = MODE_MEGABYTES[mode] ?? Math.max(threads, 2) * MEGABYTES_PER_THREAD
    const key = `${threads} ${ordered} ${megabytes}`
    if (!this.engines.has(key)) {
      const opening = import('../parquet/engine.js').then(({ Engine }) =>
        Engine.open(this.temp, { ordered, threads, megabytes }, this.queries),
      )
      this.engines.set(key, opening)
    }
    return this.engines.get(key)!
  }

  /** Writes rows to a local path or a pipe, and returns their number. */
  async copy(rows: Rows, path: string): Promise<number> {
    const { footer, rowBytes = UNKNOWN_ROW_BYTES, mode } = rows
    const isSparse = leavesOf(footer) * SLOT_BYTES > rowBytes * SPARSE_FROM
    const engine = await this.engine(mode ?? (isSparse ? 'single' : 'parallel'))
    const sql = this.copySql(rows, path, 'USE_TMP_FILE false')
    const count = await (mode === 'streaming'
      ? engine.runOnFiles(sql)
      : engine.withRoom(leavesOf(footer), rowBytes, () => engine.run(sql)))
    if (footer.crc32) seal(path)
    return count
  }

  /** Writes rows to a new file in the temporary folder. */
  async toLocal(rows: Rows): Promise<LocalFile> {
    const file = this.temp.path()
    return { file, rows: await this.copy(rows, file) }
  }

  /** Stages a file. `folder` is where it waits on a disk. */
  async stage(key: string, source: FileSource, folder: string, hold?: { holdBytes: number }): Promise<StagedRows> {
    let rows = 'file' in source ? source.rows : 0
    const content: Content =
      'file' in source
        ? source
        : {
            ...hold,
            streamed: 'write' in source && Boolean(source.stream),
            write: async (path, written) => {
              rows = await ('write' in source ? source.write(path, written) : this.copy(source, path))
            },
          }
    const staged = await this.store.stage(key, content, folder)
    return { ...staged, rows }
  }

  /** Runs a task on local copies of stored files, leaving out those that are gone. It also gets the keys of the others. */
  async withFiles<T>(keys: string[], task: (paths: string[], found: string[]) => Promise<T>): Promise<T> {
    const paths = keys.map(() => this.temp.path())
    try {
      const fetched = await mapSettled(keys.keys(), 8, index => this.store.fetch(keys[index], paths[index]))
      const present = (list: string[]): string[] => list.filter((_, index) => fetched[index])
      return await task(present(paths), present(keys))
    } finally {
      for (const path of paths) rmSync(path, { force: true })
    }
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

  private isOrdered(mode: EngineMode | undefined): boolean {
    return this.profile.ordered && mode !== 'streaming' && mode !== 'grouping'
  }

  private readonly interrupt = (): void => void this.eachEngine(engine => engine.interrupt(this.signal.reason))

  private async eachEngine(step: (engine: Engine) => unknown): Promise<void> {
    await Promise.all([...this.engines.values()].map(opening => opening.then(step, () => {})))
  }

  /** The statement that writes rows, with further options. */
  copySql(
    {
      select,
      footer,
      rowBytes = 1,
      groupBytes = ROW_GROUP_BYTES,
      count = Infinity,
      mode,
      compression,
      isOneGroup,
    }: Rows,
    path: string,
    extra: string,
  ): string {
    const slotBytes = SLOT_BYTES * leavesOf(footer)
    const groupRows = isOneGroup
      ? count + 1
      : Math.ceil(Math.min(ROW_GROUP_BYTES / rowBytes, ROW_GROUP_SLOT_BYTES / slotBytes, ROW_GROUP_ROWS))
    const options = [
      'FORMAT parquet',
      `COMPRESSION ${CODECS[compression ?? this.profile.compression]}`,
      this.isOrdered(mode) ? `ROW_GROUP_SIZE ${groupRows}` : `ROW_GROUP_SIZE_BYTES ${groupBytes}`,
      // larger dictionaries and bloom filters cost much time and save little space
      `DICTIONARY_SIZE_LIMIT ${Math.ceil(Math.min(Math.max(Math.min(groupRows, count) / 8, 64), 4096))}`,
      `STRING_DICTIONARY_PAGE_SIZE_LIMIT ${Math.min(Math.ceil(ROW_GROUP_BYTES / leavesOf(footer)), MIB)}`,
      'WRITE_BLOOM_FILTER false',
      `KV_METADATA {${literal(FOOTER_KEY)}: encode(${literal(footerText(footer))})}`,
      extra,
    ]
    const casts = footer.columns
      .filter(({ type }) => footer.isPortable && tableFormatType(type) !== type)
      .map(({ name, type }) => `${identifier(name)}::${tableFormatType(type)} AS ${identifier(name)}`)
    const query = casts.length > 0 ? `SELECT * REPLACE (${casts.join(', ')}) FROM (${select})` : select
    return `COPY (${query}) TO ${literal(path)} (${options.join(', ')})`
  }
}
