// Notices that the record of an erasure is gone. A marker beside a table's folder outlasts the removal of that folder.
import { posix } from 'node:path'

import { DoubtError } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'
import type { Runtime } from '../run/runtime.js'
import { joinKey, parentOf } from '../store/store.js'
import { ERASED_FOLDER, erasurePaths, idOf } from './erasures.js'
import type { TableView } from './table.js'

/** The sign that the table in a folder has erasures. `id` is that of the database's table that it is of, or else empty. */
export interface Marker {
  folder: string
  id: string
}

const markerKey = (folder: string): string => joinKey(parentOf(folder), ERASED_FOLDER, posix.basename(folder), 'marker')

/** A run writes nothing outside its root, so it keeps no marker for a table that is the root itself. */
const isBelowRoot = ({ folder, runtime: { root } }: TableView): boolean =>
  folder !== root && (root === '' || folder.startsWith(`${joinKey(root)}/`))

const recordedPaths = (table: TableView): string[] =>
  [...table.documents()].map(([path]) => path).filter(path => path.startsWith(`${ERASED_FOLDER}/`))

async function readMarker({ store }: Runtime, folder: string): Promise<Marker | undefined> {
  const id = (await store.read(markerKey(folder)))?.toString().trim()
  return id === undefined ? undefined : { folder, id }
}

/** Those of the tables right below a run's root. */
export async function readMarkers(runtime: Runtime): Promise<Marker[]> {
  const names = await runtime.store.folders(joinKey(runtime.root, ERASED_FOLDER))
  return (await mapSettled(names, 16, name => readMarker(runtime, joinKey(runtime.root, name)))).flatMap(
    each => each ?? [],
  )
}

/** Leaves the marker of a table that has erasures. Call it after their commit, since exports stop at a marker without any. */
export async function markErased(table: TableView): Promise<void> {
  if (!isBelowRoot(table) || recordedPaths(table).length === 0) return
  const [{ runtime, folder }, id] = [table, idOf(table.lineage)]
  const marker = await readMarker(runtime, folder)
  if (marker && (id ?? marker.id) === marker.id) return
  await runtime.store.discardLeftovers(parentOf(markerKey(folder)), () => false, true)
  await runtime.store.put(markerKey(folder), Buffer.from(`${id ?? ''}\n`))
}

/** The error for a table that lacks the erasures which a marker tells of. */
export function lostErasures(table: TableView, { folder }: Pick<Marker, 'folder'>): DoubtError {
  const { store } = table.runtime
  return new DoubtError(
    `Rows were erased from ${store.locate(folder)}, and would come back. Put its folder ${ERASED_FOLDER} in ${table.locate()}. To go on without that, erase those rows in the source and delete ${store.locate(markerKey(folder))}.`,
  )
}

/** Fails if a table has lost the record of an erasure, alone or with its whole folder. */
export async function checkErasuresPresent(table: TableView): Promise<void> {
  const recorded = recordedPaths(table)
  const marker = recorded.length === 0 && isBelowRoot(table) ? await readMarker(table.runtime, table.folder) : undefined
  // a new table of a database may inherit the erasures of another, which only its runner can tell
  if (recorded.length === 0 && (!marker || (marker.id && !table.lineage))) return
  const present = await erasurePaths(table)
  const lost = recorded.find(path => !present.includes(path))
  if (lost)
    throw new DoubtError(
      `${table.locate(lost)} is missing, so erased rows would come back. Restore it, or export to another output and erase there.`,
    )
  if (present.length === 0) throw lostErasures(table, table)
}
