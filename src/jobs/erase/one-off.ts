// Takes rows out of a one-off export. Nothing is ever added to that, so its footer need only tell `verify` what it lost.
import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { UNSEALED } from '../../parquet/seal.js'
import type { StagedRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import { erasedDigests } from '../../stored/digest/rows.js'
import type { OneOffFooter } from '../../stored/events.js'
import { openFiles, withCopies } from '../../table/files.js'
import type { ListedFile } from '../../table/formats/format.js'
import { type MatchedFile, Matches, type Search, type Target } from './matches.js'

async function removeMatches(runtime: Runtime, matches: Matches, matched: MatchedFile): Promise<StagedRows> {
  const { number, file } = matched
  const staged = await withCopies(runtime, [file], true, async ([path]) => {
    const [places] = await matches.engine.columns(`SELECT place - 1 FROM ${matches.name} WHERE file = ${number}`, 0)
    const old = file.footer as OneOffFooter
    const erased = await erasedDigests(runtime, file, path, new Set(places.map(Number)))
    const footer = { ...old, export: old.export && { ...old.export, causes: undefined }, erased, crc32: UNSEALED }
    const rows = { ...matches.remaining(matched, path), footer, compression: file.compression }
    return runtime.stage(file.key, rows, posix.dirname(file.key), { holdBytes: Infinity })
  })
  if ((await runtime.store.publish([staged])).length === 0) return staged
  throw new ExportError(`${runtime.store.locate(file.key)} was removed while it was written. Run again.`)
}

export async function searchFiles(files: ListedFile[], { runtime, where, onFile }: Search): Promise<Target> {
  const matches = await Matches.open(runtime, await openFiles(runtime, files))
  await matches.add(where, {}, onFile)
  return {
    matches,
    erase: async () => mapSettled(await matches.byFile(), 1, each => removeMatches(runtime, matches, each)),
  }
}
