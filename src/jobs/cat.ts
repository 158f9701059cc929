import { once } from 'node:events'
import type { Writable } from 'node:stream'

import type { ByteSink } from '../common/byte-sink.js'
import { ExportError, listed, UsageError } from '../common/errors.js'
import type { Logger } from '../monitor/logger.js'
import { holdsEvents } from '../schema/event-columns.js'
import { Byte } from '../sources/json/scan/json-syntax.js'
import { missingPart, settingsOf } from '../stored/events.js'
import { awaitsFirstRun, type PathOptions, type Stored, withoutSuperseded, withStored } from '../stored/find.js'
import { JsonRows } from '../stored/json-rows.js'
import { withoutOldVersions } from '../stored/latest.js'
import { readLines, slicesOf } from '../stored/lines.js'
import { unfinishedMessage } from '../stored/runs.js'
import { batchesFor, explainCondition, matching } from '../stored/where.js'
import { type OpenFile, openFiles, withCopies } from '../table/files.js'
import { missedErasure, missingFiles } from '../table/out-of-reach.js'
import { isCopy } from '../table/state/entries.js'

/** Everything `cat` can be told. Each option but `to` is the flag of the same name. */
export interface CatOptions extends PathOptions {
  /** Takes the JSON Lines. It is not ended. Default: standard output. */
  to?: Writable
  where?: string
  columns?: string[]
  latest?: boolean
  allowMissingFiles?: boolean
  /** 0 means no limit. */
  max?: number
}

export interface CatResult {
  rows: number
}

function lineOf(file: OpenFile, { table }: Stored, names: string[] | undefined): string {
  const rows = new JsonRows(file, table?.schema)
  if (names || !holdsEvents(file.columns)) return rows.object(names)
  // an envelope that was made from a record's fields did not come with it
  return settingsOf(file).fields ? rows.payload() : rows.event()
}

/** Writes the rows at a PATH as JSON Lines. */
export async function runCat(path: string, options: CatOptions, log: Logger): Promise<CatResult> {
  const { to = process.stdout, where, columns: names } = options
  const max = options.max || Infinity
  let rows = 0
  await withStored(path, options, log, async (all, runtime) => {
    const awaited = all.find(awaitsFirstRun)
    if (awaited) throw new ExportError(`${awaited.place} has no rows yet. ${unfinishedMessage(awaited.unfinished!)}`)
    const unreadable = all.find(
      ({ table }) => table?.needsOwnReader && (table.schema.length === 0 || table.externalChange),
    )
    const ofMirror = unreadable?.kind === 'mirror' && unreadable.table!.externalChangeMessage
    if (ofMirror) throw new ExportError(ofMirror)
    if (unreadable)
      throw new ExportError(
        `${unreadable.place} is a table that another engine has written to. Read it with a reader of its format, as in: ${unreadable.table!.query}`,
      )
    const opened = []
    for (const stored of withoutSuperseded(all)) {
      const { missing, table } = stored
      if (missing.length > 0 && !table!.allowsRemovedFiles) throw table!.damage({ path: missing[0], bytes: 0 })
      if (missing.length > 0 && isCopy(stored.kind))
        throw new ExportError(`${table!.locate(missing[0])} is missing. Restore it.`)
      const returned = stored.strays.find(({ path }) => table!.file(path)?.missedErasure)
      if (returned) throw missedErasure(runtime.store.locate(returned.key))
      // old files of a dataset or an archive may be meant to expire
      if (missing.length > 0 && !options.allowMissingFiles) throw missingFiles(missing.map(each => table!.locate(each)))
      const files = await openFiles(runtime, stored.files, stored.table)
      const part = missingPart(files, runtime.root)
      if (part && !options.allowMissingFiles) throw missingFiles([part])
      if (options.latest && !stored.table && files.some(({ columns }) => columns.some(({ key }) => key)))
        throw new ExportError(
          `--latest needs a table's whole folder, and ${stored.place} has no state. If an archive has lost its _export folder, run sync first.`,
        )
      opened.push({
        stored,
        files: options.latest && stored.table ? await withoutOldVersions(stored.table, files) : files,
      })
    }
    const lists = new Set(
      opened.flatMap(({ stored, files }) => [stored.table?.schema ?? [], ...files.map(({ columns }) => columns)]),
    )
    const columns = [...new Map([...lists].flat().map(column => [column.name.toLowerCase(), column])).values()]
    const known = [...new Set([...lists].flat().map(({ name }) => name))]
    const unknown = names?.filter(name => !known.includes(name)) ?? []
    if (unknown.length > 0)
      throw new UsageError(`There is no column ${listed(unknown)}. The columns are ${listed(known)}.`)
    const progress = options.progress?.('Reading', 'row')
    const total = opened.flatMap(({ files }) => files).reduce((sum, file) => sum + file.rows, 0)
    const write = async (block: ByteSink): Promise<boolean> => {
      let end = 0
      for (; end < block.length && rows < max; rows++) end = block.bytes.indexOf(Byte.newline, end) + 1
      progress?.update(rows, where === undefined ? Math.min(rows / Math.min(total, max), 0.99) : undefined)
      if (!to.write(Buffer.copyBytesFrom(block.bytes, 0, end))) await once(to, 'drain', { signal: runtime.signal })
      return rows < max
    }
    try {
      for (const { stored, files } of opened) {
        for (const batch of batchesFor(files, where)) {
          if (rows >= max) return
          const [first] = batch
          const select = (from: string): string => {
            const filtered = where === undefined ? from : matching(from, where, first.path, columns)
            return `SELECT ${lineOf(first, stored, names)} FROM ${filtered}${max < Infinity ? ` LIMIT ${max}` : ''}`
          }
          await withCopies(runtime, batch, max === Infinity, paths =>
            readLines(runtime, slicesOf(batch, paths, where === undefined ? [] : columns).map(select), write),
          ).catch(error => Promise.reject(where === undefined ? error : explainCondition(error)))
        }
      }
    } finally {
      progress?.stop()
    }
  })
  return { rows }
}
