import assert from 'node:assert/strict'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { exportEvents } from '../../dist/index.js'
import { memoryLogger, tempFolder } from './cli.js'
import { parquetFiles, quote, sql } from './read.js'

/** A folder with a file for each list of records. */
export function inputFolder(lists) {
  const folder = tempFolder()
  for (const [index, records] of lists.entries()) {
    const lines = records.map(record => `${typeof record === 'string' ? record : JSON.stringify(record)}\n`)
    writeFileSync(join(folder, `${String(index).padStart(3, '0')}.jsonl`), lines.join(''))
  }
  return folder
}

/** A run over some lists of records. `shard` runs one shard, and `all` each in turn, and gives the last one's result. */
export function backfill(lists, shards, options = {}) {
  const [source, outputDir] = [inputFolder(lists), options.outputDir ?? tempFolder()]
  const shard = (index, more) =>
    exportEvents(source, { outputDir, runId: 'one', shard: `${index}/${shards}`, ...options, ...more }, memoryLogger())
  const all = async more => {
    for (let index = 0; index < shards - 1; index++) await shard(index, more)
    return shard(shards - 1, more)
  }
  return { source, outputDir, folder: `${outputDir}/events`, shard, all }
}

/** The types and the cells that a plain glob gives, as text and in the order of the files. */
export async function cellsOf(folder) {
  const from = `read_parquet(${quote(`${folder}/**/*.parquet`)}, hive_partitioning = false)`
  const describe = async source =>
    (await sql(`DESCRIBE FROM ${source}`)).map(each => `${each.column_name} ${each.column_type}`)
  const types = await describe(from)
  for (const file of parquetFiles(folder))
    assert.deepEqual(await describe(`read_parquet(${quote(file)}, hive_partitioning = false)`), types)
  // the entries of _exact are in no set order
  const parsed = row => (row._exact ? { ...row, _exact: JSON.parse(row._exact) } : row)
  return { types, rows: (await sql(`SELECT COLUMNS(*)::VARCHAR FROM ${from}`)).map(parsed) }
}

/** The same for a one-off export. */
export async function oneOffCells(source, options) {
  const outputDir = tempFolder()
  await exportEvents(source, { ...options, outputDir }, memoryLogger())
  return cellsOf(outputDir)
}
