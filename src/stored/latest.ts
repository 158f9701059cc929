// Finds each key's latest version in an archive. `latestView` in table/formats/latest-view.ts has the same order.
import { identifier } from '../parquet/sql.js'
import type { Engine } from '../parquet/engine.js'
import { batchesOf, type OpenFile, PLACE, placedRows, withCopies } from '../table/files.js'
import { timeColumns, timeSql } from '../table/identity.js'
import { statusOf } from '../table/names.js'
import { type FilePart, partsOf } from '../table/row-status.js'
import type { TableView } from '../table/table.js'

/** What finding the latest versions needs to know of an archive. It has none if each of its rows is the only version. */
export function versioningOf(table: TableView): { key: string[]; times: string[] } | undefined {
  const key = table.schema.filter(column => column.key).map(({ name }) => name)
  if (table.descriptor?.kind !== 'archive' || key.length === 0) return undefined
  return { key, times: timeColumns(table).map(({ name }) => name) }
}

let serial = 0

/**
 * Makes a table of the rows for which some files of an archive have a later version, and returns its name. Its columns
 * are those of `PLACE`, and a file's number is its index.
 */
export async function findOldVersions(engine: Engine, table: TableView, files: FilePart[]): Promise<string> {
  const name = `old_versions${++serial}`
  const place = Object.values(PLACE)
  await engine.run(`CREATE TABLE ${name} (${place.map(column => `${column} INTEGER`)})`)
  if (!versioningOf(table) || files.length === 0) return name
  const [key, times] = [table.schema.filter(column => column.key), timeColumns(table)]
  const keys = key.map((_, index) => `key${index}`)
  const list = [
    ...key.map(
      ({ name: own, sourceType }, index) =>
        `${sourceType === 'citext' ? 'lower' : ''}(${identifier(own)}) AS key${index}`,
    ),
    `${timeSql(times) ?? 'NULL'} AS time`,
    `${timeSql(times.slice(0, 1)) ?? 'NULL'} IS NOT NULL AS has_own_time`,
    ...place,
  ]
  let first = 0
  for (const batch of batchesOf(files)) {
    const start = first === 0 ? `CREATE TABLE ${name}_all AS` : `INSERT INTO ${name}_all`
    const numbers = batch.map(() => first++)
    await withCopies(table.runtime, batch, true, paths =>
      engine.run(`${start} SELECT ${list} FROM ${placedRows(paths, [...new Set([...key, ...times])], numbers)}`),
    )
  }
  const byFile = (of: (file: FilePart) => number): string => `[${files.map(of)}][${PLACE.file} + 1]`
  const purgedMs = byFile(({ status }) => status.purge?.startedMs ?? Number.MAX_SAFE_INTEGER)
  const order = [
    byFile(({ status }) => Number(Boolean(status.isOutdated))),
    'time DESC NULLS LAST',
    'has_own_time DESC',
    `${purgedMs} DESC`,
  ]
  // the join leaves out a row without a key, which is from before the table had one
  await engine.run(`INSERT INTO ${name} SELECT ${place} FROM ${name}_all
      SEMI JOIN (SELECT ${keys} FROM ${name}_all GROUP BY ALL HAVING count(*) > 1) USING (${keys})
      QUALIFY row_number() OVER (PARTITION BY ${keys} ORDER BY ${order}, ${PLACE.file} DESC) > 1;
    DROP TABLE ${name}_all`)
  return name
}

/** All the files of a table, with the rows that are not their key's latest version marked as deleted. */
export async function withoutOldVersions(table: TableView, files: OpenFile[]): Promise<OpenFile[]> {
  if (!versioningOf(table)) return files
  const engine = await table.runtime.engine('grouping')
  const parts = files.map(file => ({ ...file, status: statusOf(file.path) }))
  const [numbers, positions] = await engine.integers(`FROM ${await findOldVersions(engine, table, parts)} ORDER BY ALL`)
  let end = 0
  return parts.flatMap((file, number) => {
    const start = end
    while (numbers[end] === number) end++
    const changes = start < end ? [{ positions: Uint32Array.from(positions.subarray(start, end)), status: {} }] : []
    return end - start === file.rows ? [] : partsOf(file, changes).slice(0, 1)
  })
}
