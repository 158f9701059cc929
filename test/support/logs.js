import assert from 'node:assert/strict'
import { appendFileSync, mkdirSync, readFileSync, renameSync, rmSync, utimesSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { gzipSync } from 'node:zlib'

import { exportEvents } from '../../dist/index.js'
import { memoryLogger, tempFolder } from './cli.js'
import { proves } from './proof.js'
import { column, parquetFiles, quote } from './read.js'

export const TIME = '2025-06-01T12:00:00Z'
/** Lines with the values `n`. Equal numbers give equal records. */
export const lines = (...numbers) =>
  numbers
    .flat()
    .map(n => `{"t":"${TIME}","n":${n}}\n`)
    .join('')
export const upTo = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index)

/** A folder of logs and the dataset that it feeds. */
export function logs(always = { timeField: 't' }) {
  const [source, outputDir, log] = [tempFolder(), tempFolder(), memoryLogger()]
  const at = name => join(source, name)
  const run = options => exportEvents(source, { outputDir, resume: true, ...always, ...options }, log)
  return {
    source,
    outputDir,
    log,
    at,
    run,
    write(name, text) {
      mkdirSync(dirname(at(name)), { recursive: true })
      writeFileSync(at(name), text)
    },
    append: (name, text) => appendFileSync(at(name), text),
    rename: (from, to) => renameSync(at(from), at(to)),
    remove: name => rmSync(at(name)),
    pack: name => writeFileSync(at(`${name}.gz`), gzipSync(readFileSync(at(name)))),
    /** Makes a file two hours old. */
    age: name => utimesSync(at(name), new Date(), new Date(Date.now() - 7_200_000)),
    /** Runs, expects a number of new rows, and proves the dataset. */
    async adds(rows, options) {
      const result = await run(options)
      assert.equal(result.rows, rows)
      await proves(outputDir, { source })
      return result
    },
    async values(name = 'n') {
      const files = parquetFiles(outputDir)
      return files.length > 0 ? column(`SELECT ${name} FROM read_parquet([${files.map(quote)}]) ORDER BY ALL`) : []
    },
  }
}
