// Gives a table files that were not written for it: those of another table, and those that its state has lost.
import { createReadStream, createWriteStream } from 'node:fs'
import { pipeline } from 'node:stream/promises'

import { mapSettled } from '../common/tasks.js'
import { readFacts } from '../parquet/footer.js'
import type { Column } from '../schema/column.js'
import { joinSchemas } from '../schema/join.js'
import { erasurePaths } from './erasures.js'
import { footerOf } from './migration.js'
import { Key, type TableFooter, type TableSettings } from './state/entries.js'
import type { ListedFile, Table } from './table.js'
import type { Transaction } from './transaction.js'

/** A file that has been taken in. Another tool's has no footer. */
export type Adopted<Settings> = ListedFile & { footer?: TableFooter<Partial<Settings>> }

/** Makes a transaction's table a copy of another, state and files. */
export async function copyInto(transaction: Transaction, other: Table): Promise<void> {
  transaction.clear()
  const documents = (await erasurePaths(other)).map(path => [path, undefined] as const)
  await mapSettled([...other.files(), ...documents], 8, ([path, file]) =>
    other.runtime.withFiles([other.keyOf(path)], async ([local]) => {
      if (!local) return
      const write = (to: string): Promise<number> =>
        pipeline(createReadStream(local), createWriteStream(to)).then(() => file?.rows ?? 0)
      const source = { write, stream: 'long' } as const
      await (file ? transaction.add(path, source) : transaction.addDocument(path, source))
    }),
  )
  const isOwn = (key: string): boolean =>
    transaction.table.format === 'delta' && (key.startsWith(Key.file) || key === Key.upkeep)
  for (const [key, value] of other.journal.entries('')) if (!isOwn(key)) transaction.set(key, value)
}

/** Takes in files that the state does not have. Their footers give back the schema, the source and the settings. */
export async function adopt<Settings extends TableSettings>(
  transaction: Transaction<Settings>,
  files: ListedFile[],
): Promise<Adopted<Settings>[]> {
  // the footers of many files are alike, and holding each would take more memory than all the rest
  const schemas = new Map<string, Column[]>()
  const adopted = await mapSettled(files, 16, async (file): Promise<Adopted<Settings>> => {
    const facts = await readFacts(transaction.table.runtime.store, file)
    const footer = footerOf<Partial<Settings>>(facts)
    transaction.takeIn(file.path, {
      rows: facts.rows,
      bytes: file.bytes,
      foreign: !footer?.settings || undefined,
      stored: transaction.staging.storedPath(file.key),
    })
    if (!footer?.settings) return file
    const text = JSON.stringify(footer.columns)
    if (!schemas.has(text)) schemas.set(text, footer.columns)
    return { ...file, footer: { ...footer, columns: schemas.get(text)! } }
  })
  const own = adopted.flatMap(({ footer }) => footer ?? [])
  if (own.length === 0) return adopted
  transaction.isUneven = true
  transaction.set(Key.schema, [...new Set(own.map(({ columns }) => columns))].reduce(joinSchemas, transaction.schema))
  transaction.set(Key.source, transaction.source ?? own[0].source)
  transaction.set(Key.settings, { ...own.at(-1)!.settings, ...transaction.settings })
  return adopted
}
