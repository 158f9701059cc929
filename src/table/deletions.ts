// Takes rows out of a table by their keys: by marking them as deleted, or by writing their files again.
import { mapSettled } from '../common/tasks.js'
import { fixedSchema, identifier, literal, readParquet } from '../parquet/sql.js'
import { tableFormatType } from '../parquet/types.js'
import { sumOfRows } from '../run/files.js'
import { type Column, keyColumns } from '../schema/column.js'
import { batchesOf, type OpenFile, openFiles, storedRowsOf, withStoredCopies } from './files.js'
import type { StagedFile } from './formats/format.js'
import { BYTES_PER_MARK, type Transaction } from './transaction.js'

/** Readers spend time on deleted rows too, so a file is written again once this share of it is deleted. */
const MOST_DELETED_SHARE = 0.2
/** About what a log takes to say that a file has other marks. */
const BYTES_PER_VECTOR = 1500

/** The positions in any of two lists, sorted. */
function union(some: ArrayLike<number>, more: ArrayLike<number>): Uint32Array {
  const all = new Uint32Array(some.length + more.length)
  all.set(some)
  all.set(more, some.length)
  all.sort()
  let count = 0
  for (let index = 0; index < all.length; index++) if (all[index] !== all[count - 1]) all[count++] = all[index]
  return all.subarray(0, count)
}

/** Gathers rows of a table's published files, and then deletes them. Keys are given as local Parquet files. */
export class Deletion {
  readonly key: Column[]
  /** By path. The positions include those that were deleted before. */
  private readonly found: Map<string, { file: OpenFile; positions: Uint32Array }> = new Map()

  constructor(private readonly transaction: Transaction) {
    this.key = keyColumns(transaction.table.schema)
  }

  /** How many of the published rows have not been gathered. */
  get rowsLeft(): number {
    const published = sumOfRows([...this.transaction.table.files()].map(([, file]) => file))
    return [...this.found.values()].reduce(
      (left, { file, positions }) => left - positions.length + (file.deleted?.count ?? 0),
      published,
    )
  }

  async addRowsWith(keyFiles: string[]): Promise<void> {
    if (keyFiles.length === 0) return
    const keys = this.keysIn(keyFiles)
    await this.addJoined(await this.candidates(keys), `SEMI JOIN ${keys}`)
  }

  async addRowsWithout(keyFiles: string[]): Promise<void> {
    await this.addJoined(this.paths, `ANTI JOIN ${this.keysIn(keyFiles)}`)
  }

  /**
   * Returns the files that it writes again. Each commit writes all of a file's marks anew, so a file is also written
   * again once they have cost as much as that would.
   */
  async stage(): Promise<StagedFile[]> {
    const { transaction } = this
    const staged = await mapSettled(this.found.values(), 2, async ({ file, positions }) => {
      const spentBytes = (file.recorded!.marks?.spentBytes ?? 0) + positions.length * BYTES_PER_MARK + BYTES_PER_VECTOR
      const isWorthMarking = spentBytes <= file.bytes && positions.length <= storedRowsOf(file) * MOST_DELETED_SHARE
      return transaction.settings.deletionVectors && isWorthMarking
        ? void transaction.markDeleted(file.path, positions, spentBytes)
        : transaction.rewriteWithout(file, positions)
    })
    return staged.filter(file => file !== undefined)
  }

  private get paths(): string[] {
    return [...this.transaction.table.files()].map(([path]) => path)
  }

  /** What follows FROM for the keys in some local files, as `k0`, `k1` and so on. */
  private keysIn(files: string[]): string {
    const columns = this.key.map(({ name, type }, index) => ({ name, type: tableFormatType(type), as: `k${index}` }))
    return readParquet(files, fixedSchema(columns))
  }

  /** The files whose bounds allow them one of some keys. */
  private async candidates(keys: string): Promise<string[]> {
    const [{ table }, [{ name, type }], paths] = [this.transaction, this.key, this.paths]
    const bounds = paths.flatMap((path, index) => {
      const { min, max } = table.statisticsOf(path)!
      const pair = [min, max].map(each => `${literal(String(each.get(name)))}::${tableFormatType(type)}`)
      return min.has(name) ? `(${index}, ${pair})` : []
    })
    if (bounds.length === 0) return paths
    const engine = await table.runtime.engine()
    const [clear] = await engine.integers(
      `SELECT file FROM (VALUES ${bounds}) bounds (file, low, high) ANTI JOIN ${keys} ON k0 BETWEEN low AND high`,
    )
    const without = new Set(clear)
    return paths.filter((_, index) => !without.has(index))
  }

  /** Gathers the rows of some files that a join with keys leaves. */
  private async addJoined(paths: string[], join: string): Promise<void> {
    const { table } = this.transaction
    const { runtime } = table
    const engine = await runtime.engine()
    const using = this.key.map((_, index) => `k${index}`)
    const listed = paths.map(path => table.listed(path))
    for (const batch of batchesOf(await openFiles(runtime, listed, table))) {
      const [numbers, places] = await withStoredCopies(runtime, batch, false, local =>
        engine.integers(
          `SELECT file, place FROM (SELECT *, file_index::INTEGER AS file, file_row_number::INTEGER AS place FROM ${this.keysIn(local)})
          ${join} USING (${using.map(identifier)}) ORDER BY file`,
        ),
      ).catch(async error => {
        // the checksums take time, so they serve only to name the file
        throw await withStoredCopies(runtime, batch, true, async () => error as unknown)
      })
      await mapSettled(batch.entries(), 8, async ([number, file]) => {
        const first = numbers.indexOf(number)
        if (first < 0) return
        const earlier = this.found.get(file.path)?.positions ?? (await file.deleted?.positions()) ?? []
        const positions = union(earlier, places.subarray(first, numbers.lastIndexOf(number) + 1))
        if (positions.length > earlier.length) this.found.set(file.path, { file, positions })
      })
    }
  }
}
