import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

import { DuckDBInstance } from '@duckdb/node-api'
import { parquetMetadata, parquetReadObjects } from 'hyparquet'
import { compressors } from 'hyparquet-compressors'

const instance = await DuckDBInstance.create(':memory:', {
  autoinstall_known_extensions: 'false',
  enable_external_file_cache: 'false',
})
const connection = await instance.connect()
await connection.run(`SET TimeZone = 'UTC'`)

export const quote = text => `'${text.replaceAll("'", "''")}'`

/** Rows as objects. Integers past 32 bits, decimals and times come as text. */
export const sql = async query => (await connection.runAndReadAll(query)).getRowObjectsJson()
export const column = async query => (await connection.runAndReadAll(query)).getColumnsJson()[0] ?? []
export const rowsOf = path => sql(`FROM read_parquet(${quote(path)}, hive_partitioning = false)`)

export async function typesOf(path) {
  const columns = await sql(`DESCRIBE FROM read_parquet(${quote(path)}, hive_partitioning = false)`)
  return Object.fromEntries(
    columns.map(({ column_name: name, column_type: type }) => [
      name,
      type.replace('TIMESTAMP WITH TIME ZONE', 'TIMESTAMPTZ'),
    ]),
  )
}

const bytesOf = path => new Uint8Array(readFileSync(path)).buffer
const same = value => value

/** The rows as a reader that shares no code with DuckDB sees them, with times as their stored numbers. */
export function secondReader(path, options) {
  const parsers = { timestampFromMicroseconds: same, timestampFromMilliseconds: same, dateFromDays: same }
  return parquetReadObjects({ file: bytesOf(path), compressors, parsers, utf8: false, ...options })
}

export const metadataOf = path => parquetMetadata(bytesOf(path))
export const footerOf = path =>
  JSON.parse(metadataOf(path).key_value_metadata.find(({ key }) => key === 'export-parquet').value)

export const parquetFiles = folder =>
  readdirSync(folder, { recursive: true })
    .filter(name => name.endsWith('.parquet'))
    .sort()
    .map(name => join(folder, name))

/** Every Parquet file below a folder with the hash of its bytes, for telling whether any has changed. */
export const contentsOf = folder =>
  parquetFiles(folder).map(path => [path, createHash('sha256').update(readFileSync(path)).digest('hex')])

/**
 * Selects from a folder with a plain glob and no merge option, in order of the whole list. First it checks that all files
 * have the very same Parquet schema, and that a second reader finds as many values in each column.
 */
export async function plainly(folder, list = '*') {
  const files = parquetFiles(folder)
  if (files.length === 0) return []
  const from = `read_parquet(${quote(`${folder}/**/*.parquet`)}, hive_partitioning = false)`
  const schemas = files.map(file => metadataOf(file).schema.slice(1))
  for (const schema of schemas) assert.deepEqual(schema, schemas[0])
  const [counts] = await sql(`SELECT count(COLUMNS(*))::INTEGER FROM ${from}`)
  const rows = (await Promise.all(files.map(file => secondReader(file)))).flat()
  for (const [name, count] of Object.entries(counts))
    assert.equal(rows.filter(row => row[name] !== null && row[name] !== undefined).length, count, name)
  return (await connection.runAndReadAll(`SELECT ${list} FROM ${from} ORDER BY ALL`)).getRowsJson()
}

/** Test options that skip a test unless `PYARROW_PYTHON` names a Python with pyarrow. */
export const needsPyarrow = { skip: !process.env.PYARROW_PYTHON && 'PYARROW_PYTHON is not set' }

/** The JSON value of a Python expression, with `pyarrow.dataset` as `ds`, `pyarrow.parquet` as `pq` and the path as `path`. */
export function pyarrow(path, expression) {
  const script = `import os, sys, json, importlib, pyarrow.dataset as ds, pyarrow.parquet as pq\npath = sys.argv[1]\nprint(json.dumps(${expression}, default=str), flush=True)\nos._exit(0)`
  return JSON.parse(
    execFileSync(process.env.PYARROW_PYTHON, ['-c', script, path], {
      encoding: 'utf8',
      maxBuffer: 1 << 28,
      timeout: 120_000,
    }),
  )
}
