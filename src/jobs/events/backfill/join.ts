// Joins the results of all shards: it checks what only the whole input can tell, and settles the columns.
import { ExportError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { type Column, withExact, withRole } from '../../../schema/column.js'
import { checkMatched, joinMatched } from '../../../sources/json/input/option-checks.js'
import { NEW_RUN_ADVICE } from '../../../stored/runs.js'
import { columnsFor, type Findings, hasOtherKeys, joinFindings, keysOf, needsRewrite } from './columns.js'
import { checkKeptOut } from './erasures.js'
import type { Backfill } from './plan.js'
import { readResult, type ShareResult } from './result.js'
import { rejectsOfOthers, stageShare, withShare } from './share.js'

/** The results of all shards, with files that fit the table but for the columns which they lack. */
export interface Joined {
  results: ShareResult[]
  whole: Findings
  columns: Column[]
}

/** The run fails for good if an option has met nothing in any share, as a one-off export would, or if it would empty the table. */
async function checkWhole(backfill: Backfill, results: ShareResult[]): Promise<void> {
  const { run, runs, table, plan } = backfill
  const keptOut = results.reduce((sum, result) => sum + result.keptOut, 0)
  await checkKeptOut(backfill, keptOut)
  const { redacted } = run.spools
  for (const result of results) redacted.add(result.redacted)
  for (const rule of table.matchedRules) redacted.rules.add(rule)
  try {
    checkMatched(joinMatched(results.flatMap(({ matched }) => matched ?? [])), plan.settings.reading)
    if (results.some(({ rows }) => rows > 0)) run.checkRedactions(false)
    else if ([...table.files()].length > 0 && keptOut === 0)
      throw new ExportError(
        `The input has no records, so ${table.locate()} keeps its rows. Check the input, -s and -e.`,
      )
  } catch (error) {
    await runs.fail(plan, (error as Error).message)
    throw error
  }
}

/** Reads each share again whose records would be stored otherwise in the table, or whose files are `damaged`. */
export async function joinResults(backfill: Backfill, damaged: Set<number>): Promise<Joined> {
  const { run, runs, plan, shares } = backfill
  const shards = [...shares.keys()]
  const first = await mapSettled(shards, 16, async shard => {
    const result = await readResult(runs, runs.resultKey(plan, shard))
    if (!result) throw new ExportError(`The result of shard ${shard} has been removed. Run that shard again.`)
    return result
  })
  await checkWhole(backfill, first)
  const keys = keysOf(joinFindings(first))
  const again = { keys, rejects: rejectsOfOthers(backfill) }
  const misplacesKeys = first.map(result => hasOtherKeys(result, new Set(keys)))
  const whole = joinFindings(
    await mapSettled(shards, 1, async shard =>
      misplacesKeys[shard] ? withShare(backfill, { ...again, shard }, async ({ found }) => found) : first[shard],
    ),
  )
  const planned = columnsFor(whole, plan)
  const results = await mapSettled(shards, 1, async shard => {
    const isSound = !damaged.has(shard)
    if (isSound && !misplacesKeys[shard] && !needsRewrite(first[shard], planned, whole)) return first[shard]
    const key = runs.resultKey(plan, shard, 'revised')
    const revised = await readResult(runs, key)
    if (revised && isSound && !needsRewrite(revised, planned, whole)) return revised
    if (revised) await run.runtime.store.remove(key)
    const reason = isSound ? 'with the types that the other shards call for' : 'since one is damaged or missing'
    run.runtime.log.info(`Writing the files of shard ${shard} again, ${reason}.`)
    return withShare(backfill, { ...again, shard }, async scanned => {
      if (scanned.found.rows !== first[shard].rows)
        throw new ExportError(`The source of shard ${shard} has changed since it ran. ${NEW_RUN_ADVICE}`)
      return stageShare(backfill, scanned, { key, planned, whole })
    })
  })
  const hasExact = results.some(({ columns, rows }) => rows > 0 && withRole(columns, 'exact'))
  return { results, whole, columns: hasExact ? withExact(planned) : planned }
}
