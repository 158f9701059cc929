// A folder of logs that feeds a dataset from cron.
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { tempFile, tempFolder } from '../test/support/cli.js'
import { measure, ours, prepareOutput, prove, report, wanted } from './measure.js'

const START_MS = Date.UTC(2025, 0)
const SECONDS_APART = 7

function writeLog(folder, number, records) {
  const lines = Array.from({ length: records }, (_, index) => {
    const n = number * records + index
    const at = new Date(START_MS + n * SECONDS_APART * 1000).toISOString()
    return `${JSON.stringify({ at, id: `r${n}`, level: n % 9 ? 'info' : 'warn', path: `/items/${n % 5003}`, ms: n % 977 })}\n`
  })
  const day = join(folder, String(Math.floor(number / 1000)))
  mkdirSync(day, { recursive: true })
  writeFileSync(join(day, `app-${number}.log`), lines.join(''))
}

async function daily(title, files, records, fields) {
  const [folder, out] = [tempFolder(), tempFolder()]
  for (let number = 0; number < files; number++) writeLog(folder, number, records)
  const args = [folder, '--resume', ...fields]
  const first = await measure({ ours: ours(args), 'one-off export': ours([folder]) }, 1)
  report(`${title}, the first run`, first)
  await prepareOutput([...args, '-o', out])
  const [run, tiny] = [() => ours([...args, '-o', out]), ours([tempFile('{"n":1}')])]
  report(`${title}, nothing new`, await measure({ ours: run(), 'a tiny export': tiny }))
  const prepare = () => writeLog(folder, files++, records)
  report(`${title}, one new file`, await measure({ ours: Object.assign(run(), { prepare }), 'a tiny export': tiny }))
  await prove(out, folder)
}

export async function logFolders() {
  for (const [files, records, ...fields] of [
    [40, 50_000, '--time-field=at'],
    [40, 50_000, '--id-field=id'],
    [100, 20, '--time-field=at'],
    [100_000, 20, '--time-field=at'],
  ]) {
    const title = `logs: ${files.toLocaleString('en')} files of ${records.toLocaleString('en')} records, ${fields}`
    if (wanted(title)) await daily(title, files, records, fields)
  }
}
