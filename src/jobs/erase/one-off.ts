// Takes rows out of a one-off export. Nothing is ever added to that, so its footer need only tell `verify` what it lost.
import { posix } from 'node:path'

import { ExportError } from '../../common/errors.js'
import { partitionValuesIn } from '../../common/partitions.js'
import { mapSettled } from '../../common/tasks.js'
import { UNSEALED } from '../../parquet/seal.js'
import type { StagedRows } from '../../run/files.js'
import type { Runtime } from '../../run/runtime.js'
import type { Column } from '../../schema/column.js'
import { holdsEvents } from '../../schema/event-columns.js'
import { parentOf } from '../../store/store.js'
import { digestsOfRows } from '../../stored/digest/rows.js'
import { missingPart, ONE_OFF_ENDING, type OneOffFooter, oneOffFooter, settingsOf } from '../../stored/events.js'
import { openFiles, withCopies } from '../../table/files.js'
import type { ListedFile } from '../../table/formats/format.js'
import { missingFiles } from '../../table/out-of-reach.js'
import { emptiedDataKeys } from './data-keys.js'
import { Filter } from './filter.js'
import { type MatchedFile, Matches, type Search, type Target, Unsearchable } from './matches.js'

async function removeMatches(
  runtime: Runtime,
  matches: Matches,
  matched: MatchedFile,
  emptied: Column[],
): Promise<StagedRows> {
  const { file } = matched
  const staged = await withCopies(runtime, [file], true, async ([path]) => {
    const old = file.footer as OneOffFooter
    const digests = await digestsOfRows(runtime, file, path, await matches.placesIn(matched))
    const all = [Buffer.from(old.erased ?? '', 'base64'), ...digests.map(({ buffer }) => Buffer.from(buffer))]
    const erased = Buffer.concat(all).toString('base64')
    const without = old.columns.filter(({ name }) => emptied.some(each => each.name === name))
    const columns = old.columns.filter(column => !without.includes(column))
    const footer = {
      ...old,
      columns,
      export: old.export && { ...old.export, causes: undefined },
      erased,
      crc32: UNSEALED,
    }
    const rows = { ...matches.remaining(matched, path, without), footer, compression: file.compression }
    return runtime.stage(file.key, rows, posix.dirname(file.key), { holdBytes: Infinity })
  })
  if ((await runtime.store.publish([staged])).length === 0) return staged
  throw new ExportError(`${runtime.store.locate(file.key)} was removed while it was written. Run again.`)
}

export async function searchFiles(listed: ListedFile[], search: Search): Promise<Target> {
  const { runtime, condition, onFile } = search
  const files = await openFiles(runtime, listed)
  // a later export would take such a file in again, and write the erased rows anew
  if (files.some(({ footer }) => footer?.settings))
    throw new Unsearchable(
      `It is a file of a table, and has been found without that table's state. Give the table's folder, and run its export first if the state is lost. If it is a copy, erase from the table and copy it again.`,
    )
  const part = missingPart(files, runtime.root)
  if (part && !search.allowsMissingFiles) throw missingFiles([part])
  const all = [...new Set(files.map(({ columns }) => columns))].flat()
  const schema = [...new Map(all.map(column => [column.name, column])).values()]
  const matches = await Matches.open(runtime, files, schema)
  const stem = files[0].key.replace(ONE_OFF_ENDING, '')
  const filter = new Filter(matches.engine, search, {
    ...{ schema, formerNames: [], successors: [], place: runtime.store.locate(files[0].key) },
    settings: settingsOf(files[0]),
    isOfEvents: holdsEvents(schema),
    partitions: partitionValuesIn(files[0].path).map(([key]) => key),
  })
  await matches.checkSearchable(filter, search)
  const isSearched = await matches.search(filter, undefined, onFile)
  return {
    lacking: isSearched ? undefined : (await filter.on()).lacking,
    matches,
    async erase() {
      const matched = await matches.byFile()
      const emptied = holdsEvents(schema) ? await emptiedDataKeys(matches, schema, condition) : []
      // every part quotes the values that gave the columns their types. Those go first, since a kill may come in between
      const others = files.flatMap((file, number) => {
        const quotes = matched.length > 0 && Object.keys(oneOffFooter(file).export?.causes ?? {}).length > 0
        return (quotes || emptied.length > 0) && !matched.some(each => each.file === file)
          ? { number, file, count: 0 }
          : []
      })
      return {
        files: await mapSettled([...others, ...matched], 1, each => removeMatches(runtime, matches, each, emptied)),
      }
    },
    async removeOldVersions() {
      // another tool's files are never changed
      if (files.some(({ footer }) => footer))
        await runtime.store.removeOldVersions(
          parentOf(stem),
          posix.basename(stem),
          key => key !== stem && key.replace(ONE_OFF_ENDING, '') === stem,
        )
    },
  }
}
