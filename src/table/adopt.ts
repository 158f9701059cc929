// Takes in the files that a table's folder has and its state does not: all of them, if the state has been lost.
import { posix } from 'node:path'
import { isDeepStrictEqual } from 'node:util'

import { ExportError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { readFacts } from '../parquet/footer.js'
import { type Column, sourceNameOf, written } from '../schema/column.js'
import { joinSchemas } from '../schema/join.js'
import { fitsName, lastStepOf } from '../schema/name-patterns.js'
import { namesIn } from '../schema/redactions.js'
import type { VisibleFile } from './formats/format.js'
import { LAYOUTS } from './layouts.js'
import { nameInFolder, prefixOf } from './names.js'
import { missedErasure } from './out-of-reach.js'
import {
  type Changes,
  type Descriptor,
  isOfEvents,
  Key,
  type TableFile,
  type TableFooter,
  type TableKind,
  type TableSettings,
} from './state/entries.js'
import { footerOf } from './state/format-1.js'
import type { TableView } from './table.js'
import { describeOld } from './upgrade.js'

/** A file with its rows and, if it was written for a table, its footer, whose `columns` include the untyped. */
type Found = VisibleFile & { rows: number; footer?: TableFooter & { descriptor: Descriptor } }

async function inspect({ runtime }: TableView, file: VisibleFile, schemas: Map<string, Column[]>): Promise<Found> {
  const facts = await readFacts(runtime.store, file)
  const footer = footerOf<object>(facts)
  const descriptor = footer?.settings && (footer.descriptor ?? describeOld(footer.source, footer.settings, file.path))
  if (!descriptor) return { ...file, rows: facts.rows }
  // the footers of many files are alike, and holding each would take more memory than all the rest
  const { untyped = [], ...rest } = footer
  const all = [...footer.columns, ...untyped]
  const text = JSON.stringify(all)
  const columns = schemas.get(text) ?? schemas.set(text, all).get(text)!
  return { ...file, rows: facts.rows, footer: { ...rest, descriptor, columns } }
}

/** Whether a file's rows are laid out as a table's are. An archive may have changed its database, and a dataset not its source. */
function fits(
  { descriptor: own, source: ownSource }: Found['footer'] & {},
  descriptor: Descriptor,
  source?: string,
): boolean {
  const layout = ({ kind, partitions, hasIdFiles }: Descriptor): unknown => [kind, partitions, hasIdFiles]
  if (own.kind === 'archive') return descriptor.kind === 'archive' && !own.time[0] === !descriptor.time[0]
  return isDeepStrictEqual(layout(own), layout(descriptor)) && (!isOfEvents(own.kind) || ownSource === source)
}

/** Rules are only ever added, and the last file by its path need not be the newest. */
function withMostRules(footers: TableFooter[]): TableFooter {
  const count = ({ settings }: TableFooter): number => namesIn(settings?.redactions).length
  return footers.reduce((most, footer) => (count(footer) >= count(most) ? footer : most))
}

/** Whether a file has a column that a rule names, and was written without that rule. A later rule rewrites all such files. */
function lacksRule({ settings, columns }: TableFooter, { redactions }: TableSettings): boolean {
  const own = namesIn(settings?.redactions).map(lastStepOf)
  const lacking = namesIn(redactions)
    .map(lastStepOf)
    .filter(name => !own.includes(name))
  return written(columns).some(column => lacking.some(name => fitsName(name, sourceNameOf(column))) && !column.role)
}

/**
 * The changes by which a table takes in those of some files that have the names of its own. Their footers give back the
 * descriptor, the schema, the source and the settings. `kind` is what a table without state is expected to be.
 */
export async function adoptionOf(table: TableView, unknown: VisibleFile[], kind?: TableKind): Promise<Changes> {
  const changes: Changes = new Map()
  const known = table.descriptor
  // a plain snapshot has just the files that its manifest lists, and leaves all others alone
  if ((known?.kind ?? kind) === 'snapshot' && !table.format.hasLog) return changes
  const layouts = (known?.kind ?? kind) ? [LAYOUTS[(known?.kind ?? kind)!]] : Object.values(LAYOUTS)
  const named = unknown.filter(
    ({ path, isLost }) => !isLost && layouts.some(layout => layout.matches(path, known?.prefix)),
  )
  const schemas = new Map<string, Column[]>()
  const found = await mapSettled(named, 16, file => inspect(table, file, schemas))
  const last = found.findLast(({ footer }) => footer)
  const descriptor = known ?? last?.footer!.descriptor ?? (kind && { kind, time: [], partitions: [] })
  const prefix = isOfEvents(descriptor?.kind) ? (descriptor!.prefix ?? prefixOf(last?.path ?? '')) : undefined
  const files = found.filter(
    ({ path }) => descriptor && LAYOUTS[descriptor.kind].matches(path, prefix ?? posix.basename(table.folder)),
  )
  if (!descriptor || files.length === 0) return changes

  const footers = files.flatMap(({ footer }) => footer ?? [])
  const source = table.source ?? footers[0]?.source
  const misplaced = files.find(({ footer }) => footer && !fits(footer, descriptor, source))
  if (misplaced)
    throw new ExportError(
      `${table.runtime.store.locate(misplaced.key)} was written for another kind of output than the other files of ${table.locate()}, or from another source. Move it away.`,
    )
  const settings = { ...(footers.length > 0 && withMostRules(footers).settings), ...table.settings }
  const outdated = files.find(
    ({ path, footer }) => table.file(path)?.missedErasure || (footer && lacksRule(footer, settings)),
  )
  if (outdated) throw missedErasure(table.runtime.store.locate(outdated.key))
  for (const each of files) {
    const { path, rows, bytes, stored, footer } = each
    const { covers, idStamps, isReordered } = table.file(path) ?? {}
    const count = table.deletedRowsOf(each)?.count ?? 0
    const marks = count > 0 ? { count, spentBytes: 0 } : undefined
    const file = {
      rows: rows - count,
      bytes,
      marks,
      stored,
      foreign: !footer || undefined,
      covers,
      idStamps,
      isReordered,
    }
    changes.set(Key.file + path, { ...file, isUnindexed: true } satisfies TableFile)
  }
  changes.set(Key.descriptor, { ...descriptor, prefix })
  if (descriptor.kind === 'archive')
    changes.set(Key.sourceTable, table.sourceTable ?? nameInFolder(table.folder) ?? null)
  if (footers.length === 0) return changes
  return changes
    .set(Key.schema, [...new Set(footers.map(({ columns }) => columns))].reduce(joinSchemas, table.schema))
    .set(Key.source, source ?? null)
    .set(Key.settings, settings)
    .set(Key.drift, true)
}
