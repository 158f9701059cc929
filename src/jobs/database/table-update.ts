// Works out what every job must know of a table before it reads a row: which table it is, and what is kept out of it.
import { ExportError, listed, quoted } from '../../common/errors.js'
import type { Logger } from '../../monitor/logger.js'
import { sourceNameOf } from '../../schema/column.js'
import { namesIn, type Redactions } from '../../schema/redactions.js'
import { mapColumns, type Mapping, withChosenTypes } from '../../sources/postgres/columns.js'
import { type DatabaseId, originOf, sourceText } from '../../sources/postgres/database-id.js'
import type { SourceColumn, TableInfo } from '../../sources/postgres/describe.js'
import { redactionsFor } from '../../sources/postgres/redactions.js'
import type { Session } from '../../sources/postgres/session.js'
import { labelOf } from '../../sources/postgres/tables.js'
import type { TypeOptions } from '../../sources/postgres/types.js'
import { type Erasure, erasurePaths, withErasures } from '../../table/erasures.js'
import { timeColumns } from '../../table/identity.js'
import { newLineageId } from '../../table/siblings.js'
import { type Descriptor, Key, type Lineage, type TableSettings } from '../../table/state/entries.js'
import type { Table, TableView } from '../../table/table.js'
import type { Transaction } from '../../table/transaction.js'
import { askedColumns, askedTypes, exactColumns, keptColumns } from './chosen-columns.js'
import type { DatabaseSettings } from './options.js'
import { checkNotLate } from './redactions.js'
import type { OutputTables } from './tables.js'

/** What a job is given to bring one table up to date. */
export interface TableUpdate {
  /** It is in the snapshot that the rows are to come from. */
  session: Session
  settings: DatabaseSettings
  log: Logger
  table: Table
  /** With just the columns that `--columns` and the redactions leave. */
  source: TableInfo
  /** Names the database, as far as oids and transaction ids go. */
  origin: string
  /** Whether the output has been written from this very table before, and from all the partitions that it has now. */
  isKnown: boolean
  mapping: Mapping
  types: TypeOptions
  /** What every table of a database records of its settings. */
  recorded: TableSettings
  /** The other tables of the output that have held rows of this one, as they are now. */
  related(): Promise<TableView[]>
  /** Runs a task with what has been erased from the table and from those. */
  withErasures<T>(task: (erasures: Erasure[]) => Promise<T>): Promise<T>
  /** Records in a transaction what the table is and where its rows come from, with the job's own settings. */
  describe(transaction: Transaction, descriptor: Descriptor, settings?: object): void
}

/** What a job says of itself. */
export interface JobTraits {
  readonly kind: 'snapshot' | 'archive' | 'mirror'
  /**
   * Set if each run builds on the last, one table at a time. Such tables keep their key, columns and types, their rules
   * cannot change, and one that fails leaves the others going. Otherwise one commit replaces all rows of all tables.
   */
  readonly isIncremental: boolean
  /** Set if its tables keep the rows that the source deletes, which can then not be read again. */
  readonly keepsRows?: boolean
  /** The column that a table's rows are to be dated by, if the options name one. */
  askedTime?(source: TableInfo): string | undefined
}

/** What all tables of a run share. */
export interface UpdateContext {
  readonly settings: DatabaseSettings
  readonly job: JobTraits
  readonly tables: OutputTables
  /** Those of the run and of its output, and those that have met a value. The first cycle sets them. */
  readonly redactions?: { rules?: Redactions; matched: string[] }
  /** The folders of the last cycle's tables. Any other table may have been a partition meanwhile. */
  readonly exported: Set<string>
  /** Logs a message unless this run has done so before. */
  sayOnce(log: Logger, level: 'info' | 'warn', message: string): void
}

const isOf = ({ lineage }: TableView, origin: string, { oid }: TableInfo): boolean | undefined =>
  lineage && oid !== 0 && lineage.origin === origin && lineage.oid === oid

/** The other tables of the output that have taken rows of a table or of any of its partitions. */
async function findRelated(
  { tables, job }: UpdateContext,
  table: Table,
  origin: string,
  source: TableInfo,
): Promise<TableView[]> {
  // an archive that has files goes on with those, so the table's archive under its former name is not related
  const startsOver = job.keepsRows && [...table.files()].length > 0
  return (await tables.withMembers(origin, source.members)).filter(
    ({ folder, lineage }) => folder !== table.folder && !(startsOver && lineage!.oid === source.oid),
  )
}

/** A key that told the rows of one partition apart may recur in the others, whose rows were never erased. */
async function checkErasuresFit(other: TableView, source: TableInfo): Promise<void> {
  const { members = [source.oid], former = [] } = other.lineage ?? {}
  const [theirs, own] = [
    other.schema.filter(({ key }) => key).map(sourceNameOf),
    source.columns.filter(each => each.inPrimaryKey),
  ]
  const isUnique = theirs.length === 0 || (own.length > 0 && own.every(({ name }) => theirs.includes(name)))
  if (isUnique || [...members, ...former].includes(source.oid) || (await erasurePaths(other)).length === 0) return
  throw new ExportError(
    `Rows were erased from ${other.locate()} by ${listed(theirs)}, which does not tell them from the rows of the other partitions. Erase them in the source too, and export to another output.`,
  )
}

function nextLineage(
  { lineage: old, folder }: Table,
  origin: string,
  source: TableInfo,
  related: TableView[],
): Lineage {
  const members = new Set(source.members)
  const former = old?.origin === origin ? [...old.former, ...old.members].filter(oid => !members.has(oid)) : []
  return {
    id: old?.id ?? newLineageId(origin, source.oid, folder),
    origin,
    oid: source.oid,
    members: source.members.toSorted((a, b) => a - b),
    former: [...new Set(former)],
    related: [...new Set([...(old?.related ?? []), ...related.map(({ lineage }) => lineage!.id)])],
  }
}

