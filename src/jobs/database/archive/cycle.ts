import { ExportError, LeaseError, listed, quoted } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatCount } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { QUERIES_AT_ONCE } from '../../../run/runtime.js'
import { type DatabaseId, originOf, sourceText } from '../../../sources/postgres/database-id.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import type { Session } from '../../../sources/postgres/session.js'
import { labelOf, type SourceTable } from '../../../sources/postgres/tables.js'
import { joinKey } from '../../../store/store.js'
import type { TableView } from '../../../table/table.js'
import { compactQuiet } from '../../compact/merge.js'
import { checkSource, type CycleOutcome, TableCycles } from '../table-cycles.js'
import { partitionSpan } from '../../partitions.js'
import { type PostgresSettings, valueFor } from '../options.js'
import type { Archive, ArchiveSettings, Checks } from './archive.js'
import { Archives } from './archives.js'
import { allowedColumns } from '../chosen-columns.js'
import { discover, type Discovery, type Wanted } from '../discover.js'
import { archiveName, tableFolder } from './layout.js'
import { type AskedShape, TablePlan } from './plan.js'
import { findRedactions, type RunRedactions } from '../run-redactions.js'
import { addResult, type CycleResult, noResult, type SyncResult } from '../result.js'
import { TableCycle } from './table-cycle.js'
import { tidiedArchive } from './tidied.js'
import { askedColumn } from '../timestamp-column.js'

export interface CycleSettings extends PostgresSettings, Wanted, Pick<AskedShape, 'newColumns'> {
  once: boolean
  compacts: boolean
  lookbackMs: number
  fullCheckMs: number
  /** Whether a process's first cycle checks whole tables, however recently that was done. */
  startsFull: boolean
  acceptNewSource: boolean
  /** Whether other processes may write archives in the same output. */
  isSharded: boolean
}

/** Runs cycles over all tables. */
export class SyncCycles extends TableCycles<CycleSettings> {
  private readonly archives: Archives = new Archives(this.runtime)
  /** By the archive's id. The state has them too, but only as of its last commit. */
  private readonly checks: Map<string, Checks> = new Map()
  private lastFolders: Set<string> = new Set()
  private hasDiscovered: boolean = false
  /** The first cycle sets them. */
  private redactions?: RunRedactions

  protected async cycle(log: Logger): Promise<CycleOutcome> {
    const first = await this.connect(this.settings.connection, log, 1)
    const { database, tables, described, skipped } = await this.discover(first, log).finally(() => first.close())
    const result: CycleResult = { ...noResult(), skipped, failures: [] }
    const attempt = (table: SourceTable, step: (log: Logger) => Promise<unknown>): Promise<boolean> => {
      const tableLog = log.child({ table: archiveName(table) })
      return step(tableLog).then(
        () => true,
        error => {
          this.archives.drop(tableFolder(table))
          this.report(table, error, result, tableLog)
          return false
        },
      )
    }
    const isOpen = await mapSettled(tables, 8, table =>
      attempt(table, () => this.archives.openFresh(tableFolder(table))),
    )
    const queue = tables.filter((_, index) => isOpen[index])
    this.throwRefusal(result)
    await this.prepare(queue, database)
    this.redactions ??= await findRedactions(this.settings, described, await this.archives.all(), {
      folderOf: table => joinKey(this.runtime.root, tableFolder(table)),
      connect: () => this.connect(first.leader.settings, log, 1),
      log,
    })
    const { poolSize } = this.settings
    const lanes = Math.min(queue.length, poolSize, QUERIES_AT_ONCE)
    const work = async (): Promise<void> => {
      let session: Session | undefined
      while (!this.stop.aborted && queue.length > 0) {
        const table = queue.shift()!
        const isDone = await attempt(table, async tableLog => {
          // of several hosts, a cycle keeps to the one whose catalog it has read
          session ??= await this.connect(first.leader.settings, log, Math.floor(poolSize / lanes))
          addResult(result, await this.syncTable(table, database, session, tableLog))
        })
        if (!isDone) session = void session?.close()
      }
      session?.close()
    }
    await Promise.all(Array.from({ length: lanes }, work))
    this.lastFolders = new Set(tables.map(tableFolder).filter(folder => this.archives.has(folder)))
    this.throwRefusal(result)
    const updated = result.updated > 0 ? ` and ${formatCount(result.updated)} updated` : ''
    return { result, tables: tables.length, left: queue.length, outcome: formatCount(result.rows, 'new row') + updated }
  }

  forget(): void {
    this.archives.dropAll()
  }

  private throwRefusal({ failures }: CycleResult): void {
    const refusal = failures.find(error => error instanceof LeaseError)
    if (refusal) throw refusal
  }

  private async discover(session: Session, log: Logger): Promise<Discovery> {
    const found = await discover(session, this.settings, table => this.archives.has(tableFolder(table)))
    const { skipped, unreadable, hasAny } = found
    // a table that is renamed later takes its archive along, and with it the choice of columns, except between shards
    this.warnOf(
      found,
      '--exclude, --timestamp-column or --column-type',
      !this.hasDiscovered || this.settings.isSharded,
      log,
    )
    this.hasDiscovered = true
    for (const { table, reason } of skipped)
      this.sayOnce(
        log.child({ table: table.replace(/^public\./, '') }),
        'info',
        `Skipping ${quoted(table)}: ${reason}.`,
      )
    if (hasAny) return { ...found, skipped: [...unreadable, ...skipped] }
    throw new ExportError(
      skipped.length > 0
        ? `There is nothing to export, since no table has a time column: ${listed(skipped.map(({ table }) => table))}. Pass --all-tables, or name tables with --table.`
        : 'There is no table to export. Check --db-name, --schema and --exclude.',
    )
  }

