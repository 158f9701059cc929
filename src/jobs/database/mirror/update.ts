// Brings one mirror to the state that its table has in a session's snapshot, in one commit.
import { DamageError, ExportError, quoted } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import { formatBytes, formatCount } from '../../../common/units.js'
import { definitionOf } from '../../../sources/postgres/changes/definition.js'
import { partitionsOf } from '../../../sources/postgres/changes/partitions.js'
import { mayHideRows } from '../../../sources/postgres/probes.js'
import type { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { autoCompact } from '../../../table/compaction.js'
import { erasurePaths } from '../../../table/erasures.js'
import { type Descriptor, Key } from '../../../table/state/entries.js'
import type { Table } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { Updated } from '../cycle.js'
import { SERVER_START, type TableUpdate } from '../table-update.js'
import { followsRanges, HORIZON, MirrorChanges, UNCHANGED } from './changes.js'
import { fileBytesOf } from './sizes.js'
import { hasSameValues } from './values.js'

const DESCRIPTOR: Descriptor = { kind: 'mirror', time: [], partitions: [] }
/** The position with a digest of all that can change the table's values with no row being written. */
const DEFINITION = 'shape'
/** Where format 2 had the ranges of all partitions. */
const OLD_RANGES = 'ranges'

/** What a cycle knows besides the table. */
export interface MirrorCycle {
  timeline: string
  deletionVectors?: boolean
  /** Those of all rows that have changed, if they are known. */
  keys?: ChangedKeys
}

function checkLog(table: Table): void {
  if (table.externalChange) throw new DamageError(`The log of ${table.locate()} has lost a commit.`)
  if (table.descriptor && !table.lineage)
    throw new DamageError(`${table.locate()} has lost its state or its last commit.`)
}

async function checkFiles(table: Table): Promise<void> {
  const [broken] = (await table.list()).damaged
  if (!broken) return
  const vector = table.deletedRowsOf(broken) ? ' or its deletion vector' : ''
  throw new DamageError(
    `${table.runtime.store.locate(broken.key)}${vector} is ${broken.isLost ? 'missing' : 'damaged'}.`,
  )
}

/** With `copiesWhole` it takes nothing over from the mirror's files. */
async function commit(
  update: TableUpdate,
  { timeline, deletionVectors, keys }: MirrorCycle,
  copiesWhole: boolean,
): Promise<Updated> {
  const { session, source, origin, table, types, recorded } = update
  // what is erased from a related table may be among the rows that this one has
  const erased = (await mapSettled(await update.related(), 8, erasurePaths)).flat()
  const definition = definitionOf(session, source, [
    origin,
    timeline,
    recorded.redacted,
    [...types.chosen].sort(),
    types.portable,
    erased,
    ...((await mayHideRows(session, source)) ? ['row security'] : []),
  ])
  return Transaction.run(table, async transaction => {
    const usesVectors = deletionVectors ?? table.settings.deletionVectors ?? table.format.marksRowsByDefault
    const describe = (maxFileBytes?: number): void =>
      update.describe(transaction, { ...DESCRIPTOR, maxFileBytes }, { deletionVectors: usesVectors })
    describe()
    transaction.setPosition(DEFINITION, definition)
    transaction.setPosition(OLD_RANGES, null)
    const partitions = await partitionsOf(session, source, !usesVectors)
    const changes = new MirrorChanges(update, transaction, partitions)
    const isWhole = copiesWhole || table.position(DEFINITION) !== definition
    const updated = await (isWhole ? changes.copyWhole() : changes.apply(keys))
    if (updated !== UNCHANGED) transaction.set(Key.changedMs, session.mark.takenMs)
    if (isWhole) transaction.setPosition(SERVER_START, session.serverStart)
    const ids = partitions.map(({ id }) => id)
    describe(followsRanges(transaction, ids, transaction.paths()) ? 0 : fileBytesOf(transaction))
    return updated
  })
}

/**
 * A database that is restored from a disk snapshot keeps its timeline, and hands out the same transaction ids and
 * positions again. That takes a restart, so after any restart the values themselves are compared once.
 */
async function checkValues(update: TableUpdate): Promise<void> {
  const { session, source, table } = update
  if (table.position(SERVER_START) === session.serverStart || table.runtime.isDry) return
  if (!(await hasSameValues(update)))
    throw new DamageError(
      `The server has restarted, and ${quoted(labelOf(source))} has other rows than its mirror, as after a restore.`,
    )
  await Transaction.run(table, async transaction => {
    transaction.setPosition(SERVER_START, session.serverStart)
    // after a restore the old one lies in the future
    transaction.setPosition(HORIZON, session.mark.transactions)
  })
}

/** Builds on what a mirror has. Any step that finds that wrong throws a `DamageError`, and then the table is copied again. */
async function updateOrMend(update: TableUpdate, cycle: MirrorCycle): Promise<Updated> {
  try {
    checkLog(update.table)
    await checkFiles(update.table)
    const done = await commit(update, cycle, false)
    await checkValues(update)
    return done
  } catch (error) {
    if (!(error instanceof DamageError)) throw error
    update.log.warn(`${error.message} The table is copied again.`)
    return commit(update, cycle, true)
  }
}

export async function updateMirror(update: TableUpdate, cycle: MirrorCycle): Promise<Updated> {
  const { settings, table, log } = update
  const [{ isDry }, writtenBefore] = [table.runtime, table.writtenBytes]
  if (cycle.deletionVectors === false && table.settings.deletionVectors)
    throw new ExportError(
      `${table.locate()} marks deleted rows, and that cannot be taken back. Leave out --no-deletion-vectors, or choose another output.`,
    )
  const done = await updateOrMend(update, cycle)
  if (done.files.length > 0 && !isDry) await autoCompact(table, { fileBytes: settings.fileBytes, isQuiet: () => false })
  const writtenBytes = table.writtenBytes - writtenBefore
  log[writtenBytes > 0 ? 'info' : 'debug'](
    `Read ${formatCount(done.rows, 'row')}, and ${isDry ? 'would write' : 'wrote'} ${formatCount(done.files.length, 'file')} (${formatBytes(writtenBytes)}).`,
  )
  return { ...done, writtenBytes }
}
