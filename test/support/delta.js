// Two readers of Delta tables: a replay of the log that shares no code with the product, and `deltalake`.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'

import { tempFolder } from './cli.js'
import { column, quote, secondReader } from './read.js'

export const logFiles = folder =>
  (existsSync(join(folder, '_delta_log')) ? readdirSync(join(folder, '_delta_log')) : [])
    .filter(name => /^\d{20}\./.test(name))
    .sort()

export const entry = (folder, version) =>
  readFileSync(join(folder, '_delta_log', `${String(version).padStart(20, '0')}.json`), 'utf8')
    .trim()
    .split('\n')
    .map(line => JSON.parse(line))

/** The table as of a version, or as it is now. */
export async function replay(folder, upTo = Infinity) {
  const names = logFiles(folder).filter(name => Number.parseInt(name) <= upTo)
  const checkpoint = names.findLast(name => name.endsWith('.checkpoint.parquet'))
  const actions = checkpoint ? await secondReader(join(folder, '_delta_log', checkpoint)) : []
  const table = { version: checkpoint ? Number.parseInt(checkpoint) : -1, files: new Map(), fields: [] }
  while (table.version < Number.parseInt(names.at(-1))) actions.push(...entry(folder, ++table.version))
  for (const { add, remove, metaData, protocol } of actions) {
    if (add) table.files.set(decodeURIComponent(add.path), add)
    if (remove) table.files.delete(decodeURIComponent(remove.path))
    if (metaData) table.fields = JSON.parse(metaData.schemaString).fields
    table.protocol = protocol ?? table.protocol
  }
  return table
}

const KINDS = { long: 'bigint', short: 'number', integer: 'number', double: 'number', string: 'string' }

/** The rows without their NULLs. It checks the files' columns, types and counts against the log. */
export async function replayedRows(folder, upTo) {
  const { files, fields } = await replay(folder, upTo)
  const all = []
  for (const [path, { stats }] of files) {
    const rows = await secondReader(join(folder, path))
    assert.equal(rows.length, JSON.parse(stats).numRecords)
    for (const row of rows) {
      const cells = Object.entries(row).filter(([, value]) => value !== null && value !== undefined)
      for (const [name, value] of cells) {
        const { type } = fields.find(field => field.name === name)
        if (KINDS[type] && typeof value !== 'object') assert.equal(typeof value, KINDS[type], `${name} in ${path}`)
      }
      all.push(Object.fromEntries(cells))
    }
  }
  return all
}

export const needsDeltalake = { skip: !process.env.DELTA_PYTHON && 'DELTA_PYTHON is not set' }

/** Runs Python statements with `DeltaTable`, `write_deltalake`, `pa`, `pq` and the JSON value `given`. */
export function deltalake(script, given) {
  const imports = `import sys, json, os, pyarrow as pa, pyarrow.parquet as pq\nfrom deltalake import DeltaTable, write_deltalake`
  const all = `${imports}\ngiven = json.loads(sys.argv[1])\n${script}\nos._exit(0)`
  execFileSync(process.env.DELTA_PYTHON, ['-c', all, JSON.stringify(given)], { stdio: ['ignore', 'ignore', 'pipe'] })
}

/** For each `{ path, version, filters }`, a Parquet file with the rows that `deltalake` reads. */
export function readByDeltalake(reads) {
  const folder = tempFolder()
  const all = reads.map((read, index) => ({ ...read, to: join(folder, `${index}.parquet`) }))
  deltalake(
    `for r in given:
  filters = r.get('filters') and [tuple(each) for each in r['filters']]
  pq.write_table(DeltaTable(r['path'], version=r.get('version')).to_pyarrow_table(filters=filters), r['to'])`,
    all,
  )
  return all.map(({ to }) => to)
}

/** Each row of some Parquet files as one text, sorted. */
export const textsOf = (glob, where = 'true') =>
  column(`SELECT cells::VARCHAR FROM (SELECT COLUMNS(*)::VARCHAR FROM ${quote(glob)} WHERE ${where}) cells ORDER BY 1`)
