// Keeps a table's erasures in force while its key or its rules change, or its rows move to another table.
import { listed } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Engine } from '../../parquet/engine.js'
import { readParquet } from '../../parquet/sql.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import type { SourceColumn } from '../../sources/postgres/describe.js'
import { hasDuplicates } from '../../sources/postgres/probes.js'
import { redactColumns } from '../../sources/postgres/redactions.js'
import {
  counterparts,
  type Erasure,
  type ErasureFooter,
  hashesIn,
  idOf,
  keyedHashes,
  newErasurePath,
  underKey,
  untraceable,
  withErasures,
} from '../../table/erasures.js'
import { erasedColumn, fallbackColumnsOf, normalizedHash, normalizedText, valuesHash } from '../../table/identity.js'
import type { Transaction } from '../../table/transaction.js'
import { checkKeyHolds, type IdentityChanges, identityChanges } from './identity-changes.js'
import { type LiveSource, withSourceRows } from './source-rows.js'
import type { TableUpdate } from './table-update.js'

/** Picks some of the source's rows. */
export type Taken = Pick<LiveSource, 'where' | 'chunks'>

/** The erased rows among those that have been read from the source. */
interface Found {
  /** What follows FROM for those of some hashes: the old one as `erased`, and the new plain `hash` and `fallback`. */
  among(hashes: string): string
  /** Set if an old hash fits several rows, or a new one fits a row that was not erased. */
  isAmbiguous: boolean
  exists(select: string): Promise<boolean>
}

const existsIn = async (engine: Engine, select: string): Promise<boolean> =>
  (await engine.firstRow([`EXISTS (${select})`], ''))[0] === 'true'

/** Brings one erasure up to date with its table, in a transaction. */
class ErasureMigration {
  private readonly changes: IdentityChanges
  /** How the hashes are made from now on. */
  private readonly footer: ErasureFooter

  /** `columns` are those that the table's rows are to have. */
  constructor(
    private readonly update: TableUpdate,
    private readonly transaction: Transaction,
    private readonly erasure: Erasure,
    columns: Column[],
  ) {
    const { identity } = (this.changes = identityChanges(erasure, update, columns))
    const { isOfOldVersions } = erasure
    this.footer = {
      columns: identity.map(erasedColumn),
      fallbackColumns: isOfOldVersions ? undefined : fallbackColumnsOf(identity, columns).map(erasedColumn),
      redacted: update.recorded.redacted ?? [],
      key: transaction.settings.redactions?.key,
      isOfOldVersions,
    }
  }

  /** Gives what keeps its rows out, of those that are `taken`. `current` are the erasures that are up to date already. */
  async run(taken: Taken, current: Erasure[]): Promise<Erasure[]> {
    const { update, erasure } = this
    const { lost, needsRehash } = this.changes
    if (lost.length > 0 && (erasure.isOfOldVersions || erasure.isOutdated)) return []
    if (lost.length > 0) throw untraceable(`without ${listed(lost)}`)
    const inherited = new Set(erasure.files.map(({ table }) => table).filter(table => table !== update.table))
    for (const other of inherited) checkKeyHolds(other, update.whole)
    if (needsRehash && !erasure.isOutdated) return [await this.find({}, found => this.rehash(found))]
    const isOwn = inherited.size === 0 && erasure.isSameTable !== false
    if (!erasure.isOutdated) return [isOwn ? erasure : await this.replace(this.reboundFooter(), all => `FROM ${all}`)]
    const returned = await this.find(taken, found => this.addReturned(found, current))
    // plain hashes would confirm a guess at a value that a later rule hides
    const key = erasure.key ? undefined : this.footer.key
    const footer = { ...this.reboundFooter(), key: erasure.key ?? key }
    if (!isOwn || !returned || key)
      await this.replace(footer, all =>
        keyedHashes(`FROM ${all} WHERE ${Boolean(returned)}`, { ...footer, key }, update.table),
      )
    return returned ?? []
  }

