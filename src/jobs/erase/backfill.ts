// What erasing from a backfill takes beyond the steps for any table.
import { ExportError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { roleIn } from '../../schema/event-columns.js'
import { digestsOfRows } from '../../stored/digest/rows.js'
import { contentHash, ERASED_OTHERWISE, hasSameDigests, idHash, IN_ANY_ZONE } from '../../stored/erased-records.js'
import { settingsOf } from '../../stored/events.js'
import type { Stored } from '../../stored/find.js'
import { Runs, unfinishedMessage } from '../../stored/runs.js'
import { addErasure } from '../../table/erasures.js'
import { type OpenFile, withCopies } from '../../table/files.js'
import { envelopeHash } from '../../table/identity.js'
import type { Table } from '../../table/table.js'
import type { Transaction } from '../../table/transaction.js'
import { Matches } from './matches.js'

/** Deletes the files that killed shards have left. It fails while a run still needs its own. */
export async function clearStaged({ table }: Stored): Promise<void> {
  const { store } = table!.runtime
  const runs = new Runs(store, table!.folder)
  const last = await runs.last()
  const unfinished = await runs.unfinished(table!, last)
  if (unfinished && !unfinished.failure)
    throw new ExportError(
      `${unfinishedMessage(unfinished)} Its staged files cannot be erased from. Finish it or, to give it up, stop its shards and delete ${store.locate(runs.planKey(last!))} and ${store.locate(runs.folderOf(last!))}.`,
    )
  // also those of a plan that has been deleted
  await runs.clear(Infinity, true)
}

/** The digests of some matches. */
async function digestsOf({ runtime, schema }: Table, matches: Matches): Promise<Int32Array[]> {
  const found = await mapSettled(await matches.byFile(), 1, async each => {
    const [{ file }, places] = [each, await matches.placesIn(each)]
    // a file of an earlier run has that run's columns
    return withCopies(runtime, [file], true, ([path]) =>
      digestsOfRows(runtime, file, path, places, file.recorded && schema, IN_ANY_ZONE),
    )
  })
  return found.flat()
}

/** The SQL for the hash of an event's id in a file that keeps it. */
export function idHashIn(file: OpenFile): string | undefined {
  const envelope = roleIn(file.columns, 'envelope')
  return envelope && !settingsOf(file).fields
    ? `CASE WHEN ${envelope} IS NOT NULL THEN ${envelopeHash(envelope)} END`
    : undefined
}

/** The ids that rows which stay have in common with rows that go. */
async function sharedIds(table: Table, matches: Matches, retained: Matches): Promise<Set<string>> {
  const others = await Matches.open(table.runtime, matches.files, table.schema)
  const ids = `SELECT hash FROM ${matches.name} UNION SELECT hash FROM ${retained.name}`
  await others.add(
    async file => idHashIn(file) && `${idHashIn(file)} IN (${ids})`,
    () => ({}),
  )
  await others.engine.run(`DELETE FROM ${others.name} WHERE (file, place) IN (SELECT file, place FROM ${matches.name})`)
  return new Set((await digestsOf(table, others)).map(idHash))
}

/**
 * Records the matches in a table and in its earlier versions, so that a later run keeps them out. An event is known by its id,
 * unless a row that stays has that too. Any other record is known by its content.
 */
export async function addRecordErasure(transaction: Transaction, matches: Matches, retained: Matches): Promise<void> {
  const { table } = transaction
  const erased = [...(await digestsOf(table, matches)), ...(await digestsOf(table, retained))]
  if (erased.length === 0) return
  if ((await retained.byFile()).some(({ file }) => !hasSameDigests(settingsOf(file), table.settings)))
    transaction.setPosition(ERASED_OTHERWISE, true)
  const shared = await sharedIds(table, matches, retained)
  const hashes = erased.map(words => (shared.has(idHash(words)) ? contentHash(words) : idHash(words)))
  await table.runtime.withLines(hashes, lines =>
    addErasure(transaction, `SELECT line::UUID AS hash FROM (${lines})`, { columns: [] }),
  )
}
