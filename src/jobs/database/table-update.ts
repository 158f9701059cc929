// Works out what every job must know of a table before it reads a row: which table it is, and what is kept out of it.
import { ExportError, listed, quoted } from '../../common/errors.js'
import type { Logger } from '../../monitor/logger.js'
import { sourceNameOf } from '../../schema/column.js'
import { appliesAtAnyDepth } from '../../schema/name-patterns.js'
import { heldMessage, namesIn, type Redactions } from '../../schema/redactions.js'
import { mapColumns, type Mapping, withChosenTypes } from '../../sources/postgres/columns.js'
import { originOf, sourceText } from '../../sources/postgres/database-id.js'
import { primaryKey, type SourceColumn, type TableInfo } from '../../sources/postgres/describe.js'
import { isSameRule, redactionsFor } from '../../sources/postgres/redactions.js'
import type { Session } from '../../sources/postgres/session.js'
import { labelOf } from '../../sources/postgres/tables.js'
import type { TypeOptions } from '../../sources/postgres/types.js'
import { idOf } from '../../table/erasures.js'
import { liveColumns, timeColumns } from '../../table/identity.js'
import { isOutputOf, newLineageId } from '../../table/siblings.js'
import { type Descriptor, type Excluded, Key, type Lineage, type TableSettings } from '../../table/state/entries.js'
import type { Table, TableView } from '../../table/table.js'
import type { Transaction } from '../../table/transaction.js'
import { askedColumns, askedTypes, keptColumns, type Naming, replacingColumns } from './chosen-columns.js'
import type { Discovery } from './discover.js'
import { applyLateRules, checkRewritable, lateRulesIn, namesFormerColumn } from './late-rules.js'
import type { DatabaseSettings } from './options.js'
import type { LiveSource } from './source-rows.js'
import type { OutputTables } from './tables.js'

/** The position that tells when the server had been started, as of the last time that a table's values were compared. */
export const SERVER_START = 'serverStart'

/** What a job is given to bring one table up to date. */
export interface TableUpdate {
  /** It is in the snapshot that the rows are to come from. */
  session: Session
  settings: DatabaseSettings
  log: Logger
  table: Table
  /** The table with all its columns, and with just those that `--columns` and the rules leave. */
  whole: TableInfo
  source: TableInfo
  /** Names the database, as far as oids and transaction ids go. */
  origin: string
  /** Whether the output has been written from this very table before, and from all the partitions that it has now. */
  isKnown: boolean
  /** The outputs that its rows have gone to, which end with its own. */
  predecessors: TableView[]
  mapping: Mapping
  types: TypeOptions
  /** What every table of a database records of its settings. */
  recorded: TableSettings
  /** The other tables of the output that have held rows of this one, as they are now. */
  related(): Promise<TableView[]>
  /** How many of the rows that have been read were left out, since they have been erased. */
  keptOut: number
  /** Records in a transaction what the table is and where its rows come from, with the job's own settings. */
  describe(transaction: Transaction, descriptor: Descriptor, settings?: object): void
}

/** What a job says of itself. */
export interface JobTraits {
  readonly kind: 'snapshot' | 'archive' | 'mirror'
  /**
   * Set if each run builds on the last, one table at a time. Such tables keep their key, columns and types,
   * and one that fails leaves the others going. Otherwise one commit replaces all rows of all tables.
   */
  readonly isIncremental: boolean
  /** Set if its tables keep the rows that the source deletes, which can then not be read again. */
  readonly keepsRows?: boolean
  /** The column that a table's rows are to be dated by, if the options name one. */
  askedTime?(source: TableInfo): string | undefined
  /** Adds what it needs to a transaction that applies a late rule to a table's files. */
  onRewritten?(this: void, transaction: Transaction): void
}

/** The rules about personal data of a run and of its output. */
export interface OutputRules {
  readonly redactions?: Redactions
  /** The names of `--keep-column`. */
  readonly kept: string[]
  /** The rules that have met a value. */
  readonly matched: string[]
  /** The ruled names for which a column is held back, if it is new and looks like one. */
  heldNames(table: TableInfo, column: SourceColumn): Iterable<string>
}

/** What all tables of a run share. */
export interface UpdateContext {
  readonly settings: DatabaseSettings
  readonly job: JobTraits
  readonly tables: OutputTables
  /** The first cycle sets them. */
  readonly rules?: OutputRules
  /** The folders of the last cycle's tables. Any other table may have been a partition meanwhile. */
  readonly exported: Set<string>
  /** What a table is to record of `--exclude`. */
  exclusionsFor(table: TableInfo): Excluded[]
  /** Logs a message unless this run has done so before. */
  sayOnce(log: Logger, level: 'info' | 'warn', message: string): void
}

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
    partitionKey: source.partitionKey,
  }
}

