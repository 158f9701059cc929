// Makes one table of the files that all shards have staged.
import { devNull } from 'node:os'
import { isDeepStrictEqual } from 'node:util'

import { DamageError, ExportError, quoted, UsageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { StagedRows } from '../../../run/files.js'
import { type Column, withExact, withRole } from '../../../schema/column.js'
import { causesOf } from '../../../spool/causes.js'
import { joinKey } from '../../../store/store.js'
import type { EventSettings } from '../../../stored/events.js'
import { FINISHED_RUNS, type Run } from '../../../stored/runs.js'
import { Conformer } from '../../../table/conform.js'
import { erasurePaths } from '../../../table/erasures.js'
import { openFiles, withCopies } from '../../../table/files.js'
import { nextStamp } from '../../../table/layouts.js'
import { asJson, Key } from '../../../table/state/entries.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { rollPath } from '../dataset/layout.js'
import { columnsFor, type Findings, hasOtherKeys, joinFindings, keysOf, needsRewrite, unfitBlanks } from './columns.js'
import { type Backfill, descriptorOf } from './plan.js'
import { type ShareFile, type ShareResult, STAGED_ENDING, stageShare, withShare } from './share.js'

const FILES_AT_ONCE = 16

/** The results of all shards, with files that fit the table but for the columns which they lack. */
export interface Joined {
  results: ShareResult[]
  whole: Findings
  columns: Column[]
}

/** Fails if a rule has met nothing in any share. Its files may then hold what the rule was meant for, so they go. */
async function checkRules({ run, runs, table }: Backfill, plan: Run, results: ShareResult[]): Promise<void> {
  const { redacted } = run.spools
  for (const result of results) redacted.add(result.redacted)
  for (const rule of table.matchedRules) redacted.rules.add(rule)
  try {
    if (results.some(({ rows }) => rows > 0)) run.checkRedactions(false)
  } catch (error) {
    await runs.clear(plan.number, key => key.endsWith(STAGED_ENDING))
    throw new UsageError(`${(error as Error).message} Start a run with another --run-id and --overwrite.`)
  }
}

/** Settles the columns, and reads each share again whose records would be stored otherwise under those. */
export async function joinResults(backfill: Backfill, plan: Run): Promise<Joined> {
  const { run, runs } = backfill
  const shards = [...plan.shares.keys()]
  const first = await mapSettled(shards, 16, async shard => {
    const result = await runs.read<ShareResult>(runs.resultKey(plan, shard))
    if (!result) throw new ExportError(`The result of shard ${shard} has been removed. Run that shard again.`)
    return result
  })
  await checkRules(backfill, plan, first)
  const keys = keysOf(joinFindings(first))
  // each shard has kept its malformed records
  const again = { keys, rejects: plan.asked['--rejects'] ? devNull : undefined }
  const misplacesKeys = first.map(result => hasOtherKeys(result, new Set(keys)))
  const whole = joinFindings(
    await mapSettled(shards, 1, async shard =>
      misplacesKeys[shard] ? withShare(backfill, plan, { ...again, shard }, async ({ found }) => found) : first[shard],
    ),
  )
  const planned = columnsFor(whole, plan)
  const results = await mapSettled(shards, 1, async shard => {
    if (!misplacesKeys[shard] && !needsRewrite(first[shard], planned, whole)) return first[shard]
    const key = runs.resultKey(plan, shard, 'revised')
    const revised = await runs.read<ShareResult>(key)
    if (revised) return revised
    run.runtime.log.info(`Writing the files of shard ${shard} again, with the types that the other shards call for.`)
    return withShare(backfill, plan, { ...again, shard }, async scanned => {
      if (scanned.found.rows !== first[shard].rows)
        throw new ExportError(
          `The source of shard ${shard} has changed since it ran. Start a run with another --run-id and --overwrite.`,
        )
      return stageShare(backfill, plan, scanned, { key, planned, whole })
    })
  })
  const hasExact = results.some(({ columns, rows }) => rows > 0 && withRole(columns, 'exact'))
  return { results, whole, columns: hasExact ? withExact(planned) : planned }
}

/** Adds a share's files. The store copies those that have the table's columns, and the others get theirs spliced in. */
async function addShare(
  { runs }: Backfill,
  plan: Run,
  transaction: Transaction,
  conformer: Conformer,
  [shard, result]: [number, ShareResult],
): Promise<StagedRows[]> {
  const { table, schema, descriptor } = transaction
  const { runtime } = table
  const blanks = new Set(unfitBlanks(result, schema).map(({ name }) => name))
  const isWhole = blanks.size === 0 && (table.mayLackColumns || result.columns.length === schema.length)
  const stamps = new Map([...new Set(result.files.map(({ batch }) => batch))].map(batch => [batch, nextStamp(table)]))
  const add = async ({ name, batch, partition, rows, bytes, crc32 }: ShareFile): Promise<StagedRows> => {
    const [key, path] = [
      joinKey(runs.folderOf(plan.number), name),
      rollPath(descriptor!, stamps.get(batch)!, partition),
    ]
    const history = { sourcePartition: String(shard) }
    if (isWhole) return transaction.add(path, { copyOf: key, rows, bytes, crc32 }, history)
    const [opened] = await openFiles(runtime, [{ path, key, bytes }])
    const columns = opened.columns.filter(column => !blanks.has(column.name))
    const file = { ...opened, columns, recorded: { rows, bytes, crc32 } }
    return withCopies(runtime, [file], true, async ([local]) =>
      transaction.add(path, await conformer.rowsOf(file, local), history),
    )
  }
  return mapSettled(result.files, FILES_AT_ONCE, add).catch(async error => {
    if (!(error instanceof DamageError)) throw error
    for (const stage of ['revised', 'result'] as const) await runtime.store.remove(runs.resultKey(plan, shard, stage))
    throw new DamageError(`A staged file of shard ${shard} is damaged or missing. Run that shard again.`, {
      cause: error,
    })
  })
}

/** Replaces the table's rows by the run's, in one commit. `checkOpen` fails if a later run has begun. */
export async function commitRun(
  backfill: Backfill,
  plan: Run,
  table: Table<EventSettings>,
  { results, whole, columns }: Joined,
  checkOpen: () => Promise<void>,
): Promise<StagedRows[]> {
  const { settings, source } = plan
  const { rules, lookAlikes } = backfill.run.spools.redacted
  if (!isDeepStrictEqual(await erasurePaths(table), plan.erasures))
    throw new ExportError(
      `Rows have been erased from ${table.locate()} since ${quoted(plan.id)} began. Start a run with another --run-id and --overwrite.`,
    )
  const finished = [
    ...(table.position<string[]>(FINISHED_RUNS) ?? []),
    ...(table.settings.run ? [table.settings.run] : []),
  ]
  const hasNewRules =
    table.descriptor && !isDeepStrictEqual(asJson(table.settings.redactions), asJson(settings.redactions))
  return Transaction.run(table, async transaction => {
    transaction.clear()
    transaction.set(Key.descriptor, descriptorOf(table, plan))
    transaction.set(Key.source, source)
    const plainColumns = settings.redactions && [...new Set([...(settings.plainColumns ?? []), ...lookAlikes])]
    transaction.setSettings({ ...settings, plainColumns })
    transaction.setPosition(FINISHED_RUNS, finished)
    if (rules.size > 0) transaction.set(Key.matchedRules, [...rules].sort())
    for (const { name, text } of causesOf([], columns, whole.observed, settings))
      transaction.set(Key.cause + name, text)
    await transaction.evolve(columns)
    // the earlier versions hold the values that the new rules name
    if (hasNewRules) transaction.purge()
    const conformer = new Conformer(transaction, columns, new Map(), table.mayLackColumns)
    const files: StagedRows[] = []
    for (const share of results.entries())
      files.push(...(await addShare(backfill, plan, transaction, conformer, share)))
    await checkOpen()
    return files
  })
}