  /** Records the erased rows as they are now. The hashes of those that the source lacks are kept, in case they return. */
  private async rehash({ among, isAmbiguous, exists }: Found): Promise<Erasure> {
    const { erasure, footer } = this
    const { retyped, hasLostKey } = this.changes
    const all = hashesIn(erasure)
    const unfound = `FROM ${all} WHERE hash NOT IN (SELECT erased FROM ${among(all)})`
    // after a change of type, a row that is not found may still be there
    if (!erasure.isOfOldVersions && (isAmbiguous || (retyped.length > 0 && (await exists(unfound))))) throw this.doubt()
    // an erased row may yet change in the columns that its key has gained
    const outdated = hasLostKey || isAmbiguous ? `FROM ${all}` : unfound
    if (await exists(outdated)) {
      const old = { ...this.reboundFooter(), key: footer.key ?? erasure.key, isOutdated: true }
      const select = keyedHashes(outdated, { ...old, key: erasure.key ? undefined : old.key }, this.update.table)
      await this.stage(newErasurePath(), select, old)
    }
    return this.replace(footer, hashes =>
      keyedHashes(`FROM ${among(hashes)} WHERE ${!isAmbiguous}`, footer, this.update.table),
    )
  }

  /**
   * Makes a new erasure of the rows that fit outdated hashes, and that nothing else keeps out. It gives nothing if
   * those are of a short key that has turned out not to tell the rows apart.
   */
  private async addReturned({ among, isAmbiguous, exists }: Found, current: Erasure[]): Promise<Erasure[] | undefined> {
    const { erasure, footer } = this
    const { table, session, whole } = this.update
    const isKeptOut = current.map(
      each => `${underKey('found.hash', each.key, table.locate())} IN (SELECT hash FROM ${hashesIn(each)})`,
    )
    const returned = `FROM ${among(hashesIn(erasure))} found WHERE NOT (${isKeptOut.join(' OR ') || 'false'})`
    if ((isAmbiguous && erasure.isOfOldVersions) || !(await exists(returned))) return []
    if (erasure.isOfShortKey) {
      const names = counterparts(erasure, erasure.columns, whole.columns).map(column => column!.name)
      if (await hasDuplicates(session, whole, names)) return undefined
    }
    if (isAmbiguous || (this.changes.hasLostKey && !erasure.isOfShortKey)) throw this.doubt()
    const file = await this.stage(newErasurePath(), keyedHashes(returned, footer, table), footer)
    return [{ ...footer, isSameTable: true, files: [file] }]
  }

  private doubt(): Error {
    const { retyped, hasLostKey, oldColumns } = this.changes
    if (hasLostKey) return untraceable(`since ${listed(oldColumns.map(sourceNameOf))} is no longer the primary key`)
    if (retyped.length > 0) return untraceable(`since the type of ${listed(retyped.map(sourceNameOf))} has changed`)
    return untraceable('with its present rules and labels')
  }

  /** The erasure's own footer, with the names and numbers that its columns have in this table. */
  private reboundFooter(): ErasureFooter {
    const { erasure, update, changes } = this
    const names = new Map<string, string>()
    const rebound = (columns: Column[]): Column[] =>
      counterparts(erasure, columns, update.whole.columns).map((source, index) => {
        if (source) names.set(sourceNameOf(columns[index]), source.name)
        return { ...columns[index], source: source?.name ?? columns[index].source, number: source?.number }
      })
    const { key, isOfOldVersions, isOutdated, isOfShortKey } = erasure
    return {
      columns: rebound(changes.oldColumns),
      fallbackColumns: erasure.fallbackColumns && rebound(erasure.fallbackColumns),
      redacted: changes.oldRules.map(each => ({ ...each, name: names.get(each.name) ?? each.name })),
      ...{ key, isOfOldVersions, isOutdated, isOfShortKey },
    }
  }