  /** Checks that the open archives are of this database, and brings them to their tables' present names. */
  private async prepare(tables: SourceTable[], database: DatabaseId): Promise<void> {
    const { archives, settings } = this
    for (const each of settings.acceptNewSource ? [] : tables)
      checkSource((await archives.open(tableFolder(each))).table, database, 'an archive')
    archives.refresh()
    if (settings.isSharded) return
    await archives.followRenames(originOf(database), new Map(tables.map(table => [table.oid, tableFolder(table)])))
  }

  /** The archives that have a table's rows so far. A partition that has been detached starts as its parent went on. */
  private async earlierArchives(
    table: TableInfo,
    archive: Archive,
    origin: string,
  ): Promise<TableView<ArchiveSettings>[]> {
    const { archives } = this
    return archive.relation ? [] : archives.read(await archives.kinOf(tableFolder(table), origin, table))
  }

  private async syncTable(
    chosen: SourceTable,
    database: DatabaseId,
    session: Session,
    log: Logger,
  ): Promise<SyncResult> {
    const { runtime, settings, archives } = this
    const folder = tableFolder(chosen)
    const archive = await archives.open(folder)
    const [whole] = await session.begin([chosen])
    const origin = originOf(database)
    const askedTime = askedColumn(settings.timestampColumns, whole, whole.columns)
    const kin = await this.earlierArchives(whole, archive, origin)
    const isSameTable = archive.relation?.origin === origin && archive.relation.oid === whole.oid
    const { rules, matched } = this.redactions!
    const { table, redacted, hasChosenColumns } = allowedColumns(whole, [...kin, archive.table], {
      entries: settings.columns,
      rules,
      timestamp: askedTime,
      isSameTable,
      warn: message => this.sayOnce(log, 'warn', message),
    })
    const plan = new TablePlan(session, archive, table, origin, {
      timestamp: askedTime,
      hasChosenColumns,
      redactions: rules,
      redacted,
      partitionBy: valueFor(settings.partitionBy, table),
      newColumns: settings.newColumns,
      types: settings.typeOptions(table),
    })
    const { timestamp } = plan.timing
    const slow =
      timestamp?.leadsIndex || table.kind === 'v'
        ? ''
        : `${timestamp ? ' It has no index, so each' : ' Each'} cycle scans the table.`
    this.sayOnce(
      log,
      'info',
      `Exporting ${quoted(labelOf(table))} by ${timestamp ? quoted(timestamp.name) : 'its keys'}.${slow}`,
    )
    // a table that the last cycle did not export may have been a partition meanwhile
    const mayHaveKin = !plan.isKnown || !this.lastFolders.has(folder)
    const relation = plan.relation(mayHaveKin ? await archives.kinOf(folder, origin, table) : [])

    const nowMs = session.mark.takenMs
    const before =
      this.checks.get(relation.id) ?? (settings.startsFull ? undefined : archive.table.position<Checks>('checks'))
    const isFull = !before || !plan.isKnown || nowMs - before.fullMs >= settings.fullCheckMs
    const checks = { lastMs: nowMs, fullMs: isFull ? nowMs : before.fullMs }
    const cycle = new TableCycle({
      runtime,
      session,
      archive,
      plan,
      settings,
      source: sourceText(database),
      kin: () => archives.read(relation.kin),
      finish(transaction, { files, rewritten }) {
        transaction.setPosition('relation', relation)
        if (matched.length > 0) transaction.setPosition('redacted', matched)
        if (isFull || files.length + rewritten.length > 0) transaction.setPosition('checks', checks)
      },
    })
    // a pause longer than the lookback must not open a gap
    const done = await cycle.run(isFull ? undefined : Math.min(before.lastMs, nowMs) - settings.lookbackMs)
    this.checks.set(relation.id, checks)
    const { rows, updated, superseded, files, rewritten } = done
    this.status.published([[archiveName(table), rows]], files.length)
    const more =
      rewritten.length > 0
        ? `, and rewrote ${formatCount(rewritten.length, 'file')} with ${formatCount(updated, 'updated row')}`
        : ''
    log[rows > 0 || more ? 'info' : 'debug'](
      `${runtime.isDry ? 'Would have exported' : 'Exported'} ${formatCount(rows, 'row')} to ${formatCount(files.length, 'file')}${more}${isFull ? ', after a full check' : ''}.`,
    )
    if (settings.compacts || archive.table.format === 'delta') {
      const isQuiet = (path: string): boolean => partitionSpan(path).endMs <= nowMs - settings.lookbackMs
      await compactQuiet(tidiedArchive(archive.table), settings.fileBytes, isQuiet)
    }
    const described = files.map(file => runtime.describe(file)).sort((a, b) => (a.path < b.path ? -1 : 1))
    const shown = archive.table.schema.map(({ name, type }) => ({ name, type }))
    const tables = [
      { table: labelOf(table), path: archive.table.locate(), format: archive.table.format, rows, columns: shown },
    ]
    return {
      rows,
      updated,
      superseded,
      rewritten: rewritten.length + done.levelled,
      files: described,
      tables,
      skipped: [],
    }
  }
}
