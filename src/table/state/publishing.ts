// Carries out a commit record, or takes it back when a file that it names has been lost before it was published.
import { randomUUID } from 'node:crypto'

import { LeaseError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Logger } from '../../monitor/logger.js'
import type { Lease, Writer } from '../../store/lease.js'
import { joinKey, type Staged, STATE_FOLDER, type Store } from '../../store/store.js'
import { type Backup, BACKUP_ENDING, type CommitRecord, Records, type StoredRecord } from './records.js'

const AT_ONCE = 16
const COPIES_AT_ONCE = 4

/**
 * Copies the files that a commit is going to replace. Backups are the first thing to go once all has been published,
 * so while they are all there, nothing else has been removed and no other folder's state has changed. A commit that
 * has such steps and replaces nothing gets an empty backup, which shows the same.
 */
export async function makeBackups(
  store: Store,
  folder: string,
  { publish = [], remove = [], others = [] }: CommitRecord,
  replaces: string[],
): Promise<Backup[]> {
  const newKey = (): string => joinKey(folder, STATE_FOLDER, randomUUID() + BACKUP_ENDING)
  const copies = await mapSettled(replaces, AT_ONCE, async (of): Promise<Backup[]> => {
    const key = newKey()
    return (await store.copy(of, key)) ? [{ key, of }] : []
  })
  const backups = copies.flat()
  if (backups.length > 0 || publish.flat().length === 0 || remove.length + others.length === 0) return backups
  const key = newKey()
  await store.put(key, Buffer.alloc(0))
  return [{ key }]
}

/**
 * Does what a record names. Safe to repeat, and safe while the record's writer does the same.
 * It stops at a file that has been lost, and returns that.
 */
export async function carryOut(store: Store, record: CommitRecord): Promise<Staged | undefined> {
  const { publish = [], remove = [], others = [], spares = [], undoes } = record
  const removeAll = (keys: string[]): Promise<unknown> => mapSettled(keys, AT_ONCE, key => store.remove(key))
  // a new file may have wider types than the old ones that come back, and a glob would narrow its values
  if (undoes) await removeAll(remove)
  for (const group of publish) {
    const [lost] = await store.publish(group)
    if (lost) return lost
  }
  await removeAll(spares.map(({ key }) => key))
  if (!undoes) await removeAll(remove)
  await mapSettled(others, AT_ONCE, other => new Records(store, other.folder).create(other.number, other.record))
  return undefined
}

/**
 * The record that takes back another. It builds on the same earlier record, which restores the state. Being a commit
 * like any other, it outlives a crash, and its own uploads may expire in turn.
 */
async function undoing(store: Store, folder: string, record: StoredRecord): Promise<CommitRecord> {
  const { writer, after, publish = [], spares = [], undoes } = record
  // a paused writer must not be able to publish any more of them
  await mapSettled(publish.flat(), AT_ONCE, file => store.discard(file))
  const lost = new Set((await store.publish(publish.flat())).map(({ key }) => key))
  const backupOf = new Map(spares.map(({ key, of }) => [of, key]))
  const wrong = (undoes ? publish : publish.toReversed()).map(group =>
    group.map(({ key }) => key).filter(key => (undoes ? lost.has(key) : !lost.has(key))),
  )
  const restored: Staged[][] = []
  for (const group of wrong) {
    const stage = (key: string): Promise<Staged> =>
      store.stageFullCopy(backupOf.get(key)!, key, joinKey(folder, STATE_FOLDER))
    restored.push(
      await mapSettled(
        group.filter(key => backupOf.has(key)),
        COPIES_AT_ONCE,
        stage,
      ),
    )
  }
  const remove = undoes ? record.remove : wrong.flat().filter(key => !backupOf.has(key))
  // under the first writer's name, so that whoever opens any folder of the commit comes to finish this too
  return { writer, after, undoes: true, publish: restored.filter(group => group.length > 0), remove, spares }
}

/** Finishes the last record of a folder. Returns false if the folder has a later one by then, which must be loaded. */
export async function finishRecord(store: Store, folder: string, record: StoredRecord, log: Logger): Promise<boolean> {
  const lost = await carryOut(store, record)
  if (!lost) return true
  const records = new Records(store, folder)
  const listed = await records.list()
  if (listed.numbers.at(-1) !== record.number) return false
  const present = new Set(listed.backups)
  if (!record.spares?.every(({ key }) => present.has(key)))
    throw records.damaged(`${store.locate(lost.key)} was committed but has disappeared`)
  const undo = await undoing(store, folder, record)
  if (!(await records.create(record.number + 1, undo)))
    await mapSettled(undo.publish!.flat(), AT_ONCE, file => store.discard(file))
  else if (!record.undoes)
    log.warn(
      `${store.locate(lost.key)} expired or was removed before it was published, so the unfinished commit is taken back.`,
    )
  return false
}

export const takenOver = (place: string): LeaseError =>
  new LeaseError(`Another export has taken over ${place}, so this one stops. Nothing is lost or repeated.`)

/** Finishes a writer's last commit in a folder, and takes the next number so that it can make no more there. */
export async function fence(store: Store, folder: string, writer: Writer, log: Logger): Promise<void> {
  const records = new Records(store, folder)
  for (;;) {
    const { last, records: history } = await records.load()
    const record = history.at(-1)
    // only the table's own format can tell whether such a record counts, so whoever opens that table fences it
    if (record?.writer?.tag !== writer.tag || record.tableFormat) return
    if ((await finishRecord(store, folder, record, log)) && (await records.create(last + 1, {}))) return
  }
}

/** Waits until the writer of a folder's last record is gone, and fences it. Says whether that was another run. */
export async function takeOver(store: Store, lease: Lease, folder: string, last?: CommitRecord): Promise<boolean> {
  const other = last?.writer
  if (!other || lease.isOwn(other)) return false
  await lease.takeOver(other, folder, () => fence(store, other.home, other, lease.log))
  return true
}
