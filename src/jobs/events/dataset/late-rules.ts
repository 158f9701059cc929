// Applies new rules about personal data to the events that a dataset already has.
import { ExportError, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import { identifier } from '../../../parquet/sql.js'
import { type Column, isNested, sourceNameOf, UNTYPED } from '../../../schema/column.js'
import { roleIn } from '../../../schema/event-columns.js'
import { entryOf } from '../../../schema/exact.js'
import { Kind } from '../../../schema/kinds.js'
import { cellJson, splitJson, textOf } from '../../../schema/print.js'
import { namesIn, needsRewriteHistory, type Redactions, withSecret } from '../../../schema/redactions.js'
import { Redactor } from '../../../sources/json/redactor.js'
import type { RuleNode } from '../../../sources/json/rule-tree.js'
import { type EventSettings, hasDigestIds } from '../../../stored/events.js'
import { removeOtherVersions } from '../../../stored/other-versions.js'
import { applyEdits, type Edit, neededEdits } from '../../../table/edits.js'
import { Key } from '../../../table/state/entries.js'
import type { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { removeClaims } from './equal-records.js'

/** The list that an export adds to an envelope as its last member. */
const NULL_KEYS = /^(.*)[,{]"nullKeys":(\[.*])}$/s

/** `redacted` gives the SQL for a JSON text after the rules of the column's node. */
function editOf(column: Column, node: RuleNode, exact: string | undefined, redacted: (json: string) => string): Edit {
  const { name, source, role, type, form, kinds = 0 } = column
  const [cell, entry] = [identifier(name), exact ? entryOf(exact, name) : 'NULL::VARCHAR']
  const printed = cellJson(role ? { ...column, form: 'json' } : column, cell)
  const original = `coalesce(${entry}, ${printed})`
  if (node.action === 'drop') return { column, changes: `${original} IS NOT NULL` }
  const changes = `${redacted(original)} <> ${original}`
  if (type === UNTYPED)
    return { column, changes, isOptional: true, next: { column, cell, exactEntry: redacted(entry) } }
  if (node.action === 'hash' || (node.action && !(kinds & Kind.nested))) {
    const text: Column = { name, source, type: 'VARCHAR', form: 'string', kinds: Kind.text }
    const exactEntry = `CASE WHEN ${entry} = 'null' THEN 'null' END`
    return { column, changes, next: { column: text, cell: `${redacted(original)} ->> '$'`, exactEntry } }
  }
  // a hash may not fit the type of a struct's field
  const next: Column = isNested(column) ? { name, source, type: 'JSON', form: 'json', kinds: Kind.nested } : column
  const json = role === 'extra' ? `nullif(${redacted(printed)}, '{}')` : redacted(printed)
  const value =
    role || next.form === 'json'
      ? `${json}::${next.type}`
      : form === 'string' && type === 'VARCHAR'
        ? `CASE WHEN ${cell} IS NOT NULL AND ${changes} THEN ${textOf(splitJson(redacted(original)))} ELSE ${cell} END`
        : cell
  return { column, changes, isOptional: true, next: { column: next, cell: value, exactEntry: redacted(entry) } }
}

/** The rules that are new to one dataset. */
export class LateRules {
  private readonly redactor: Redactor
  private edits: Edit[] = []
  private rows: number = 0

  private constructor(
    private readonly table: TableView<EventSettings>,
    private readonly rules: Redactions,
  ) {
    this.redactor = new Redactor({ ...withSecret(rules)!, done: namesIn(table.settings.redactions) })
  }

  /** Finds what some rules would change. It fails if that is a stored value, unless the run `mayRewrite` those. */
  static async check(
    table: TableView<EventSettings>,
    rules: Redactions | undefined,
    mayRewrite: boolean,
  ): Promise<LateRules | undefined> {
    const known = namesIn(table.settings.redactions)
    if (table.source === undefined || namesIn(rules).every(name => known.includes(name))) return undefined
    const late = new LateRules(table, rules!)
    late.checkFields()
    await late.plan()
    if (late.rows > 0 && !mayRewrite)
      throw needsRewriteHistory(table.locate(), [...late.redactor.report.paths.keys()], late.rows)
    // the ids of its records, also of erased ones, must go on being made as they were
    const fixesIds = hasDigestIds(table.settings) && !table.settings.idRedactions
    return late.edits.length > 0 || fixesIds ? late : undefined
  }

  /** `idRedactions` are the rules under which the ids of records without an id field have been made. */
  async apply(table: Table<EventSettings>, idRedactions: Redactions): Promise<void> {
    const { rules, redactor, edits } = this
    const { settings } = table
    // a rule that has met nothing may still turn out to be a typing error
    const isApplied = (rule: string): boolean =>
      namesIn(settings.redactions).includes(rule) || redactor.report.rules.has(rule)
    const [drop, hash] = [rules.drop.filter(isApplied), rules.hash.filter(isApplied)]
    await Transaction.run(table, async transaction => {
      transaction.setSettings({
        ...settings,
        redactions: { drop, hash, key: hash.length > 0 ? rules.key : undefined },
        idRedactions: hasDigestIds(settings) ? idRedactions : undefined,
      })
      transaction.set(Key.matchedRules, [...new Set([...table.matchedRules, ...redactor.report.rules])].sort())
      removeOtherVersions(transaction)
      removeClaims(transaction)
      if (edits.length > 0) await applyEdits(transaction, edits, key => this.isDropped(key))
    })
    if (edits.length === 0) return
    table.runtime.log.info(
      `${table.runtime.isDry ? 'Would apply' : 'Applied'} the new rules to ${formatCount(this.rows, 'earlier row')} of ${table.locate()}.`,
    )
  }

  private isDropped(key: string): boolean {
    return this.redactor.payload.child(key).action === 'drop'
  }

  /** Those fields have been copied to envelopes, the state and the names of folders. */
  private checkFields(): void {
    for (const [field, path] of Object.entries(this.table.settings.fields ?? {}) as [string, string][]) {
      if (this.redactor.payload.actionAt(path))
        throw new ExportError(
          `${this.table.locate()} is laid out by --${field}-field ${quoted(path)}, so that cannot be dropped or hashed now. Export to another output.`,
        )
    }
  }

  private redactEnvelope(text: string): string {
    const [, head, keys] = NULL_KEYS.exec(text) ?? []
    if (keys === undefined) return this.redactor.redactText(text, 'envelope')
    const nulls = (JSON.parse(keys) as string[]).filter(key => !this.isDropped(key))
    const own = this.redactor.redactText(`${head || '{'}}`, 'envelope')
    if (own === `${head || '{'}}` && nulls.length === (JSON.parse(keys) as string[]).length) return text
    return nulls.length > 0 ? `${own.slice(0, -1)}${own === '{}' ? '' : ','}"nullKeys":${JSON.stringify(nulls)}}` : own
  }

  private async plan(): Promise<void> {
    const { table, redactor } = this
    const { schema } = table
    const exact = roleIn(schema, 'exact')
    const nodeOf = (column: Column): RuleNode =>
      column.role ? redactor.payload : redactor.payload.child(sourceNameOf(column))
    const columns = schema.filter(column => {
      if (column.role) return /^(envelope|payload|extra)$/.test(column.role) && column.type !== UNTYPED
      const { action, mattersInside } = nodeOf(column)
      return action ?? (mattersInside && (exact ?? column.kinds! & Kind.nested))
    })
    const engine = await table.runtime.engine('streaming')
    const redact = await engine.define((index, text) =>
      columns[index].role === 'envelope'
        ? this.redactEnvelope(text)
        : redactor.redactText(text, nodeOf(columns[index])),
    )
    for (const node of columns.map(nodeOf)) if (node.action) redactor.report.note(node)
    const edits = columns.map((column, index) =>
      editOf(column, nodeOf(column), exact, json => `${redact}(${index}, ${json})`),
    )
    Object.assign(this, await neededEdits(table, edits))
  }
}
