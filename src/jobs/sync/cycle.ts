import { randomBytes } from 'node:crypto'

import { explain, ExportError, LeaseError, listed, quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import type { Status } from '../../monitor/status.js'
import { type Output, QUERIES_AT_ONCE, type WrittenFile } from '../../parquet/output.js'
import { joinKey } from '../../store/store.js'
import { loadColumns } from '../../sources/postgres/describe.js'
import { aboutTable, type PostgresSettings } from '../postgres-options.js'
import { Session } from '../../sources/postgres/session.js'
import { chooseTables, isNamed, labelOf, type Table, type TableChoice } from '../../sources/postgres/tables.js'
import { Archive, type Checks } from './archive.js'
import { TableCycle } from './table-cycle.js'
import { askedColumn, chooseTimestamp, isTimestamp } from './timestamp-column.js'
import { archiveName, FIRST_MS, tableFolder } from './windows.js'

export interface CycleSettings extends PostgresSettings, TableChoice {
  exclude: string[]
  timestampColumns: string[]
  lookbackMs: number
  fullCheckMs: number
  /** Whether a process's first cycle checks whole tables, however recently that was done. */
  startsFull: boolean
}

export interface CycleResult {
  rows: number
  files: WrittenFile[]
  /** What went wrong, for each table that failed. */
  failures: ExportError[]
}

/** Runs cycles over all tables, keeping each table's archive open between them. */
export class Cycles {
  private readonly archives: Map<string, Archive> = new Map()
  private readonly checks: Map<string, Checks> = new Map()
  private readonly said: Set<string> = new Set()

  constructor(
    private readonly output: Output,
    private readonly settings: CycleSettings,
    private readonly status: Status,
    private readonly stop: AbortSignal,
  ) {}

  /** Runs one cycle. A table's failure is logged and counted while the others go on. */
  async run(): Promise<CycleResult> {
    const startedMs = Date.now()
    const log = this.output.log.child({ cycle: randomBytes(4).toString('hex') })
    const result: CycleResult = { rows: 0, files: [], failures: [] }
    const first = await this.connect(1)
    const queue = await this.discover(first, log).finally(() => first.close())
    const count = queue.length
    const { poolSize } = this.settings
    const lanes = Math.min(count, poolSize, QUERIES_AT_ONCE)
    const work = async (): Promise<void> => {
      let session: Session | undefined
      for (let table; !this.stop.aborted && (table = queue.shift());) {
        const tableLog = log.child({ table: archiveName(table) })
        try {
          session ??= await this.connect(Math.floor(poolSize / lanes))
          await this.syncTable(table, session, tableLog, result)
        } catch (error) {
          session?.close()
          session = undefined
          // its state in memory may be ahead of the store
          this.archives.delete(tableFolder(table))
          this.fail(aboutTable(table, explain(error)), tableLog, result)
        }
      }
      session?.close()
    }
    await Promise.all(Array.from({ length: lanes }, work))
    const refusal = result.failures.find(error => error instanceof LeaseError)
    if (refusal) throw refusal
    if (queue.length > 0)
      result.failures.push(new ExportError(`Stopped before ${formatCount(queue.length, 'table')} had been checked.`))
    this.status.exported(startedMs)
    if (result.failures.length === 0) this.status.completeUntilMs = startedMs
    const failed = result.failures.length > 0 ? `, ${result.failures.length} failed` : ''
    log.info(
      `Checked ${formatCount(count - queue.length, 'table')}${failed}: ${formatCount(result.rows, 'new row')} in ${Date.now() - startedMs} ms.`,
    )
    return result
  }

  private fail(error: ExportError, log: Logger, result: CycleResult): void {
    result.failures.push(error)
    if (this.output.signal.aborted) return log.warn('Abandoned at shutdown. The next run exports these rows.')
    log.error(error.message)
    this.status.failed(error.message)
  }

  private async connect(poolSize: number): Promise<Session> {
    return Session.open(this.settings.connection, { ...this.settings, poolSize, inUtc: true }, this.output.signal)
  }

  private sayOnce(log: Logger, level: 'info' | 'warn', message: string): void {
    if (!this.said.has(message)) log[level](message)
    this.said.add(message)
  }

  /** This shard's tables that have a timestamp column. */
  private async discover(session: Session, log: Logger): Promise<Table[]> {
    const { settings } = this
    return session.lookUp(async connection => {
      const all = await chooseTables(connection, settings)
      const columns = await loadColumns(connection, all)
      const described = all.map(table => ({ table, columns: columns.get(table.oid) ?? [] }))
      const unused = [
        ...settings.exclude.filter(name => !all.some(table => isNamed(table, name))),
        ...settings.timestampColumns.filter(
          pair => !described.some(each => askedColumn([pair], each.table, each.columns) !== undefined),
        ),
        ...settings.unusedTypes(described),
      ]
      if (unused.length > 0)
        this.sayOnce(
          log,
          'warn',
          `No table matches ${listed(unused)} in --exclude, --timestamp-column or --column-type.`,
        )
      return described
        .filter(({ table, columns: own }) => {
          if (!settings.inShard(table) || settings.exclude.some(name => isNamed(table, name))) return false
          const isInUse =
            this.archives.has(tableFolder(table)) || askedColumn(settings.timestampColumns, table, own) !== undefined
          if (own.some(isTimestamp) || isInUse || settings.tables?.length) return true
          this.sayOnce(
            log.child({ table: archiveName(table) }),
            'info',
            `Skipping ${quoted(labelOf(table))}, which has no timestamp column.`,
          )
          return false
        })
        .map(({ table }) => table)
    })
  }

  private async syncTable(chosen: Table, session: Session, log: Logger, result: CycleResult): Promise<void> {
    const { output, settings } = this
    const folder = tableFolder(chosen)
    const archive = this.archives.get(folder) ?? (await Archive.open(output, joinKey(output.root, folder)))
    this.archives.set(folder, archive)
    const [table] = await session.begin([chosen])
    const timestamp = chooseTimestamp(
      table,
      table.columns,
      askedColumn(settings.timestampColumns, table, table.columns),
      archive.timestamp,
    )
    const slow = timestamp.leadsIndex || table.kind === 'v' ? '' : ' It has no index, so each cycle scans the table.'
    this.sayOnce(log, 'info', `Exporting ${quoted(labelOf(table))} by ${quoted(timestamp.name)}.${slow}`)
    if (archive.timestamp === undefined) archive.journal.set('timestamp', timestamp.name)

    const nowMs = session.mark.takenMs
    const before = this.checks.get(folder) ?? (settings.startsFull ? undefined : archive.journal.get<Checks>('checks'))
    const isFull = !before || nowMs - before.fullMs >= settings.fullCheckMs
    // a pause longer than the lookback must not open a gap
    const fromMs = isFull ? FIRST_MS : Math.min(before.lastMs, nowMs) - settings.lookbackMs
    const { rows, files } = await new TableCycle({ output, session, archive, settings, table, timestamp }).run(fromMs)
    await session.commit()
    const checks = { lastMs: nowMs, fullMs: isFull ? nowMs : before.fullMs }
    if (isFull || files.length > 0) archive.journal.set('checks', checks)
    await archive.journal.commit([files])
    this.checks.set(folder, checks)

    result.rows += rows
    result.files = result.files.concat(files.map(file => output.describe(file)))
    this.status.published([[archiveName(table), rows]], files.length)
    log[rows > 0 ? 'info' : 'debug'](
      `Exported ${formatCount(rows, 'row')} to ${formatCount(files.length, 'file')}${isFull ? ', after a full check' : ''}.`,
    )
  }
}
