import { rmSync } from 'node:fs'
import { writeFile } from 'node:fs/promises'

import pLimit, { type LimitFunction } from 'p-limit'

import { quoted, UsageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { removePath, TempFolder } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import type { Logger } from '../monitor/logger.js'
import type { Engine } from '../parquet/engine.js'
import { seal } from '../parquet/seal.js'
import { SLOT_BYTES } from '../parquet/sizes.js'
import { literal } from '../parquet/sql.js'
import { DryRunStore } from '../store/dry-run.js'
import { Lease } from '../store/lease.js'
import { MountingStore } from '../store/mounts.js'
import { openStore } from '../store/open.js'
import type { StoreOptions } from '../store/s3-client.js'
import { ChangedCopyError, type Content, type Store } from '../store/store.js'
import { copySql, leavesOf } from './copy.js'
import {
  type Compression,
  COMPRESSIONS,
  type EngineMode,
  type FileSource,
  type LocalFile,
  type Rows,
  type StagedRows,
  type StoredCopy,
  type WrittenFile,
} from './files.js'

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
/** How a job's files are best written. */
export interface WriteProfile {
  /** Whether files keep the order of their rows, which takes more memory. */
  ordered: boolean
  threads: number
  compression: Compression
  /** Set if many runs need no DuckDB, which then opens only when one does. */
  isLazy?: boolean
}

export interface RuntimeOptions extends StoreOptions {
  /** A folder or `s3://bucket/prefix`. Default `./exports`. */
  outputDir?: string
  compression?: Compression
  /** Does everything but change the output. The result tells what would have been written. */
  dryRun?: boolean
  /** Aborting it fails the export at once. What has not been committed is not published. */
  signal?: AbortSignal
}

/** What one run shares: its store, lease, temporary folder and logger, and the DuckDB that makes its Parquet files. */
export class Runtime {
  readonly lease: Lease
  private readonly engines: Map<string, Promise<Engine>> = new Map()
  private readonly queries: LimitFunction = pLimit(QUERIES_AT_ONCE)

  private constructor(
    readonly store: Store,
    /** What `store` leads to, also in a dry run. */
    readonly mounts: MountingStore,
    readonly root: string,
    readonly temp: TempFolder,
    readonly log: Logger,
    private readonly profile: WriteProfile,
    readonly signal: AbortSignal,
  ) {
    this.lease = new Lease(store, log, signal)
    signal.addEventListener('abort', this.interrupt)
  }

  /** Opens the store and checks that it can be written. The profile's compression is the default. */
  static async open(
    options: RuntimeOptions & { skipsProbe?: boolean },
    profile: WriteProfile,
    log: Logger,
  ): Promise<Runtime> {
    const { outputDir = './exports', compression = profile.compression } = options
    if (!COMPRESSIONS.includes(compression))
      throw new UsageError(`Compression is one of ${COMPRESSIONS.join(', ')}, not ${quoted(compression)}.`)
    const temp = await TempFolder.create()
    let runtime: Runtime | undefined
    try {
      const { store: own, root } = await openStore(outputDir, options, temp, log)
      const real = new MountingStore(own, { s3: options.s3, singleWriter: options.singleWriter }, temp, log)
      const store = options.dryRun ? new DryRunStore(real, temp) : real
      const signal = options.signal ?? new AbortController().signal
      runtime = new Runtime(store, real, root, temp, log, { ...profile, compression }, signal)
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
      : engine.withMemory(leavesOf(footer), rowBytes, () => engine.run(sql)))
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
    if ('from' in source) return this.stageCopy(key, source, folder)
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

  /** The statement that writes rows, with further options. */
  copySql(rows: Rows, path: string, extra: string): string {
    return copySql(
      { ...rows, compression: rows.compression ?? this.compression },
      this.isOrdered(rows.mode),
      path,
      extra,
    )
  }

  describe({ key, rows, bytes }: StagedRows): WrittenFile {
    return { path: this.store.locate(key), rows, bytes }
  }

  /** Runs a task on a query for some short texts without commas or line ends, as the column `line`. */
  async withLines<T>(lines: Iterable<string | number>, task: (select: string) => Promise<T>): Promise<T> {
    const path = this.temp.path()
    await writeFile(path, [...lines].join('\n'))
    const from = `read_csv(${literal(path)}, columns = {line: 'VARCHAR'}, header = false, auto_detect = false, hive_partitioning = false)`
    return task(`SELECT line FROM ${from}`).finally(() => removePath(path))
  }

  async close(): Promise<void> {
    this.signal.removeEventListener('abort', this.interrupt)
    await this.eachEngine(engine => engine.close())
    await this.lease.release()
    this.store.close()
    await this.temp.remove()
  }

  private async stageCopy(key: string, copy: StoredCopy, folder: string): Promise<StagedRows> {
    const { from, rows, bytes, crc32, revision } = copy
    const staged = await this.store.stage(key, { copyOf: from, revision }, folder)
    if (staged.bytes === bytes && (staged.crc32 ?? crc32) === crc32) return { ...staged, rows, crc32 }
    await this.store.discard(staged)
    throw new ChangedCopyError(this.store.locate(from))
  }

  private isOrdered(mode: EngineMode | undefined): boolean {
    return this.profile.ordered && mode !== 'streaming' && mode !== 'grouping'
  }

  private readonly interrupt = (): void => void this.eachEngine(engine => engine.interrupt(this.signal.reason))

  private async eachEngine(step: (engine: Engine) => unknown): Promise<void> {
    await Promise.all([...this.engines.values()].map(opening => opening.then(step, () => {})))
  }
}
