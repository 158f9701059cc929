// Replaces the rows that have some keys by those that the table has now.
import { statSync } from 'node:fs'

import { mapSettled } from '../../../common/tasks.js'
import { removePath } from '../../../common/temp-folder.js'
import { fixedSchema, identifier, literal, readParquet } from '../../../parquet/sql.js'
import { tableFormatType } from '../../../parquet/types.js'
import { type LocalFile, type StagedRows, sumOfRows } from '../../../run/files.js'
import type { Column } from '../../../schema/column.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import type { ColumnPlan } from '../../../sources/postgres/types.js'
import { deleteRows, withDeleted } from '../../../table/deletions.js'
import type { Erasure } from '../../../table/erasures.js'
import { batchesOf, type OpenFile, openFiles, withStoredCopies } from '../../../table/files.js'
import { nextPart } from '../../../table/layouts.js'
import type { TableView } from '../../../table/table.js'
import type { Transaction } from '../../../table/transaction.js'
import { type Copy, writeRows } from '../copy.js'
import type { Updated } from '../cycle.js'
import type { TableUpdate } from '../table-update.js'
import { fileBytesOf } from './sizes.js'

export interface ChangedRows extends Pick<Copy, 'progress'> {
  plans: ColumnPlan[]
  erasures: Erasure[]
  /** These have the rows that may have changed. */
  chunks: TableInfo[]
  /** Has the keys that may have lost their rows. */
  gone?: TableInfo
  /**
   * Where the keys of deleted rows are not known, this has all rows, and any stored row with another key goes. If their
   * `count` is known and is the mirror's too, none can have been deleted.
   */
  all?: { chunks: TableInfo[]; count?: number }
}

/** The query for the keys in some local files, as `k0`, `k1` and so on. */
function keysIn(paths: string[], key: Column[]): string {
  const columns = key.map(({ name, type }, index) => ({ name, type: tableFormatType(type), as: `k${index}` }))
  return readParquet(paths, fixedSchema(columns))
}

/** The files whose bounds allow them one of some keys. */
async function candidates(table: TableView, { name, type }: Column, keys: string): Promise<string[]> {
  const paths = [...table.files()].map(([path]) => path)
  const bounds = paths.flatMap((path, index) => {
    const { min, max } = table.statisticsOf(path)!
    const pair = [min, max].map(each => `${literal(String(each.get(name)))}::${tableFormatType(type)}`)
    return min.has(name) ? `(${index}, ${pair})` : []
  })
  if (bounds.length === 0) return paths
  const engine = await table.runtime.engine()
  const [clear = []] = await engine.columns(
    `SELECT file FROM (VALUES ${bounds}) bounds (file, low, high) ANTI JOIN ${keys} ON k0 BETWEEN low AND high`,
    0,
  )
  const without = new Set(clear)
  return paths.filter((_, index) => !without.has(index))
}

class Replacement {
  private readonly key: Column[]
  private readonly temporary: string[] = []
  /** All positions that are to be deleted in a file, by its path. */
  private readonly deleted: Map<string, { file: OpenFile; positions: Uint32Array }> = new Map()

  constructor(
    private readonly update: TableUpdate,
    private readonly transaction: Transaction,
    private readonly changed: ChangedRows,
  ) {
    this.key = update.table.schema.filter(column => column.key)
  }

