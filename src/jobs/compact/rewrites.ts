// Takes in what another engine has merged in a Delta table. Its files are written once more, so that they have the
// footers, checksums and names that the job goes by.
import { ExportError } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import { identifier } from '../../parquet/sql.js'
import { written } from '../../schema/column.js'
import { joinKey } from '../../store/store.js'
import { Transaction } from '../../table/transaction.js'
import { openFiles, rowsOfFiles, withCopies } from '../../table/files.js'
import type { Tidied } from './tidied.js'

export async function takeInRewrites(tidied: Tidied): Promise<void> {
  const { table, rank } = tidied
  const { runtime } = table
  const columns = written(table.schema)
  const list = columns.map(({ name, type }) => `${identifier(name)}::${type} AS ${identifier(name)}`)
  for (const { replaced: paths, strangers } of table.rewrites) {
    const replaced = paths.sort((a, b) => rank(a) - rank(b)).map(path => ({ path, ...table.file(path)! }))
    const files = await openFiles(
      runtime,
      strangers.map(file => ({ ...file, key: joinKey(table.folder, file.path) })),
      table,
    )
    const total = (all: { rows: number }[]): number => all.reduce((sum, { rows }) => sum + rows, 0)
    if (replaced.length === 0 || total(files) !== total(replaced))
      throw new ExportError(
        `${table.locate()} has files of another engine whose rows are not known here. Export to another output.`,
      )
    await Transaction.run(table, async transaction => {
      const facts = { tier: Math.max(...replaced.map(({ tier = 0 }) => tier)) + 1, isReordered: true }
      for (const file of files) {
        const path = await tidied.merged(transaction, replaced, true)
        await withCopies(runtime, [file], false, local => {
          const select = `SELECT ${list.join(', ')} FROM ${rowsOfFiles(local, file.columns, columns)}`
          return transaction.add(
            path,
            { select, footer: transaction.footer(), mode: 'streaming', compression: file.compression },
            facts,
          )
        })
      }
      for (const { path } of replaced) transaction.remove(path)
      transaction.dropStrangers(strangers)
      transaction.keepRows()
      await tidied.changed?.(transaction)
    })
    runtime.log.info(
      `Took in ${formatCount(files.length, 'file')} that another engine has merged in ${table.locate()}.`,
    )
  }
}
