// Makes one table of the files that all shards have written.
import { isDeepStrictEqual } from 'node:util'

import { DamageError, ExportError, quoted } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { StagedRows } from '../../../run/files.js'
import type { Column } from '../../../schema/column.js'
import { causesOf } from '../../../spool/causes.js'
import { joinKey } from '../../../store/store.js'
import type { EventSettings } from '../../../stored/events.js'
import { FINISHED_RUNS, NEW_RUN_ADVICE, RECORDS_READ, runIdOf } from '../../../stored/runs.js'
import { Conformer } from '../../../table/conform.js'
import { erasurePaths } from '../../../table/erasures.js'
import { openFiles, withCopies } from '../../../table/files.js'
import { nextStamp } from '../../../table/layouts.js'
import { asJson, Key } from '../../../table/state/entries.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { rollPath } from '../layout.js'
import { unfitBlanks } from './columns.js'
import type { Joined } from './join.js'
import { type Backfill, checkOnlyOwnFiles, descriptorOf } from './plan.js'
import type { ShareResult } from './result.js'

const FILES_AT_ONCE = 16

const namesOf = (columns: Column[]): string[] => columns.map(({ name }) => name)

export class DamagedShare extends DamageError {
  constructor(
    readonly shard: number,
    cause: Error,
  ) {
    super(`A file of shard ${shard} cannot be used. ${cause.message}`, { cause })
  }
}

/** Adds the shards' files in their order. The store copies those that have the table's columns, and the others are spliced. */
async function addFiles(
  { runs, plan }: Backfill,
  transaction: Transaction,
  results: ShareResult[],
): Promise<StagedRows[]> {
  const { table, schema, descriptor } = transaction
  const { runtime, mayLackColumns } = table
  const conformer = new Conformer(transaction, schema, new Map(), mayLackColumns)
  const all = results.flatMap((result, shard) => {
    const blanks = new Set(unfitBlanks(result, schema).map(({ name }) => name))
    const isWhole = blanks.size === 0 && (mayLackColumns || isDeepStrictEqual(namesOf(result.columns), namesOf(schema)))
    const stamps: number[] = []
    return result.files.map(({ name, batch, partition, ...written }) => {
      const path = rollPath(descriptor!, (stamps[batch] ??= nextStamp(table)), partition)
      return { shard, blanks, isWhole, written, path, key: joinKey(runs.folderOf(plan), name) }
    })
  })
  const add = async ({ shard, blanks, isWhole, written, path, key }: (typeof all)[number]): Promise<StagedRows> => {
    if (isWhole) return transaction.add(path, { from: key, ...written }, { shard })
    const [opened] = await openFiles(runtime, [{ path, key, bytes: written.bytes }])
    const file = { ...opened, columns: opened.columns.filter(({ name }) => !blanks.has(name)), recorded: written }
    return withCopies(runtime, [file], true, async ([local]) =>
      transaction.add(path, await conformer.rowsOf(file, local), { shard }),
    )
  }
  return mapSettled(all, FILES_AT_ONCE, file =>
    add(file).catch(error =>
      Promise.reject(error instanceof DamageError ? new DamagedShare(file.shard, error) : error),
    ),
  )
}

/** Replaces the table's rows by the run's, in one commit. `checkOpen` fails if a later run has begun. */
export async function commitRun(
  backfill: Backfill,
  table: Table<EventSettings>,
  { results, whole, columns }: Joined,
  checkOpen: () => Promise<void>,
): Promise<StagedRows[]> {
  const { id, settings, source, erasures } = backfill.plan
  const { rules, lookAlikes } = backfill.run.spools.redacted
  await checkOnlyOwnFiles(table)
  if (!isDeepStrictEqual(await erasurePaths(table), erasures))
    throw new ExportError(`The erasures of ${table.locate()} have changed since ${quoted(id)} began. ${NEW_RUN_ADVICE}`)
  const finished = [table.position<string[]>(FINISHED_RUNS) ?? [], runIdOf(table) ?? []].flat()
  const hasNewRules = !isDeepStrictEqual(asJson(table.settings.redactions), asJson(settings.redactions))
  return Transaction.run(table, async transaction => {
    transaction.clear()
    transaction.set(Key.descriptor, descriptorOf(backfill))
    transaction.set(Key.source, source)
    const plainColumns = settings.redactions && [...new Set([...(settings.plainColumns ?? []), ...lookAlikes])]
    transaction.setSettings({ ...settings, plainColumns })
    transaction.setPosition(FINISHED_RUNS, finished)
    transaction.setPosition(
      RECORDS_READ,
      results.map(({ rows, keptOut }) => rows + keptOut),
    )
    if (rules.size > 0) transaction.set(Key.matchedRules, [...rules].sort())
    for (const { name, text } of causesOf([], columns, whole.observed, settings))
      transaction.set(Key.cause + name, text)
    await transaction.evolve(columns)
    // the earlier versions hold the values that the new rules name
    if (hasNewRules && table.descriptor) transaction.removeAllVersions()
    const files = await addFiles(backfill, transaction, results)
    await checkOpen()
    return files
  })
}
