import { randomBytes } from 'node:crypto'

import { explain, ExportError, LeaseError, listed, OutageError, quoted } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import type { Status } from '../../monitor/status.js'
import type { Output } from '../../parquet/output.js'
import { originOf } from '../../sources/postgres/database-id.js'
import { Session } from '../../sources/postgres/session.js'
import type { ConnectionSettings } from '../../sources/postgres/settings.js'
import { Slot } from '../../sources/postgres/slot/slot.js'
import { labelOf, type SourceTable } from '../../sources/postgres/tables.js'
import { WaitError } from '../../sources/postgres/waits.js'
import { type CycleResult, type Cycles, reportFailure } from '../cycles.js'
import { aboutTable } from '../postgres-options.js'
import { discover, type Discovery } from '../sync/discover.js'
import { findRedactions, type RunRedactions } from '../sync/redactions.js'
import { addResult, noResult } from '../sync/result.js'
import { Follower } from './follower.js'
import { type MirrorSettings, mirrorTable, type Round } from './mirror-table.js'
import { Mirrors } from './mirrors.js'
import { timelineOf } from './shape.js'
import { mirroredOf } from './state.js'

/** What one cycle works with. */
interface Cycle extends Round {
  result: CycleResult
  /** Of several hosts, a cycle keeps to the one whose catalog it has read. */
  server: ConnectionSettings
  session?: Session
}

export class MirrorCycles implements Cycles {
  private readonly mirrors: Mirrors
  private readonly said: Set<string> = new Set()
  /** The first cycle sets them. */
  private redactions?: RunRedactions
  private lastLabels?: string

  constructor(
    private readonly output: Output,
    private readonly settings: MirrorSettings,
    private readonly status: Status,
    private readonly stop: AbortSignal,
  ) {
    this.mirrors = new Mirrors(output)
  }

  async run(): Promise<CycleResult> {
    const { settings, status } = this
    const startedMs = Date.now()
    const log = this.output.log.child({ cycle: randomBytes(4).toString('hex') })
    const first = await this.connect(settings.connection, log)
    let cycle: Cycle | undefined
    try {
      const found = await discover(first, settings, () => false)
      cycle = await this.start(first, found, log)
      const tables = await this.open(cycle, found.tables)
      const followed = settings.slot
        ? await this.follow(
            cycle,
            found.described.filter(({ table }) => tables.includes(table)),
          )
        : []
      const queue = tables.filter(table => !followed.includes(table))
      while (queue.length > 0 && !this.stop.aborted) await this.bringUp(cycle, queue.splice(0, 1))
      const { rows, failures } = cycle.result
      if (queue.length > 0)
        failures.push(new ExportError(`Stopped before ${formatCount(queue.length, 'table')} had been checked.`))
      status.exported(startedMs)
      if (failures.length === 0) status.completeUntilMs = startedMs
      const failed = failures.length > 0 ? `, ${failures.length} failed` : ''
      log.info(
        `Checked ${formatCount(found.tables.length, 'table')}${failed}: read ${formatCount(rows, 'row')} in ${Date.now() - startedMs} ms.`,
      )
      return cycle.result
    } catch (error) {
      this.forget()
      throw error
    } finally {
      first.close()
      cycle?.session?.close()
    }
  }

  forget(): void {
    this.mirrors.forget()
  }

  private async connect(to: ConnectionSettings, log: Logger): Promise<Session> {
    return Session.open(to, { ...this.settings, inUtc: true, log }, this.output.signal)
  }

  private sayOnce(log: Logger, level: 'info' | 'warn', message: string): void {
    if (!this.said.has(message)) log[level](message)
    this.said.add(message)
  }

