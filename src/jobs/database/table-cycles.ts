import { randomBytes } from 'node:crypto'

import { explain, ExportError, listed, quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import type { Status } from '../../monitor/status.js'
import type { Runtime } from '../../run/runtime.js'
import { type DatabaseId, isSameDatabase } from '../../sources/postgres/database-id.js'
import { Session } from '../../sources/postgres/session.js'
import type { ConnectionSettings } from '../../sources/postgres/settings.js'
import type { SourceTable } from '../../sources/postgres/tables.js'
import type { TableView } from '../../table/table.js'
import type { Discovery } from './discover.js'
import { aboutTable, type PostgresSettings } from './options.js'
import type { CycleResult } from './result.js'

export interface CycleOutcome {
  result: CycleResult
  /** How many tables there were, and how many of those the cycle did not come to. */
  tables: number
  left: number
  /** What it has done, in words. */
  outcome: string
}

/** Fails if another database has written a table. `what` is "an archive" or "a mirror". */
export function checkSource(table: TableView, database: DatabaseId, what: string): void {
  if (table.source === undefined || isSameDatabase(table.source, database)) return
  throw new ExportError(
    `${table.locate()} is ${what} of another database, named ${quoted((JSON.parse(table.source) as DatabaseId).name)}. Choose another output or, if this database takes that one's place, pass --accept-new-source.`,
  )
}

/** A job that goes over a database's tables again and again. */
export abstract class TableCycles<Settings extends PostgresSettings = PostgresSettings> {
  private readonly said: Set<string> = new Set()

  /** `stop` says to start no further table. */
  constructor(
    protected readonly runtime: Runtime,
    protected readonly settings: Settings,
    protected readonly status: Status,
    protected readonly stop: AbortSignal,
  ) {}

  /** Runs one cycle. A table's failure is logged and counted while the others go on. */
  async run(): Promise<CycleResult> {
    const startedMs = Date.now()
    const log = this.runtime.log.child({ cycle: randomBytes(4).toString('hex') })
    const { result, tables, left, outcome } = await this.cycle(log)
    const { failures } = result
    if (left > 0) failures.push(new ExportError(`Stopped before ${formatCount(left, 'table')} had been checked.`))
    this.status.exported(startedMs)
    if (failures.length === 0) this.status.completeUntilMs = startedMs
    const failed = failures.length > 0 ? `, ${failures.length} failed` : ''
    log.info(`Checked ${formatCount(tables - left, 'table')}${failed}: ${outcome} in ${Date.now() - startedMs} ms.`)
    return result
  }

  /** Forgets the open tables, since another run may have changed them. */
  abstract forget(): void

  protected abstract cycle(log: Logger): Promise<CycleOutcome>

  protected async connect(
    to: ConnectionSettings,
    log: Logger,
    poolSize: number = this.settings.poolSize,
  ): Promise<Session> {
    return Session.open(to, { ...this.settings, poolSize, inUtc: true, log }, this.runtime.signal)
  }

  protected sayOnce(log: Logger, level: 'info' | 'warn', message: string): void {
    if (!this.said.has(message)) log[level](message)
    this.said.add(message)
  }

  /** Warns of what the choice of tables has met. `isStrict` makes a column that no table has an error. */
  protected warnOf({ stray, unreadable, unused }: Discovery, flags: string, isStrict: boolean, log: Logger): void {
    if (stray && isStrict) throw stray
    if (stray) this.sayOnce(log, 'warn', stray.message)
    for (const { table, reason } of unreadable) this.sayOnce(log, 'warn', `Skipping ${quoted(table)}: ${reason}.`)
    if (unused.length > 0) this.sayOnce(log, 'warn', `No table matches ${listed(unused)} in ${flags}.`)
  }

  /** Logs and counts a table's failure. */
  protected report(table: SourceTable, cause: unknown, { failures }: CycleResult, log: Logger): void {
    const error = aboutTable(table, explain(cause))
    failures.push(error)
    if (this.runtime.signal.aborted) return log.warn('Abandoned at shutdown. The next run exports these rows.')
    log.error(error.message)
    this.status.failed(error.message)
  }
}
