import { posix } from 'node:path'

import { explain, ExportError, listed, quoted, UsageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Logger } from '../../monitor/logger.js'
import { noProgress } from '../../monitor/progress.js'
import { ColumnNames } from '../../schema/names.js'
import { Output, type StagedRows, type WrittenFile } from '../../parquet/output.js'
import { identifier } from '../../parquet/sql.js'
import { Journal } from '../../table/journal.js'
import { checkAccess } from '../../store/open.js'
import { joinKey, safeName, type Staged } from '../../store/store.js'
import { partitionColumnOf, planChunks } from '../../sources/postgres/chunks.js'
import { loadColumns, rowsOf, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { aboutTable, columnNamed, type PostgresOptions, type PostgresSettings, postgresSettings } from '../postgres-options.js'
import { readTable } from '../../sources/postgres/read.js'
import { Session } from '../../sources/postgres/session.js'
import { chooseTables, labelOf, type Table } from '../../sources/postgres/tables.js'
import { planColumns } from '../../sources/postgres/types.js'
import { finishedParts, isSnapshotKey, type Manifest, stageManifest } from './manifest.js'
import { groupBytesFor, writeParts } from './parts.js'

/** Small tables are read faster than they are written, so several may be at the writer at once. */
const TABLES_IN_FLIGHT = 8

/** Everything `postgres snapshot` can be told. Each option is the flag of the same name. */
export interface SnapshotOptions extends PostgresOptions {
  mode?: 'default' | 'partitioned' | 'hypertable'
  schema?: string
  columns?: string[]
  where?: string
  partitionColumn?: string
  snapshotId?: string
  overwrite?: boolean
  /** Puts the files of a single table straight into the output folder. */
  flat?: boolean
}

export interface SnapshotResult {
  rows: number
  files: WrittenFile[]
  tables: { table: string; path: string; rows: number }[]
  snapshot?: Manifest['snapshot']
  walPosition?: string | null
}

/** One table's folder and what is staged for it. */
interface Target {
  journal: Journal
  oldParts: string[]
  parts: StagedRows[]
  manifest?: Staged
}

/** One run: every table is staged, and then one commit publishes them all. */
class Snapshot {
  private readonly startedMs: number = Date.now()
  private readonly targets: Target[] = []

  constructor(
    private readonly output: Output,
    private readonly session: Session,
    private readonly options: SnapshotOptions,
    private readonly settings: PostgresSettings,
  ) {}

  async run(): Promise<SnapshotResult> {
    const { output, session, options, targets } = this
    const all = await this.choose()
    const tables = all.filter(this.settings.inShard)
    if (tables.length === 0) {
      output.log.warn('No table falls into this shard.')
      return { rows: 0, files: [], tables: [] }
    }
    const folderOf = ({ schema, name }: Table): string =>
      options.flat && all.length === 1
        ? output.root
        : joinKey(output.root, `${safeName(schema).replaceAll('.', '%2E')}.${safeName(name)}`)
    targets.push(...(await mapSettled(tables, 16, table => this.claim(folderOf(table)))))
    try {
      await this.stageTables(await session.begin(tables, options.snapshotId))
      await session.commit()
      output.signal.throwIfAborted()
    } catch (error) {
      const staged = targets.flatMap(({ parts, manifest }) => (manifest ? [...parts, manifest] : parts))
      // what cannot be discarded now is cleared by the next run
      await mapSettled(staged, 16, each => output.store.discard(each)).catch(() => {})
      throw error
    }
    // the first folder is the lease's home, where the next writer of any of these looks for an unfinished commit
    const parts = targets.flatMap(target => target.parts)
    await targets[0].journal.commit(
      [parts, targets.map(({ manifest }) => manifest!)],
      targets.flatMap(({ oldParts }) => oldParts),
    )
    return {
      rows: rowsIn(parts),
      files: parts.map(part => output.describe(part)),
      tables: tables.map((table, index) => ({
        table: labelOf(table),
        path: output.store.locate(folderOf(table)),
        rows: rowsIn(targets[index].parts),
      })),
      ...this.position(),
    }
  }

  /** The tables of all shards, with the options checked against them before anything is written. */
  private async choose(): Promise<Table[]> {
    const { schema = 'public', tables: names, mode, partitionColumn } = this.options
    return this.session.lookUp(async connection => {
      const tables = await chooseTables(connection, { schemas: [schema], tables: names })
      if (tables.length === 0)
        throw new ExportError(`The schema ${quoted(schema)} has no tables. Check --db-name and --schema.`)
      const columns = await loadColumns(connection, tables)
      const withColumns = tables.map(table => ({ table, columns: columns.get(table.oid) ?? [] }))
      for (const { table, columns: own } of withColumns) {
        this.wantedColumns(table, own)
        if (partitionColumn !== undefined) columnNamed(table, own, partitionColumn)
        if (
          names?.length &&
          ((mode === 'partitioned' && table.kind !== 'p') || (mode === 'hypertable' && !table.hypertable))
        ) {
          this.output.log.warn(
            `The catalog does not show ${quoted(labelOf(table))} to be ${mode === 'hypertable' ? 'a hypertable with chunks' : mode}. It is read as what it is.`,
          )
        }
      }
      const unused = this.settings.unusedTypes(withColumns)
      if (unused.length > 0)
        throw new UsageError(
          `--column-type names ${listed(unused)}, which no chosen table has. Write column, or table.column.`,
        )
      return tables
    })
  }

  private wantedColumns(table: Table, columns: SourceColumn[]): SourceColumn[] {
    const { columns: names } = this.options
    return names?.length ? [...new Set(names)].map(name => columnNamed(table, columns, name)) : columns
  }

  private async claim(folder: string): Promise<Target> {
    const { store, lease } = this.output
    const journal = await Journal.open(store, lease, folder, key => isSnapshotKey(folder, key))
    const oldParts = await finishedParts(store, folder)
    if (oldParts && !this.options.overwrite) {
      throw new ExportError(
        `${store.locate(folder)} already holds a finished export. Pass --overwrite to replace it, or choose another output.`,
      )
    }
    return { journal, oldParts: oldParts ?? [], parts: [] }
  }

  /** Reads one table at a time, while the last few are still being written. */
  private async stageTables(tables: TableInfo[]): Promise<void> {
    const writing: Promise<void>[] = []
    const failures: unknown[] = []
    for (const [index, table] of tables.entries()) {
      const fail = (error: unknown): void => {
        failures.push(aboutTable(table, explain(error)))
        this.session.close()
      }
      await writing[index - TABLES_IN_FLIGHT]
      if (failures.length > 0) break
      await new Promise<void>(onRead => {
        writing.push(this.stageTable(table, this.targets[index], onRead).catch(fail).finally(onRead))
      })
    }
    await Promise.all(writing)
    if (failures.length > 0) throw failures[0]
  }

  private async stageTable(table: TableInfo, target: Target, onRead: () => void): Promise<void> {
    const {
      output,
      session,
      settings: { fileBytes, fetchSize, parallelism },
      options: { where, partitionColumn, progress: view = noProgress },
    } = this
    const wanted = this.wantedColumns(table, table.columns)
    // a single statement only, so that the condition cannot end the read-only transaction
    if (where !== undefined) await session.query(`SELECT ${rowsOf(table, where)} LIMIT 0`)
    const plans = await planColumns(session, table, wanted, where, this.settings.typeOptions(table))
    const by =
      partitionColumn === undefined
        ? undefined
        : partitionColumnOf(table, columnNamed(table, table.columns, partitionColumn), output.log)
    const chunks = await planChunks(session, table, by, parallelism, where)
    const names = new ColumnNames([])
    const columns = plans.map(({ source, type }) => ({
      ...names.column(source.name),
      type,
      sourceType: source.declared,
    }))
    for (const { name, source } of columns)
      if (source)
        output.log.warn(
          `Column ${quoted(source)} of ${quoted(labelOf(table))} is named ${quoted(name)}, since Parquet readers ignore case.`,
        )
    // Parquet has no file without a column
    const list =
      plans.map((plan, index) => `${plan.convert(`c${index}`)} AS ${identifier(columns[index].name)}`).join(', ') ||
      'NULL::VARCHAR AS _empty'

    const progress = view(labelOf(table), 'row')
    let rows = 0
    const { feed, done } = readTable(session, {
      table,
      columns: plans,
      where,
      chunks,
      fetchSize,
      batchBytes: groupBytesFor(fileBytes),
      onBatch: batch =>
        progress.update(
          (rows += batch.rows),
          table.estimatedRows > 0 ? Math.min(rows / table.estimatedRows, 0.99) : undefined,
        ),
    })
    void done.then(() => {
      progress.stop()
      if (feed.hasEnded) onRead()
    })
    const { journal, parts } = target
    await writeParts(output, feed, {
      journal,
      list,
      footer: { columns },
      fileBytes,
      startedMs: this.startedMs,
      onStaged: part => parts.push(part),
    }).catch(error => {
      feed.fail(error)
      progress.stop()
      throw error
    })
    if (rowsIn(parts) !== rows)
      throw new ExportError(`${rows} rows were read but ${rowsIn(parts)} written. Report this as a bug.`)
    const files = parts.map(({ key, rows: count, bytes }) => ({ path: posix.basename(key), rows: count, bytes }))
    target.manifest = await stageManifest(output, journal, {
      schema: table.schema,
      table: table.name,
      where,
      rows,
      files,
      columns,
      ...this.position(),
    })
  }

  private position(): Pick<Manifest, 'snapshot' | 'walPosition'> {
    const { id, transactions, takenMs, walPosition } = this.session.mark
    return {
      snapshot: { id: this.options.snapshotId ?? id, transactions, takenAt: new Date(takenMs).toISOString() },
      walPosition,
    }
  }
}

function rowsIn(parts: StagedRows[]): number {
  return parts.reduce((sum, { rows }) => sum + rows, 0)
}

/** Writes one consistent copy of tables. */
export async function runSnapshot(options: SnapshotOptions, log: Logger): Promise<SnapshotResult> {
  const settings = postgresSettings(options)
  const output = await Output.open(options, 'snapshot', log)
  let session: Session | undefined
  try {
    output.warmUp()
    await checkAccess(output.store, output.root)
    session = await Session.open(settings.connection, { ...settings, inUtc: false }, output.signal)
    return await new Snapshot(output, session, options, settings).run()
  } finally {
    session?.close()
    await output.close()
  }
}
