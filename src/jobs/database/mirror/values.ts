// Compares a mirror with its table by their values, which reads all of both.
import { identifier } from '../../../parquet/sql.js'
import { partitionsOf } from '../../../sources/postgres/changes/partitions.js'
import { planChunks } from '../../../sources/postgres/chunks.js'
import { withEarlierValues } from '../../../sources/postgres/columns.js'
import { readTable } from '../../../sources/postgres/read.js'
import { planColumns } from '../../../sources/postgres/types.js'
import { withErasures } from '../../../table/erasures.js'
import { batchesOf, openFiles, rowsOfFiles, withCopies } from '../../../table/files.js'
import { selectOf } from '../copy.js'
import type { TableUpdate } from '../table-update.js'
import { storedRanges } from './changes.js'

/** The mirror must be up to date with the session's snapshot, as far as it can tell. */
export async function hasSameValues(update: TableUpdate): Promise<boolean> {
  const { session, source, types, mapping, table, settings } = update
  const { runtime, schema } = table
  const plans = await planColumns(session, source, source.columns, undefined, withEarlierValues(types, mapping))
  if (plans.some(({ type }, index) => type !== schema[index].type)) return false
  const engine = await runtime.engine()
  const hashes = schema.map(({ name, type }) => `hash(${identifier(name)}::${type}::VARCHAR)`)
  const sumOf = async (rows: string): Promise<bigint> =>
    BigInt((await engine.firstRow([`coalesce(sum(hash([${hashes}]) + 1::HUGEINT), 0)`], `FROM ${rows}`))[0]!)
  // a later cycle replaces the files of a range, so each must have the rows that lie there now
  const parts = storedRanges(table, await partitionsOf(session, source, false)) ?? [
    {
      chunks: await planChunks(session, source, undefined, undefined),
      paths: [...table.files()].map(([path]) => path),
    },
  ]
  return withErasures([table, ...(await update.related())], async erasures => {
    for (const { chunks, paths } of parts) {
      const { feed, done } = readTable(session, {
        table: source,
        columns: plans,
        chunks,
        fetchSize: settings.fetchSize,
      })
      await feed.hasRows()
      let difference = await feed.read(engine, from => sumOf(`(${selectOf(plans, schema, erasures)(from)})`))
      await done
      // a file that an erasure has emptied is gone
      const files = paths.flatMap(path => (table.file(path) ? table.listed(path) : []))
      for (const batch of batchesOf(await openFiles(runtime, files, table)))
        difference -= await withCopies(runtime, batch, false, local =>
          sumOf(rowsOfFiles(local, batch[0].columns, schema)),
        )
      if (difference !== 0n) return false
    }
    return true
  })
}
