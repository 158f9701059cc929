// Compares a mirror with its table by their values, which reads all of both.
import { identifier } from '../../../parquet/sql.js'
import { planChunks } from '../../../sources/postgres/chunks.js'
import { withEarlierValues } from '../../../sources/postgres/columns.js'
import { readTable } from '../../../sources/postgres/read.js'
import { planColumns } from '../../../sources/postgres/types.js'
import { withErasures } from '../../../table/erasures.js'
import { batchesOf, openFiles, rowsOfFiles, withCopies } from '../../../table/files.js'
import { selectOf } from '../copy.js'
import type { TableUpdate } from '../table-update.js'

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
  let difference = await withErasures([table, ...(await update.related())], async erasures => {
    const chunks = await planChunks(session, source, undefined, undefined)
    const { feed, done } = readTable(session, { table: source, columns: plans, chunks, fetchSize: settings.fetchSize })
    await feed.hasRows()
    const sum = await feed.read(engine, from => sumOf(`(${selectOf(plans, schema, erasures)(from)})`))
    return done.then(() => sum)
  })
  for (const batch of batchesOf(await openFiles(runtime, (await table.list()).intact, table)))
    difference -= await withCopies(runtime, batch, false, paths => sumOf(rowsOfFiles(paths, batch[0].columns, schema)))
  return difference === 0n
}