/** `earlier` are the tables that have had the rows so far. The last is the one that is to get them. */
function exportedColumns(
  context: UpdateContext,
  { origin, log }: Pick<TableUpdate, 'origin' | 'log'>,
  whole: TableInfo,
  earlier: TableView[],
): { columns: SourceColumn[]; recorded: TableSettings } {
  const { settings, job } = context
  const { rules } = context.redactions!
  const mappingIn = (table: TableView): Mapping =>
    mapColumns(table.schema, whole.columns, isOf(table, origin, whole) ?? false)
  const applied = earlier.map(table => ({
    redacted: table.settings.redacted,
    isSameTable: isOf(table, origin, whole),
    relatedColumns: table === earlier.at(-1) ? undefined : table.schema.map(sourceNameOf),
  }))
  const { columns: allowed, redacted, added } = redactionsFor(rules, whole, applied)
  const own = earlier.at(-1)!.settings.redacted
  for (const { rule, action, name, number } of redacted ?? [])
    if (number && !namesIn(settings.redactions).includes(rule) && !own?.some(each => each.rule === rule))
      log.info(
        `The output's --${action}-column ${quoted(rule)} applies to ${quoted(name)} of ${quoted(labelOf(whole))} too.`,
      )
  const byName = new Map(allowed.map(column => [column.name, column]))
  const isDropped = (name: string): boolean => !byName.has(name) && whole.columns.some(each => each.name === name)
  const asked = whole.schema ? askedColumns(settings.columns, whole)?.filter(name => !isDropped(name)) : undefined
  const source = { ...whole, columns: allowed }
  const result = (chosen?: SourceColumn[]): ReturnType<typeof exportedColumns> => ({
    columns: chosen ?? allowed,
    recorded: { redactions: rules, redacted, hasChosenColumns: chosen !== undefined },
  })
  if (!job.isIncremental) return result(exactColumns(asked, source))

  for (const table of earlier)
    checkNotLate(
      added,
      table,
      [...mappingIn(table).keys()].map(({ name }) => name),
    )
  const lost = whole.columns.filter(({ name, inPrimaryKey }) => inPrimaryKey && isDropped(name))
  if (lost.length > 0)
    throw new ExportError(
      `Its rows are told apart by their primary key, so ${listed(lost.map(({ name }) => name))} cannot be dropped. Use --hash-column.`,
    )
  const table = earlier.find(each => each.settings.hasChosenColumns) ?? earlier.at(-1)!
  const mapping = mapColumns(table.schema, allowed, isOf(table, origin, whole) ?? false)
  const [time] = timeColumns(table).map(sourceNameOf)
  const isNeeded = (column: SourceColumn): boolean =>
    column.name === job.askedTime?.(whole) || (mapping.has(column) && sourceNameOf(mapping.get(column)!) === time)
  const warn = (message: string): void => context.sayOnce(log, 'warn', message)
  return result(keptColumns(asked, source, { ...table.settings, mapping, isNeeded }, warn))
}

/** `whole` is the table as the session's snapshot sees it. Its output is open. */
export async function prepareUpdate(
  context: UpdateContext,
  database: DatabaseId,
  session: Session,
  whole: TableInfo,
  log: Logger,
): Promise<TableUpdate> {
  const { settings, tables, job, redactions } = context
  const [table, origin] = [tables.of(whole)!, originOf(database)]
  const isSameTable = isOf(table, origin, whole)
  const members = new Set(table.lineage?.members)
  const isKnown = Boolean(isSameTable) && whole.members.every(oid => members.has(oid))
  // a damaged table may have had these rows, with rules and erasures for them
  if (!isKnown) await tables.checkAllRead()
  const found = isKnown && context.exported.has(table.folder) ? [] : await findRelated(context, table, origin, whole)
  const lineage = nextLineage(table, origin, whole, found)
  // a renamed table, or a partition that has been detached, starts as its earlier output went on
  const { columns, recorded } = exportedColumns(
    context,
    { origin, log },
    whole,
    isSameTable ? [table] : [...found, table],
  )
  const hasKey = whole.columns.every(
    ({ name, inPrimaryKey }) => !inPrimaryKey || columns.some(each => each.name === name),
  )
  const source = { ...whole, columns: hasKey ? columns : columns.map(column => ({ ...column, inPrimaryKey: false })) }
  const mapping = mapColumns(job.isIncremental ? table.schema : [], source.columns, isSameTable)
  recorded.portable = settings.portable || (job.isIncremental && Boolean(table.settings.portable))
  const types = withChosenTypes(
    { chosen: askedTypes(settings.columnTypes, source), portable: recorded.portable },
    mapping,
  )
  const matched = namesIn(redactions!.rules).filter(rule => redactions!.matched.includes(rule))
  const related = (): Promise<TableView[]> => tables.relatedTo(table, lineage)
  return {
    ...{ session, settings, log, table, source, origin, isKnown, mapping, types, recorded, related },
    async withErasures(task) {
      const others = await related()
      for (const other of others) await checkErasuresFit(other, whole)
      return withErasures([table, ...others], task, lineage)
    },
    describe(transaction, descriptor, own) {
      transaction.set(Key.descriptor, descriptor)
      transaction.set(Key.source, sourceText(database))
      transaction.set(Key.sourceTable, { schema: whole.schema, name: whole.name })
      transaction.set(Key.lineage, lineage)
      transaction.setSettings({ ...recorded, ...own })
      if (matched.length > 0) transaction.set(Key.matchedRules, matched)
    },
  }
}