/** The table's columns after the rules. `earlier` are the tables that have had its rows or its parents'. */
function ruledColumns(
  context: UpdateContext,
  { database, hierarchy }: Discovery,
  whole: TableInfo,
  earlier: TableView[],
  log: Logger,
): ReturnType<typeof redactionsFor> {
  const { settings, tables } = context
  const rules = context.rules!
  const own = tables.of(whole)!
  const applied = earlier.map(table => ({
    redacted: table.settings.redacted,
    schema: table.schema,
    isSameTable: isOutputOf(table, originOf(database), whole),
    isRelative: table !== own,
  }))
  const ruled = redactionsFor(rules.redactions, whole, applied, {
    relatives: hierarchy.relativesOf(whole),
    kept: rules.kept,
    heldNames: column => rules.heldNames(whole, column),
  })
  for (const { rule, action, name, number, path } of ruled.redacted ?? []) {
    const [column, isNewToTable] = [
      `${labelOf(whole)}.${name}`,
      !own.settings.redacted?.some(each => each.rule === rule),
    ]
    if (action === 'hold') context.sayOnce(log, 'warn', heldMessage(column, rule))
    else if (number && isNewToTable && !appliesAtAnyDepth(path) && !namesIn(settings.redactions).includes(rule))
      log.info(
        `The output's --${action}-column ${quoted(rule)} applies to ${quoted(name)} of ${quoted(labelOf(whole))} too.`,
      )
  }
  return ruled
}

/** Those of the `allowed` columns that `--columns` chooses, if it does. The last of `earlier` is to get the rows. */
function chosenColumns(
  context: UpdateContext,
  { origin, log }: Pick<TableUpdate, 'origin' | 'log'>,
  whole: TableInfo,
  { columns: allowed, redacted = [] }: ReturnType<typeof redactionsFor>,
  earlier: TableView[],
): SourceColumn[] | undefined {
  const { settings, job } = context
  const byName = new Map(allowed.map(column => [column.name, column]))
  const isLeftOut = (name: string): boolean => !byName.has(name) && whole.columns.some(each => each.name === name)
  const asked = whole.schema ? askedColumns(settings.columns, whole)?.filter(name => !isLeftOut(name)) : undefined
  const source = { ...whole, columns: allowed }
  const limited = earlier.find(each => each.settings.hasChosenColumns)
  // a snapshot that has no lineage is older than this record, so its columns only may have been chosen
  if (!job.isIncremental) return replacingColumns(asked, source, limited?.lineage && limited)

  const lost = whole.columns.filter(
    ({ name, inPrimaryKey }) => (inPrimaryKey || allowed.length === 0) && isLeftOut(name),
  )
  const held = redacted.find(({ action, name }) => action === 'hold' && lost.some(each => each.name === name))
  if (held)
    throw new ExportError(
      `It cannot do without one of its columns. ${heldMessage(`${labelOf(whole)}.${held.name}`, held.rule)}`,
    )
  if (lost.some(({ inPrimaryKey }) => inPrimaryKey))
    throw new ExportError(
      `Its rows are told apart by their primary key, so ${listed(lost.map(({ name }) => name))} cannot be dropped. Use --hash-column in its place, in a new output, or leave the table out with --exclude.`,
    )
  const table = limited ?? earlier.at(-1)!
  const mapping = mapColumns(table.schema, allowed, isOutputOf(table, origin, whole) ?? false)
  const [time] = timeColumns(table).map(sourceNameOf)
  const isNeeded = (column: SourceColumn): boolean =>
    column.name === job.askedTime?.(whole) || (mapping.has(column) && sourceNameOf(mapping.get(column)!) === time)
  const names = [
    ...liveColumns(table)
      .map(sourceNameOf)
      .map((name): Naming => [name, name]),
    ...table.formerNames,
  ]
  const warn = (message: string): void => context.sayOnce(log, 'warn', message)
  return keptColumns(asked, source, { ...table.settings, mapping, names, isNeeded }, warn)
}

/** The former names of a table's columns, once it has taken over from `before`. `erase` goes by them. */
function nextFormerNames(
  before: TableView,
  source: TableInfo,
  isSameTable: boolean | undefined,
): TableView['formerNames'] {
  const present = new Map(
    [...mapColumns(before.schema, source.columns, isSameTable)].map(([{ name }, column]) => [column, name]),
  )
  const changes = liveColumns(before)
    .map((column): [string, string | null] => [sourceNameOf(column), present.get(column) ?? null])
    .filter(([former, now]) => former !== now)
  const renames = new Map(changes)
  const earlier = before.formerNames.map(([former, now]): [string, string | null] => [
    former,
    now !== null && renames.has(now) ? renames.get(now)! : now,
  ])
  return [...new Map([...earlier, ...changes].map(pair => [JSON.stringify(pair), pair])).values()]
}

