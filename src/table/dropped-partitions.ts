// The definitions of the partitions that a purge has dropped. They lie outside the state, so that they outlast its loss.
import { hash } from 'node:crypto'
import { posix } from 'node:path'

import { DamageError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import { joinKey } from '../store/store.js'
import { PURGED_FOLDER } from './purge-log.js'
import type { TableView } from './table.js'

const START = 'partition-'

export async function droppedPartitionPaths(table: TableView): Promise<string[]> {
  const entries = await table.runtime.store.list(table.keyOf(PURGED_FOLDER), 'shallow', START)
  return entries.map(({ key }) => joinKey(PURGED_FOLDER, posix.basename(key)))
}

/** It replaces any earlier definition with that name. */
export async function recordPartition(table: TableView, name: string, definition: object): Promise<void> {
  const path = joinKey(PURGED_FOLDER, `${START}${hash('sha256', name).slice(0, 16)}.json`)
  await table.runtime.store.put(table.keyOf(path), Buffer.from(JSON.stringify(definition)))
}

export async function droppedPartitions<Definition>(table: TableView): Promise<Definition[]> {
  const { store } = table.runtime
  return mapSettled(await droppedPartitionPaths(table), 16, async path => {
    const body = await store.read(table.keyOf(path))
    try {
      return JSON.parse(String(body)) as Definition
    } catch {
      throw new DamageError(`${table.locate(path)} is damaged. Remove it, and make that partition yourself.`)
    }
  })
}
