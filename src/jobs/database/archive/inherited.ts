// An archive that has moved to the folder of an earlier table takes on that one's erasures.
import { DoubtError } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import { isErased } from '../../../table/erasures.js'
import { batchesOf, openFiles, rowsOfFiles, withCopies } from '../../../table/files.js'
import { liveColumns } from '../../../table/identity.js'
import { Transaction } from '../../../table/transaction.js'
import { withErased } from '../erasures.js'
import { INHERITS_ERASURES } from '../renames.js'
import type { TableUpdate } from '../table-update.js'

/** Fails if it has brought such rows along. They may be other people's, and their only copy, so they are not removed. */
export async function checkInheritedErasures(update: TableUpdate): Promise<void> {
  const { table } = update
  const { runtime, schema } = table
  if (!table.position(INHERITS_ERASURES)) return
  const columns = liveColumns(table)
  await Transaction.run(table, transaction =>
    withErased(update, transaction, { columns }, async erasures => {
      const engine = await runtime.engine('streaming')
      let rows = 0
      for (const batch of batchesOf(await openFiles(runtime, (await table.list()).intact, table)))
        await withCopies(runtime, batch, false, async paths => {
          const from = `FROM ${rowsOfFiles(paths, batch[0].columns, schema)} WHERE ${isErased(erasures, columns)}`
          rows += Number((await engine.firstRow(['count(*)'], from))[0])
        })
      if (rows > 0)
        throw new DoubtError(
          `${table.locate()} has ${formatCount(rows, 'row')} of those that were erased from the earlier table of that name. Erase from it again or, if the tables are unrelated, export to another output.`,
        )
      transaction.setPosition(INHERITS_ERASURES, null)
    }),
  )
}