  /** Reports what the choice of tables has met, and gathers what all tables of a cycle share. */
  private async start(session: Session, found: Discovery, log: Logger): Promise<Cycle> {
    const { mirrors, settings } = this
    const { database, described, stray, unused } = found
    const warn = (message: string): void => this.sayOnce(log, 'warn', message)
    const isFirst = !this.redactions
    if (stray && isFirst) throw stray
    if (stray) warn(stray.message)
    if (unused.length > 0) warn(`No table matches ${listed(unused)} in --exclude or --column-type.`)
    const skipped = [...found.unreadable, ...found.skipped]
    for (const { table, reason } of skipped) warn(`Skipping ${quoted(table)}: ${reason}.`)
    const labels = described.map(({ table }) => labelOf(table))
    const others = this.lastLabels === String(labels) ? [] : await mirrors.all()
    if (isFirst && !found.hasAny && others.length === 0)
      throw new ExportError('There is no table to mirror. Check --db-name, --schema and --exclude.')
    for (const other of others.filter(
      each => settings.inShard(mirroredOf(each)!) && !labels.includes(labelOf(mirroredOf(each)!)),
    ))
      warn(
        `${quoted(labelOf(mirroredOf(other)!))} is gone from the source, or is not chosen. ${other.locate()} stays as it is.`,
      )
    const server = session.leader.settings
    this.redactions ??= await findRedactions(settings, described, others, {
      folderOf: table => mirrors.folderOf(table),
      connect: () => this.connect(server, log),
      log,
    })
    this.lastLabels = String(labels)
    const timeline = await session.lookUp(() => timelineOf(session))
    const result = { ...noResult(), skipped, failures: [] }
    return { settings, mirrors, database, timeline, redactions: this.redactions, log, warn, result, server, session }
  }

  /** The tables whose mirrors can be opened. */
  private async open(cycle: Cycle, tables: SourceTable[]): Promise<SourceTable[]> {
    const opened = await mapSettled(tables, 8, table =>
      this.mirrors.open(table).then(
        () => [table],
        error => this.fail(cycle, table, error) ?? [],
      ),
    )
    return opened.flat()
  }

  /** Brings up the tables that the slot can follow, and returns them. */
  private async follow(cycle: Cycle, own: Discovery['described']): Promise<SourceTable[]> {
    const { log, result, database, timeline } = cycle
    const { slot: name, publication } = this.settings
    const control = await this.connect(cycle.server, log)
    try {
      const slot = new Slot(control, name!, publication)
      const follower = new Follower(
        slot,
        await this.mirrors.openSlotState(name!),
        `${originOf(database)} ${timeline}`,
        log,
      )
      await follower.prepare(cycle.session!, own)
      const { tables } = follower
      const compared = own.flatMap(({ table }) => (tables.includes(table) ? [] : labelOf(table)))
      if (compared.length > 0)
        this.sayOnce(
          log,
          'info',
          `The slot cannot follow ${listed(compared)}, so each cycle compares ${compared.length > 1 ? 'them' : 'it'}.`,
        )
      if (tables.length > 0) await this.bringUp(cycle, tables, follower)
      // what passes by itself is not worth a comparison, so the slot keeps those changes
      const isPassing = result.failures.some(error => error instanceof OutageError || error instanceof WaitError)
      if (!isPassing && !this.output.signal.aborted) await follower.confirm()
      this.status.heldWalBytes = (await slot.state())?.heldBytes
      return tables
    } finally {
      control.close()
    }
  }

  /** Brings some tables to one snapshot. After a failure the rest take a new one. */
  private async bringUp(cycle: Cycle, tables: SourceTable[], follower?: Follower): Promise<void> {
    let failed = follower ? undefined : tables[0]
    try {
      const session = (cycle.session ??= await this.connect(cycle.server, cycle.log))
      const described = await session.begin(tables)
      const changes = await follower?.changes(session, described)
      for (const [index, table] of described.entries()) {
        failed = tables[index]
        const log = cycle.log.child({ table: labelOf(table) })
        const result = await mirrorTable({ ...cycle, log }, session, table, changes?.get(table.oid))
        addResult(cycle.result, result)
        this.status.published([[labelOf(table), result.rows]], result.files.length)
        follower?.finished(table)
      }
      await session.commit()
    } catch (error) {
      cycle.session = void cycle.session?.close()
      if (!failed) throw error
      this.fail(cycle, failed, error)
      const rest = tables.slice(tables.indexOf(failed) + 1)
      if (rest.length > 0) await this.bringUp(cycle, rest, follower)
    }
  }

  private fail({ result, log }: Cycle, table: SourceTable, cause: unknown): undefined {
    const error = aboutTable(table, explain(cause))
    if (error instanceof LeaseError) throw error
    this.mirrors.forget(table)
    result.failures.push(error)
    reportFailure(error, this.output, this.status, log.child({ table: labelOf(table) }))
  }
}
