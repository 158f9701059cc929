// Brings one mirror to the state that its table has in a session's snapshot, in one commit.
import { DamageError, quoted } from '../../../common/errors.js'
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
import { OutOfStepError } from './by-keys.js'
import { HORIZON, MirrorChanges, UNCHANGED } from './changes.js'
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
  deletionVectors: boolean
  /** Those of all rows that have changed, if they are known. */
  keys?: ChangedKeys
}

/** Why a mirror's files cannot be built on, if they cannot. */
async function damageOf(table: Table): Promise<string | undefined> {
  if (table.externalChange) return `The log of ${table.locate()} has lost a commit`
  const [broken] = (await table.list()).damaged
  return (
    broken &&
    `${table.runtime.store.locate(broken.key)} ${table.deletedRowsOf(broken) ? 'or its deletion vector ' : ''}is ${broken.isLost ? 'missing' : 'damaged'}`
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
    const usesVectors = deletionVectors || table.settings.deletionVectors
    const describe = (maxFileBytes?: number): void =>
      update.describe(transaction, { ...DESCRIPTOR, maxFileBytes }, { deletionVectors: usesVectors })
    describe()
    transaction.setPosition(DEFINITION, definition)
    transaction.setPosition(OLD_RANGES, null)
    const changes = new MirrorChanges(update, transaction, await partitionsOf(session, source, !usesVectors))
    const isWhole = copiesWhole || table.position(DEFINITION) !== definition
    const updated = await (isWhole ? changes.copyWhole() : changes.apply(keys))
    if (updated !== UNCHANGED) transaction.set(Key.changedMs, session.mark.takenMs)
    if (isWhole) transaction.setPosition(SERVER_START, session.serverStart)
    describe(changes.isByRange ? 0 : fileBytesOf(transaction))
    return updated
  })
}

/**
 * A database that is restored from a disk snapshot keeps its timeline, and hands out the same transaction ids and
 * positions again. That takes a restart, so after any restart the values themselves are compared once.
 */
async function afterRestart(update: TableUpdate, cycle: MirrorCycle): Promise<Updated | undefined> {
  const { session, source, table, log } = update
  if (table.position(SERVER_START) === session.serverStart || table.runtime.isDry) return undefined
  if (await hasSameValues(update))
    return void (await Transaction.run(table, async transaction => {
      transaction.setPosition(SERVER_START, session.serverStart)
      // after a restore the old one lies in the future
      transaction.setPosition(HORIZON, session.mark.transactions)
    }))
  log.warn(
    `The server has restarted, and ${quoted(labelOf(source))} has other rows than its mirror, as after a restore. It is copied again.`,
  )
  return commit(update, cycle, true)
}

export async function updateMirror(update: TableUpdate, cycle: MirrorCycle): Promise<Updated> {
  const { settings, table, log } = update
  const { isDry } = table.runtime
  const [damage, writtenBefore] = [await damageOf(table), table.writtenBytes]
  if (damage) log.warn(`${damage}, so its table is copied again.`)
  else if (table.descriptor && !table.lineage)
    log.warn(`${table.locate()} has lost its state or its last commit, so its table is copied again.`)
  const first = await commit(update, cycle, damage !== undefined).catch(error => {
    if (!(error instanceof OutOfStepError || error instanceof DamageError)) throw error
    log.warn(`${error.message} The table is copied again.`)
    return commit(update, cycle, true)
  })
  const done = (await afterRestart(update, cycle)) ?? first
  if (done.files.length > 0 && !isDry) await autoCompact(table, { fileBytes: settings.fileBytes, isQuiet: () => false })
  const writtenBytes = table.writtenBytes - writtenBefore
  log[writtenBytes > 0 ? 'info' : 'debug'](
    `Read ${formatCount(done.rows, 'row')}, and ${isDry ? 'would write' : 'wrote'} ${formatCount(done.files.length, 'file')} (${formatBytes(writtenBytes)}).`,
  )
  return { ...done, writtenBytes }
}
