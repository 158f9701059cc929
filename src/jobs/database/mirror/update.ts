// Brings one mirror to the state that its table has in a session's snapshot, in one commit.
import { mapSettled } from '../../../common/tasks.js'
import { formatCount, MIB } from '../../../common/units.js'
import { type StagedRows, sumOfRows } from '../../../run/files.js'
import { definitionOf } from '../../../sources/postgres/changes/definition.js'
import { fingerprints, isEmpty, pagesPerRange, rangeChunks } from '../../../sources/postgres/changes/ranges.js'
import { columnsOf, withEarlierValues } from '../../../sources/postgres/columns.js'
import type { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { type ColumnPlan, planColumns } from '../../../sources/postgres/types.js'
import { autoCompact } from '../../../table/compaction.js'
import { erasurePaths } from '../../../table/erasures.js'
import { nextPart } from '../../../table/layouts.js'
import { type Descriptor, Key } from '../../../table/state/entries.js'
import { Transaction } from '../../../table/transaction.js'
import { copyRows, TableProgress } from '../copy.js'
import type { Updated } from '../cycle.js'
import { withErased } from '../erasures.js'
import type { TableUpdate } from '../table-update.js'
import { replaceRows } from './by-keys.js'

/** One changed row has its whole file written again, so merged files stay small. */
const DESCRIPTOR: Descriptor = { kind: 'mirror', time: [], partitions: [], maxFileBytes: 16 * MIB }
/** The position with a digest of all that can change the table's values with no row being written. */
const DEFINITION = 'shape'
const RANGES = 'ranges'

/** How a table's files divide its pages. A table that has taken changes by key has none. */
interface Ranges {
  /** The pages in each, of every partition. The last has all further ones. It is 0 where there is one range for good. */
  pages: number
  cells: { fingerprint: string; paths: string[] }[]
}

const UNCHANGED: Updated = { files: [], rows: 0 }

const anyOf = (conditions: (string | undefined)[]): string | undefined =>
  conditions.includes(undefined) ? undefined : conditions.join(' OR ') || 'false'

class MirrorUpdate {
  constructor(
    private readonly update: TableUpdate,
    private readonly transaction: Transaction,
  ) {}

  async copyWhole(): Promise<Updated> {
    const { update, transaction } = this
    const { session, source, types, origin } = update
    const plans = await planColumns(session, source, source.columns, undefined, types)
    for (const path of transaction.paths()) transaction.remove(path)
    await transaction.evolve(columnsOf(source, plans))
    const pages = pagesPerRange(session, source)
    return this.fetchRanges(plans, { pages, cells: [] }, await fingerprints(session, source, pages, origin))
  }

  /** For a table whose definition is as it was. */
  async compare(): Promise<Updated> {
    const { session, source, origin, table } = this.update
    const before = table.position<Ranges>(RANGES)
    const pages = pagesPerRange(session, source)
    // ranges that were cut for a far smaller table have grown too many
    if (!before || pages > 4 * before.pages || (pages === 0 && before.pages > 0)) return this.copyWhole()
    // once another engine has merged files, it is not known which holds a range
    const paths = new Set(before.cells.flatMap(cell => cell.paths))
    if ([...table.files()].some(([path]) => !paths.has(path))) return this.copyWhole()
    const found = await fingerprints(session, source, before.pages, origin)
    const changed = rangeChunks(source, before.pages, 1).filter(
      (_, index) => found[index] !== before.cells[index]?.fingerprint,
    )
    if (changed.length === 0 && found.length === before.cells.length) return UNCHANGED
    const plans = await this.plansWithin(changed.flat())
    return plans ? this.fetchRanges(plans, before, found) : this.copyWhole()
  }

  /** The same, given the keys of all rows that have changed. */
  async applyKeys(keys: ChangedKeys): Promise<Updated> {
    const { update, transaction } = this
    if (keys.size === 0) return UNCHANGED
    const chunks = keys.conditions()
    const plans = await this.plansWithin(chunks)
    if (!plans) return this.copyWhole()
    transaction.setPosition(RANGES, null)
    return withErased(update, transaction, { columns: transaction.schema, where: anyOf(chunks) }, erasures =>
      replaceRows(update, transaction, { plans, chunks, gone: keys.goneAs(update.source), erasures }),
    )
  }

  /** The plans for the rows that meet any of some conditions, unless those need other types than the files have. */
  private async plansWithin(conditions: (string | undefined)[]): Promise<ColumnPlan[] | undefined> {
    const { session, source, types, mapping, table } = this.update
    const plans = await planColumns(
      session,
      source,
      source.columns,
      anyOf(conditions),
      withEarlierValues(types, mapping),
    )
    return plans.every(({ type }, index) => type === table.schema[index].type) ? plans : undefined
  }

  /** Replaces the files of the ranges whose fingerprints are not those `before`. */
  private async fetchRanges(plans: ColumnPlan[], before: Ranges, found: string[]): Promise<Updated> {
    const { update, transaction } = this
    const files: StagedRows[] = []
    const cells: Ranges['cells'] = []
    const changed = found.filter((fingerprint, index) => fingerprint !== before.cells[index]?.fingerprint)
    const progress = new TableProgress(update, changed.length / found.length)
    await withErased(update, transaction, { columns: transaction.schema }, async erasures => {
      for (const [index, chunks] of rangeChunks(update.source, before.pages, update.settings.poolSize).entries()) {
        const [old, fingerprint] = [before.cells[index], found[index]]
        const cell = old?.fingerprint === fingerprint ? old : { fingerprint, paths: [] }
        cells.push(cell)
        // readers want a file even of a table without rows
        if (cell === old || (index > 0 && isEmpty(fingerprint))) continue
        const nameOf = (): string => cell.paths[cell.paths.push(nextPart(transaction)) - 1]
        files.push(...(await copyRows(update, transaction, { plans, chunks, erasures, progress, nameOf })))
      }
    })
    const kept = new Set(cells.flatMap(({ paths }) => paths))
    for (const path of transaction.paths()) if (!kept.has(path)) transaction.remove(path)
    transaction.setPosition(RANGES, { pages: before.pages, cells } satisfies Ranges)
    return { files, rows: sumOfRows(files) }
  }
}

/** `keys` are those of all rows that have changed, if they are known. */
export async function updateMirror(update: TableUpdate, timeline: string, keys?: ChangedKeys): Promise<Updated> {
  const { session, settings, source, origin, table, types, recorded, log } = update
  const { isDry } = table.runtime
  // what is erased from a related table may be among the rows that this one has
  const erased = (await mapSettled(await update.related(), 8, erasurePaths)).flat()
  const more = [origin, timeline, recorded.redacted, [...types.chosen].sort(), types.portable, ...erased]
  const definition = await definitionOf(session, source, more)
  const done = await Transaction.run(table, async transaction => {
    update.describe(transaction, DESCRIPTOR)
    transaction.setPosition(DEFINITION, definition)
    const mirror = new MirrorUpdate(update, transaction)
    const isSame = table.position(DEFINITION) === definition
    const updated = await (!isSame ? mirror.copyWhole() : keys ? mirror.applyKeys(keys) : mirror.compare())
    if (updated !== UNCHANGED) transaction.set(Key.changedMs, session.mark.takenMs)
    // each range needs files of its own, so none may be merged
    if (transaction.position(RANGES)) transaction.set(Key.descriptor, { ...DESCRIPTOR, maxFileBytes: 0 })
    return updated
  })
  log[done.files.length > 0 ? 'info' : 'debug'](
    `Read ${formatCount(done.rows, 'row')}, and ${isDry ? 'would write' : 'wrote'} ${formatCount(done.files.length, 'file')}.`,
  )
  if (done.files.length > 0 && !isDry) await autoCompact(table, { fileBytes: settings.fileBytes, isQuiet: () => false })
  return done
}
