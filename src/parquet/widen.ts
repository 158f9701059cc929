import { batches, mapSettled } from '../common/tasks.js'
import { formatCount } from '../common/units.js'
import type { Journal } from '../table/journal.js'
import type { Entry } from '../store/store.js'
import { type Footer, type FooterColumn, readFooter } from './footer.js'
import type { Output } from './output.js'
import { identifier, readParquet } from './sql.js'

const FLAG = 'widening'
const FILES_PER_COMMIT = 16

/** How a folder's columns are brought up to date. */
export interface Widening<Column extends FooterColumn> {
  /** The files that the product wrote there, in the order a glob reads them. */
  files(): Promise<Entry[]>
  /** The present form of a file's column and the expression that converts to it, or undefined if it needs no change. */
  convert(column: Column): { column: Column; sql: string } | undefined
}

/** Notes that a column's type has changed, in the same commit that records the new type. */
export function startWidening(journal: Journal): void {
  journal.set(FLAG, true)
}

/**
 * Rewrites the files whose columns have outdated types, if a widening has been started, in this run or a killed one.
 * The first file goes first, because DuckDB reads a glob with the types of that one.
 */
export async function finishWidening<Column extends FooterColumn>(
  output: Output,
  journal: Journal,
  widening: Widening<Column>,
): Promise<void> {
  if (!journal.get(FLAG)) return
  let count = 0
  for (const files of batches(await widening.files(), FILES_PER_COMMIT)) {
    const staged = await mapSettled(files, 2, async file => {
      const found = await readFooter<Footer<Column>>(output.store, file)
      const changes = found?.footer.columns.map(column => widening.convert(column))
      if (!found || !changes?.some(Boolean)) return []
      const columns = found.footer.columns.map((column, index) => changes[index]?.column ?? column)
      const replaced = changes.flatMap(change => (change ? [`${change.sql} AS ${identifier(change.column.name)}`] : []))
      return output.withFiles([file.key], async paths => {
        const select = `SELECT * REPLACE (${replaced.join(', ')}) FROM ${readParquet(paths)}`
        const rows = { select, footer: { ...found.footer, columns }, rowBytes: found.rowBytes }
        return paths.length === 0 ? [] : [await output.stage(file.key, rows, journal.stateFolder)]
      })
    })
    await journal.commit(staged)
    count += staged.flat().length
  }
  journal.set(FLAG, null)
  await journal.commit()
  if (count > 0)
    output.log.info(
      `Rewrote ${formatCount(count, 'file')} in ${output.store.locate(journal.folder)} with wider column types.`,
    )
}