  /** Reads some of the source's rows, and hashes each as the erasure did and as it is exported now. */
  private async find<T>(taken: Taken, task: (found: Found) => Promise<T>): Promise<T> {
    const { update, erasure, footer } = this
    const { oldRules, retyped, isShifted, hasNewRules } = this.changes
    const asThen = (old: Column[]): (SourceColumn | undefined)[] =>
      counterparts(erasure, old, update.whole.columns).map((source, index) => {
        if (!source) return undefined
        const rules = oldRules.filter(({ name }) => name === sourceNameOf(old[index]))
        return redactColumns(
          [source],
          rules.map(each => ({ ...each, name: source.name })),
        )[0]
      })
    const asNow = (columns: Column[]): SourceColumn[] =>
      columns.map(({ number }) => update.source.columns.find(each => each.number === number)!)
    const [oldKey, oldFallback] = [erasure.columns, erasure.fallbackColumns ?? []]
    const [newKey, newFallback] = [footer.columns, footer.fallbackColumns ?? []]
    const usesKey = !(isShifted && erasure.fallbackColumns)
    const usesFallback = erasure.fallbackColumns && (retyped.length > 0 || !(hasNewRules || this.changes.hasLostKey))
    const asStored = (hash: string): string => underKey(hash, erasure.key, update.table.locate())
    const select = ([ofOldKey, ofOldFallback, ofNewKey, ofNewFallback]: string[][]): string[] => {
      const typed = (values: string[], columns: Column[]) => (column: Column) =>
        `TRY_CAST(${values[columns.indexOf(column)]} AS ${column.type})`
      const castBack = (column: Column): string => {
        const [value, cast] = [ofOldKey[oldKey.indexOf(column)], typed(ofOldKey, oldKey)(column)]
        return `(CASE WHEN ${normalizedText(cast)} = ${normalizedText(value)} THEN ${cast} END)`
      }
      const asRead = (column: Column): string => ofOldFallback[oldFallback.indexOf(column)]
      return [
        `${usesKey ? asStored(valuesHash(oldKey, castBack, oldKey)) : 'NULL::UUID'} AS old_hash`,
        `${usesFallback ? asStored(normalizedHash(oldFallback, asRead)) : 'NULL::UUID'} AS old_fallback`,
        `${valuesHash(newKey, typed(ofNewKey, newKey))} AS hash`,
        `${normalizedHash(newFallback, typed(ofNewFallback, newFallback))} AS fallback`,
      ]
    }
    const read = [asThen(oldKey), asThen(oldFallback), asNow(newKey), asNow(newFallback)]
    return withSourceRows(update.table.runtime, { ...update, ...taken }, read, select, async (rows, engine) => {
      const among = (hashes: string): string => {
        const erased = `(SELECT hash AS erased, ${erasure.fallbackColumns ? 'fallback' : 'NULL::UUID'} AS erased_fallback FROM ${hashes})`
        return `(SELECT erased, hash, fallback FROM ${rows} JOIN ${erased} ON old_hash = erased
          UNION ALL SELECT erased, hash, fallback FROM ${rows} JOIN (FROM ${erased} ANTI JOIN ${rows} ON old_hash = erased) ON old_fallback = erased_fallback)`
      }
      const [found, exists] = [among(hashesIn(erasure)), (query: string) => existsIn(engine, query)]
      const isAmbiguous =
        (await exists(`SELECT erased FROM ${found} GROUP BY 1 HAVING count(DISTINCT hash) > 1`)) ||
        (await exists(
          `SELECT hash FROM ${rows} WHERE hash IN (SELECT hash FROM ${found}) EXCEPT ALL SELECT hash FROM ${found}`,
        ))
      return task({ among, isAmbiguous, exists })
    })
  }

  /** Stages each file anew under its path, which tells that this table has a copy of it. `selectOf` is given the old one. */
  private async replace(footer: ErasureFooter, selectOf: (hashes: string) => string): Promise<Erasure> {
    const files = await mapSettled(this.erasure.files, 2, async ({ table, path, local }) => {
      if (table === this.transaction.table) this.transaction.removeDocument(path)
      return this.stage(path, selectOf(readParquet([local])), footer)
    })
    return { ...footer, isSameTable: true, files }
  }

  private async stage(path: string, select: string, made: ErasureFooter): Promise<Erasure['files'][number]> {
    const { transaction } = this
    const { table } = transaction
    const footer = { ...made, sourceTable: idOf(transaction.lineage) }
    const { file: local } = await table.runtime.toLocal({ select, footer, mode: 'streaming' })
    await transaction.addDocument(path, { select: `FROM ${readParquet([local])}`, footer, mode: 'streaming' })
    return { table, path, local }
  }
}

/**
 * Runs a task with what has been erased from a table and from those that have held its rows. `columns` are those that its
 * rows are to have, and the rest picks the source's rows that the task takes. The transaction, which describes the table,
 * gets each erasure that has had to change.
 */
export async function withErased<T>(
  update: TableUpdate,
  transaction: Transaction,
  { columns, ...taken }: { columns: Column[] } & Taken,
  task: (erasures: Erasure[]) => Promise<T>,
): Promise<T> {
  return withErasures(
    [update.table, ...(await update.related())],
    async erasures => {
      const current: Erasure[] = []
      for (const each of erasures.toSorted((a, b) => Number(a.isOutdated ?? false) - Number(b.isOutdated ?? false)))
        current.push(...(await new ErasureMigration(update, transaction, each, columns).run(taken, current)))
      return task(current)
    },
    transaction.lineage,
  )
}
