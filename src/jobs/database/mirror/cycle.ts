import { ExportError, LeaseError, listed, OutageError, quoted } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { originOf } from '../../../sources/postgres/database-id.js'
import type { Session } from '../../../sources/postgres/session.js'
import type { ConnectionSettings } from '../../../sources/postgres/settings.js'
import { Slot } from '../../../sources/postgres/slot/slot.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { WaitError } from '../../../sources/postgres/waits.js'
import type { TableView } from '../../../table/table.js'
import { type CycleOutcome, TableCycles } from '../table-cycles.js'
import { discover, type Discovery } from '../discover.js'
import { findRedactions, type RunRedactions } from '../run-redactions.js'
import { addResult, type CycleResult, noResult } from '../result.js'
import type { ArchiveSettings } from '../archive/archive.js'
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

export class MirrorCycles extends TableCycles<MirrorSettings> {
  private readonly mirrors: Mirrors = new Mirrors(this.runtime)
  /** The first cycle sets them. */
  private redactions?: RunRedactions
  private lastLabels?: string

  protected async cycle(log: Logger): Promise<CycleOutcome> {
    const { settings } = this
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
      const { result } = cycle
      return {
        result,
        tables: found.tables.length,
        left: queue.length,
        outcome: `read ${formatCount(result.rows, 'row')}`,
      }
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

  /** Reports what the choice of tables has met, and gathers what all tables of a cycle share. */
  private async start(session: Session, found: Discovery, log: Logger): Promise<Cycle> {
    const { mirrors, settings } = this
    const { database, described } = found
    const warn = (message: string): void => this.sayOnce(log, 'warn', message)
    const isFirst = !this.redactions
    this.warnOf(found, '--exclude or --column-type', isFirst, log)
    for (const { table, reason } of found.skipped) warn(`Skipping ${quoted(table)}: ${reason}.`)
    const skipped = [...found.unreadable, ...found.skipped]
    const labels = described.map(({ table }) => labelOf(table))
    let listing: Promise<TableView<ArchiveSettings>[]> | undefined
    const all = (): Promise<TableView<ArchiveSettings>[]> => (listing ??= mirrors.all())
    const others = this.lastLabels === String(labels) ? [] : await all()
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
    return {
      settings,
      mirrors,
      all,
      database,
      timeline,
      redactions: this.redactions,
      log,
      warn,
      result,
      server,
      session,
    }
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
      // after an outage or a wait the slot stays where it is, so that the next cycle can use it and need not compare
      const isPassing = result.failures.some(error => error instanceof OutageError || error instanceof WaitError)
      if (!isPassing && !this.runtime.signal.aborted) await follower.confirm()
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
    if (cause instanceof LeaseError) throw cause
    this.mirrors.forget(table)
    this.report(table, cause, result, log.child({ table: labelOf(table) }))
  }
}
