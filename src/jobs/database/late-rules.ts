// Applies a rule to the values that a table of the output has taken before it came.
import { DoubtError, listed } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import { identifier } from '../../parquet/sql.js'
import { sumOfRows } from '../../run/files.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { asPsqlPrints } from '../../schema/print.js'
import { hashOf, namesIn, needsRewriteHistory, type Redacted, type Redactions } from '../../schema/redactions.js'
import { Redactor } from '../../sources/json/redactor.js'
import { mapColumns } from '../../sources/postgres/columns.js'
import { originOf } from '../../sources/postgres/database-id.js'
import { isSameRule, redactedIn, redactionOf, redactionsFor, rulesNaming } from '../../sources/postgres/redactions.js'
import { applyEdits, type Edit, neededEdits } from '../../table/edits.js'
import { batchesOf, openFiles, rowsOfFiles, withCopies } from '../../table/files.js'
import { liveColumns, timeColumns, valuesHash } from '../../table/identity.js'
import { supersededFolderOf } from '../../table/layouts.js'
import { openSupersededIfAny, readTable } from '../../table/open.js'
import { isOutputOf } from '../../table/siblings.js'
import type { Table, TableView } from '../../table/table.js'
import { Transaction } from '../../table/transaction.js'
import type { Discovery, FoundTable } from './discover.js'
import { type LiveSource, withSourceRows } from './source-rows.js'

/** The rules that have yet to be applied to each stored column, by its name. They name it as the output knows it. */
export type RulesByColumn = Map<string, Redacted[]>

/** The rules that name a table's stored columns, by the names that they have there or now have in any of some
 * `sources`. `followed` are further rules for the first of those, such as an attached partition has brought. */
export function lateRulesIn(
  rules: Redactions | undefined,
  table: TableView,
  sources: FoundTable[],
  found: Discovery,
  followed: Redacted[] = [],
): RulesByColumn {
  const { schema, sourceTable, settings } = table
  const late: RulesByColumn = new Map()
  const add = (column: Column | undefined, rule: Redacted): void => {
    const own = column && { ...rule, name: sourceNameOf(column), number: column.number ?? 0, isLate: true }
    const isCovered = (old: Redacted): boolean =>
      isSameRule(old, own!) ||
      (old.name === own!.name && old.action === 'hash' && !old.path && !(own!.action === 'drop' && !own!.path))
    if (own && ![...(settings.redacted ?? []), ...(late.get(column.name) ?? [])].some(isCovered))
      late.set(column.name, [...(late.get(column.name) ?? []), own])
  }
  const stored = schema.map(column => ({ ...column, name: sourceNameOf(column) }))
  for (const rule of rulesNaming(rules, sourceTable, stored)) add(schema[rule.number], rule)
  for (const source of rules ? sources : []) {
    const isSameTable = isOutputOf(table, originOf(found.database), source)
    const mapping = new Map(
      [...mapColumns(schema, source.columns, isSameTable)].map(([{ name }, column]) => [name, column]),
    )
    const more = source === sources[0] ? followed.filter(({ number, action }) => number && action !== 'hold') : []
    for (const rule of [...redactedIn(rules, source, found.hierarchy.relativesOf(source)), ...more])
      add(mapping.get(rule.name), rule)
  }
  return late
}

/** Whether a rule that is new to a table names a column that it no longer has. Only its old versions hold those values. */
export async function namesFormerColumn(rules: Redactions | undefined, table: TableView): Promise<boolean> {
  const { runtime, settings, sourceTable, formerNames, schema } = table
  const known = namesIn(settings.redactions)
  if (namesIn(rules).every(rule => known.includes(rule))) return false
  // format 2 recorded no former names
  const old = await openFiles(runtime, (await table.history()).files, table)
  const present = new Set(schema.map(sourceNameOf))
  const lost = old.flatMap(({ columns }) => columns.map(sourceNameOf)).filter(name => !present.has(name))
  const names = new Set([...formerNames.map(([name]) => name), ...lost])
  const columns = [...names].map(name => ({ name, sourceType: 'jsonb' }))
  return rulesNaming(rules, sourceTable, columns).some(({ rule }) => !known.includes(rule))
}

