// Finds each key's latest version in an archive. `latestView` in table/formats/latest-view.ts has the same order.
import type { Engine } from '../parquet/engine.js'
import { identifier } from '../parquet/sql.js'
import { ignoresCase, keyColumns } from '../schema/column.js'
import { batchesOf, type OpenFile, PLACE, placedRows, withCopies } from '../table/files.js'
import { keySql, type Versioning } from '../table/formats/ddl.js'
import { timeColumns, timeSql } from '../table/identity.js'
import { statusOf } from '../table/names.js'
import { type FilePart, partsOf } from '../table/row-status.js'
import type { TableView } from '../table/table.js'

/** It is absent if each of a table's rows is the only version. */
export function versioningOf(table: TableView): Versioning | undefined {
  const key = keyColumns(table.schema)
  if (table.descriptor?.kind !== 'archive' || key.length === 0) return undefined
  return {
    key: key.map(column => ({ name: column.name, ignoresCase: ignoresCase(column) })),
    times: timeColumns(table).map(({ name }) => name),
  }
}

let serial = 0

/**
 * Makes a table of the rows whose key an archive has more than once, and returns its name. It has the columns of `PLACE`,
 * where a file's number is its index, a number for each `key`, and the `rank` within that, which is 1 for the latest.
 */
export async function rankVersions(engine: Engine, table: TableView, files: FilePart[]): Promise<string> {
  const name = `versions${++serial}`
  const place = Object.values(PLACE)
  await engine.run(`CREATE TABLE ${name} (${[...place, 'key', 'rank'].map(column => `${column} INTEGER`)})`)
  const versioning = versioningOf(table)
  if (!versioning || files.length === 0) return name
  const [key, times] = [keyColumns(table.schema), timeColumns(table)]
  const keys = key.map((_, index) => `key${index}`)
  const list = [
    ...versioning.key.map((each, index) => `${keySql(each, identifier)} AS key${index}`),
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
  await engine.run(`INSERT INTO ${name} SELECT ${place}, dense_rank() OVER (ORDER BY ${keys}),
        row_number() OVER (PARTITION BY ${keys} ORDER BY ${order}, ${PLACE.file} DESC) FROM ${name}_all
      SEMI JOIN (SELECT ${keys} FROM ${name}_all GROUP BY ALL HAVING count(*) > 1) USING (${keys});
    DROP TABLE ${name}_all`)
  return name
}

/** All the files of a table, with the rows that are not their key's latest version marked as deleted. */
export async function withoutOldVersions(table: TableView, files: OpenFile[]): Promise<OpenFile[]> {
  if (!versioningOf(table)) return files
  const engine = await table.runtime.engine('grouping')
  const parts = files.map(file => ({ ...file, status: statusOf(file.path) }))
  const [numbers, positions] = await engine.integers(
    `SELECT ${Object.values(PLACE)} FROM ${await rankVersions(engine, table, parts)} WHERE rank > 1 ORDER BY ALL`,
  )
  let end = 0
  return parts.flatMap((file, number) => {
    const start = end
    while (numbers[end] === number) end++
    const changes = start < end ? [{ positions: Uint32Array.from(positions.subarray(start, end)), status: {} }] : []
    return end - start === file.rows ? [] : partsOf(file, changes).slice(0, 1)
  })
}