/** The outputs of a table's ancestors. Their rules hold for a new child too, whatever they have been renamed to. */
async function findAncestors(
  { tables }: UpdateContext,
  { database, hierarchy }: Discovery,
  whole: TableInfo,
): Promise<TableView[]> {
  const own = hierarchy.byOid.get(whole.oid)
  return own
    ? tables.withMembers(
        originOf(database),
        hierarchy.ancestors(own).map(({ oid }) => oid),
      )
    : []
}

/** `whole` is the table as the session's snapshot sees it. Its output is open. */
export async function prepareUpdate(
  context: UpdateContext,
  found: Discovery,
  session: Session,
  whole: TableInfo,
  log: Logger,
): Promise<TableUpdate> {
  const { settings, tables, job } = context
  const rules = context.rules!
  const [table, origin] = [tables.of(whole)!, originOf(found.database)]
  const isSameTable = isOutputOf(table, origin, whole)
  const members = new Set(table.lineage?.members)
  const isKnown = Boolean(isSameTable) && whole.members.every(oid => members.has(oid))
  // a damaged table may have had these rows, with rules and erasures for them
  if (!isKnown) await tables.checkAllRead()
  const others = isKnown && context.exported.has(table.folder) ? [] : await findRelated(context, table, origin, whole)
  const lineage = nextLineage(table, origin, whole, others)
  // a renamed table, or a partition that has been detached or attached, goes on as its earlier output did
  const earlier = [...others, table]
  const ids = (): string[] => (whole.oid ? whole.members.map(oid => idOf({ origin, oid })!) : [])
  if (!isKnown) await tables.checkErasuresFollow(table, ids(), others)
  const ancestors = isSameTable || !rules.redactions ? [] : await findAncestors(context, found, whole)
  const ruled = ruledColumns(context, found, whole, [...new Set([...ancestors, ...earlier])], log)
  const late = lateRulesIn(rules.redactions, table, [whole], found, ruled.redacted)
  const isLate = late.size > 0 || (await namesFormerColumn(rules.redactions, table))
  const predecessors = isSameTable ? [table] : earlier
  const chosen = chosenColumns(context, { origin, log }, whole, ruled, predecessors)
  const columns = chosen ?? ruled.columns
  const hasKey = primaryKey(whole.columns).every(({ name }) => columns.some(each => each.name === name))
  const source = { ...whole, columns: hasKey ? columns : columns.map(column => ({ ...column, inPrimaryKey: false })) }
  const mapping = mapColumns(job.isIncremental ? table.schema : [], source.columns, isSameTable)
  const recorded: TableSettings = {
    redactions: rules.redactions,
    redacted: ruled.redacted?.map(each =>
      late.size > 0 && [...late.values()].flat().some(own => isSameRule(own, each)) ? { ...each, isLate: true } : each,
    ),
    plainColumns: rules.kept.length > 0 ? rules.kept : undefined,
    hasChosenColumns: chosen !== undefined,
    portable: settings.portable || (job.isIncremental && Boolean(table.settings.portable)),
  }
  const types = withChosenTypes(
    { chosen: askedTypes(settings.columnTypes, source), portable: recorded.portable! },
    mapping,
  )
  if (job.keepsRows && late.size > 0) {
    const live = async (): Promise<LiveSource> => ({ session, whole, types, settings })
    await checkRewritable(table, late, { rewritesHistory: settings.rewritesHistory, origin, live })
    await applyLateRules(table, late, rules.redactions!, job.onRewritten)
    return prepareUpdate(context, found, session, whole, log)
  }
  const before = earlier.findLast(each => isOutputOf(each, origin, whole)) ?? table
  const formerNames = nextFormerNames(before, source, isOutputOf(before, origin, whole))
  const matched = namesIn(rules.redactions).filter(rule => rules.matched.includes(rule))
  const given = context.exclusionsFor(whole)
  const givenNames = new Set(given.map(({ name }) => name))
  const excluded = [...table.excluded.filter(({ name }) => !givenNames.has(name)), ...given].sort((a, b) =>
    a.name.localeCompare(b.name),
  )
  return {
    ...{ session, settings, log, table, whole, source, origin, isKnown, mapping, types, recorded, keptOut: 0 },
    predecessors,
    related: () => tables.relatedTo(table, lineage),
    describe(transaction, descriptor, own) {
      transaction.set(Key.descriptor, descriptor)
      transaction.set(Key.source, sourceText(found.database))
      transaction.set(Key.sourceTable, { schema: whole.schema, name: whole.name })
      transaction.set(Key.lineage, lineage)
      transaction.setSettings({ ...recorded, ...own })
      if (formerNames.length > 0) transaction.set(Key.formerNames, formerNames)
      if (excluded.length > 0) transaction.set(Key.excluded, excluded)
      if (matched.length > 0) transaction.set(Key.matchedRules, matched)
      if (isLate) transaction.removeAllVersions()
    },
  }
}
