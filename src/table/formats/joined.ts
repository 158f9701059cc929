// How one table's commit record includes the commits of other tables, so that all happen or none.
import { mapSettled } from '../../common/tasks.js'
import type { CommitRecord } from '../state/records.js'
import type { JoinedCommit } from './format.js'

/** The steps of a commit together with those of the joined ones, whose states it changes in memory. */
export function joinedWork(own: Pick<JoinedCommit, 'publish' | 'remove'>, joined: JoinedCommit[]): CommitRecord {
  const all = [own, ...joined]
  const steps = Math.max(...all.map(({ publish }) => publish.length))
  const groups = Array.from({ length: steps }, (_, step) => all.flatMap(({ publish }) => publish[step] ?? []))
  const others = joined.map(({ state, changes }) => ({ folder: state.records.folder, ...state.nextRecord(changes) }))
  return {
    publish: groups.filter(group => group.length > 0),
    remove: all.flatMap(({ remove }) => remove),
    others: others.length > 0 ? others : undefined,
  }
}

export async function confirmJoined(joined: JoinedCommit[]): Promise<void> {
  await mapSettled(joined, 16, ({ state }) => state.confirm())
}