  async run(): Promise<Updated> {
    const { transaction, changed, key } = this
    const { table } = transaction
    const { plans, chunks, erasures, gone, all, progress } = changed
    const fetched = await this.fetch({ plans, chunks, erasures, progress }, table.schema)
    const replaced = [...fetched, ...(gone ? await this.fetchKeys([gone]) : [])].filter(({ rows }) => rows > 0)
    if (replaced.length > 0) {
      const keys = keysIn(
        replaced.map(({ file }) => file),
        key,
      )
      await this.find(await candidates(table, key[0], keys), `SEMI JOIN ${keys}`)
    }
    // an erased row is missing from the mirror, and would make up for a deleted one
    if (all && (erasures.length > 0 || all.count !== this.rowsLeft + sumOfRows(fetched))) {
      const keys = keysIn(
        (await this.fetchKeys(all.chunks)).map(({ file }) => file),
        key,
      )
      await this.find(
        [...table.files()].map(([path]) => path),
        `ANTI JOIN ${keys}`,
      )
    }
    // new files come first, so that an old one which loses all its rows is not kept as the table's last
    const added = await mapSettled(
      fetched.filter(({ rows }) => rows > 0),
      4,
      file => transaction.add(nextPart(transaction), file),
    )
    const rewritten = await mapSettled(this.deleted.values(), 2, ({ file, positions }) =>
      deleteRows(transaction, file, positions),
    )
    const files: StagedRows[] = [...rewritten.filter(file => file !== undefined), ...added]
    return { files, rows: sumOfRows(fetched) }
  }

  async close(): Promise<void> {
    await Promise.all(this.temporary.map(removePath))
  }

  private get rowsLeft(): number {
    const stored = sumOfRows([...this.transaction.table.files()].map(([, file]) => file))
    return [...this.deleted.values()].reduce(
      (left, { file, positions }) => left - positions.length + (file.deleted?.count ?? 0),
      stored,
    )
  }

  /** Reads rows into local files, each of the size that the mirror's files are to have. */
  private async fetch(
    copy: Pick<Copy, 'plans' | 'chunks' | 'erasures' | 'progress'>,
    columns: Column[],
    isForTable: boolean = true,
  ): Promise<LocalFile[]> {
    const { update, transaction } = this
    let bytes = 0
    return writeRows(update, {
      ...copy,
      footer: transaction.footer({ columns }),
      fileBytes: () => (isForTable ? Math.min(fileBytesOf(transaction, bytes), update.settings.fileBytes) : Infinity),
      keep: async ({ write }) => {
        const file = update.table.runtime.temp.path()
        const sizeOf = (): number => statSync(file, { throwIfNoEntry: false })?.size ?? 0
        this.temporary.push(file)
        const rows = await write(file, sizeOf)
        bytes += sizeOf()
        return { file, rows }
      },
    })
  }

  /** The keys go through the server, so that they are converted and hashed just as their rows were. */
  private async fetchKeys(chunks: TableInfo[]): Promise<LocalFile[]> {
    const { schema } = this.update.table
    const plans = this.changed.plans.filter((_, index) => schema[index].key)
    return this.fetch({ plans, chunks, erasures: [] }, this.key, false)
  }

  /** Notes the rows of some files that a join with keys leaves. */
  private async find(paths: string[], join: string): Promise<void> {
    const { table } = this.transaction
    const { runtime } = table
    const engine = await runtime.engine()
    const using = this.key.map((_, index) => `k${index}`)
    for (const batch of batchesOf(
      await openFiles(
        runtime,
        paths.map(path => table.listed(path)),
        table,
      ),
    )) {
      const [numbers, places] = (await withStoredCopies(runtime, batch, false, local =>
        engine.columns(
          `SELECT file, place FROM (SELECT *, file_index::INTEGER AS file, file_row_number::INTEGER AS place FROM ${keysIn(local, this.key)})
          ${join} USING (${using.map(identifier)})`,
          0,
          1,
        ),
      )) as number[][]
      const byFile = batch.map((file): number[] => [...(this.deleted.get(file.path)?.positions ?? [])])
      for (const [index, number] of numbers.entries()) byFile[number].push(places[index])
      await mapSettled(batch.entries(), 8, async ([number, file]) => {
        const positions = byFile[number].length > 0 ? await withDeleted(file, byFile[number]) : undefined
        if (positions && positions.length > (file.deleted?.count ?? 0)) this.deleted.set(file.path, { file, positions })
      })
    }
  }
}

export async function replaceRows(
  update: TableUpdate,
  transaction: Transaction,
  changed: ChangedRows,
): Promise<Updated> {
  const replacement = new Replacement(update, transaction, changed)
  return replacement.run().finally(() => replacement.close())
}