async function editsIn(table: TableView, late: RulesByColumn): Promise<{ edits: Edit[]; rows: number }> {
  const columns = table.schema.filter(({ name }) => late.has(name))
  if (columns.length === 0) return { edits: [], rows: 0 }
  const applied = columns.map(column =>
    (table.settings.redacted ?? []).filter(({ name, path }) => name === sourceNameOf(column) && path),
  )
  const redactions = columns.map(({ name }, index) => redactionOf([...applied[index], ...late.get(name)!], true))
  const redactors = redactions.map(
    (redaction, index) => redaction && new Redactor({ ...redaction, done: applied[index].map(({ path }) => path) }),
  )
  const engine = await table.runtime.engine('streaming')
  const redact = await engine.define((index, text) => {
    const { isWhole, secret } = redactions[index]!
    if (isWhole) return hashOf(text, secret!)
    try {
      return redactors[index]!.redactText(text)
    } catch {
      // a column that was no JSON then may hold the values anywhere
      return 'null'
    }
  })
  const edits = columns.map((column, index): Edit => {
    const [cell, redaction] = [identifier(column.name), redactions[index]]
    const changes = `${cell} IS NOT NULL`
    if (!redaction) return { column, changes }
    const value = `${redact}(${index}, ${asPsqlPrints(cell, column)})`
    if (!redaction.isWhole)
      return {
        column,
        changes: `${value} <> ${cell}::VARCHAR`,
        isOptional: true,
        next: { column, cell: `${value}::${column.type}` },
      }
    const needsRehash = column.type !== 'VARCHAR' || undefined
    const text = { ...column, type: 'VARCHAR', readAs: undefined, digits: undefined, chosen: undefined, needsRehash }
    return { column, changes, next: { column: text, cell: value } }
  })
  return neededEdits(table, edits)
}

/** How many of an archive's rows the table does not have as they are. */
async function countGone(table: TableView, live: LiveSource, origin: string): Promise<number> {
  const { settings, runtime } = table
  const isSameTable = isOutputOf(table, origin, live.whole)
  const { columns: exported } = redactionsFor(undefined, live.whole, [{ redacted: settings.redacted, isSameTable }])
  const mapping = mapColumns(table.schema, exported, isSameTable)
  const columns = [...mapping.values()]
  const select = ([values]: string[][]): string[] => [
    `${valuesHash(columns, column => values[columns.indexOf(column)])} AS hash`,
    '-1 AS weight',
  ]
  return withSourceRows(runtime, live, [[...mapping.keys()]], select, async (rows, engine) => {
    for (const batch of batchesOf(await openFiles(runtime, (await table.list()).intact, table)))
      await withCopies(runtime, batch, false, paths =>
        engine.run(
          `INSERT INTO ${rows} SELECT ${valuesHash(columns)}, 1 FROM ${rowsOfFiles(paths, batch[0].columns, table.schema)}`,
        ),
      )
    const counts = `FROM (SELECT greatest(sum(weight), 0) AS gone FROM ${rows} GROUP BY hash)`
    return Number((await engine.firstRow(['coalesce(sum(gone), 0)'], counts))[0])
  })
}

/** Fails if some rules cannot be applied to an archive, or would change rows that the source does not have and may not. */
export async function checkRewritable(
  table: TableView,
  late: RulesByColumn,
  { rewritesHistory, origin, live }: { rewritesHistory: boolean; origin: string; live?: () => Promise<LiveSource> },
): Promise<void> {
  const isWhole = ({ name }: Column, action?: string): boolean =>
    Boolean(late.get(name)?.some(rule => !rule.path && rule.action === (action ?? rule.action)))
  const needed = [
    ...timeColumns(table).filter(column => isWhole(column)),
    ...table.schema.filter(column => column.key && isWhole(column, 'drop')),
  ]
  if (needed.length > 0)
    throw new DoubtError(
      `${table.locate()} tells its rows apart by ${listed(needed.map(sourceNameOf))}, so the new rule cannot be applied there. A key can be hashed but not dropped. For a time, export to another output.`,
    )
  if (rewritesHistory) return
  const superseded = await readTable(table.runtime, supersededFolderOf(table.folder))
  const [own, old] = [await editsIn(table, late), await editsIn(superseded, late)]
  const columns = [...own.edits, ...old.edits].map(({ column }) => column)
  // the source does not have the values of a column that it has dropped
  const isInSource = live && own.edits.every(({ column }) => liveColumns(table).includes(column))
  const gone = own.rows > 0 && isInSource ? await countGone(table, await live(), origin) : own.rows
  if (gone + old.rows > 0)
    throw needsRewriteHistory(table.locate(), [...new Set(columns.map(sourceNameOf))], gone + old.rows)
}

/** Rewrites a table's files and its superseded rows in one commit. `more` adds to that what its job needs. */
export async function applyLateRules(
  table: Table,
  late: RulesByColumn,
  rules: Redactions,
  more?: (transaction: Transaction) => void,
): Promise<void> {
  const superseded = await openSupersededIfAny(table)
  const transactions = [table, ...(superseded ? [superseded] : [])].map(each => new Transaction(each))
  const [own] = transactions
  await Transaction.runAll(transactions, async () => {
    const redacted = [...(table.settings.redacted ?? []), ...[...late.values()].flat()]
    own.setSettings({ ...table.settings, redactions: rules, redacted })
    more?.(own)
    for (const transaction of transactions) {
      const { edits } = await editsIn(transaction.table, late)
      if (edits.length > 0) await applyEdits(transaction, edits)
      else transaction.removeAllVersions()
    }
  })
  const rows = formatCount(sumOfRows([...table.files()].map(([, file]) => file)), 'earlier row')
  table.runtime.log.info(
    `${table.runtime.isDry ? 'Would apply' : 'Applied'} the new rules to ${rows} of ${table.locate()}.`,
  )
}
