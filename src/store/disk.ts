// Steps on a local disk that Node has no single call for.
import { closeSync, fsync, mkdirSync, openSync, renameSync, statSync } from 'node:fs'
import { copyFile, unlink } from 'node:fs/promises'
import { posix } from 'node:path'
import { promisify } from 'node:util'

import { codeOf } from '../common/errors.js'
import { mapSettled, pause } from '../common/tasks.js'
import { sizeSoFar } from '../common/temp-folder.js'
import { MIB } from '../common/units.js'
import { checkNoBrokenLink } from './links.js'

const syncFile = promisify(fsync)
const UNSYNCED_BYTES = 32 * MIB
const SIZE_CHECK_MS = 20

export async function sync(path: string, flags: 'r' | 'r+'): Promise<void> {
  const file = openSync(path, flags)
  await syncFile(file).finally(() => closeSync(file))
}

/** Waits until a file has been written. A large one is synced as it grows, so that little is left for its last sync. */
export async function syncWhileWritten(path: string, writing: Promise<void>): Promise<void> {
  const written = new AbortController()
  const syncing = async (): Promise<void> => {
    for (let synced = 0; await pause(SIZE_CHECK_MS, written.signal), !written.signal.aborted;) {
      const bytes = sizeSoFar(path)
      if (bytes - synced < UNSYNCED_BYTES) continue
      synced = bytes
      // the writer may not let the file be opened, but a failed sync is reported only once
      await sync(path, 'r+').catch(error => (error.syscall === 'open' ? undefined : Promise.reject(error)))
    }
  }
  for (const result of await Promise.allSettled([writing.finally(() => written.abort()), syncing()]))
    if (result.status === 'rejected') throw result.reason
}

/** A new file name survives a power cut only once its folder is synced. Windows cannot sync a folder. */
export async function syncFolders(folders: Iterable<string>): Promise<void> {
  if (process.platform !== 'win32') await mapSettled(new Set(folders), 8, folder => sync(folder, 'r'))
}

/** Makes a folder and its missing parents. Returns the folder and each parent that gained an entry, for syncing. */
export function makeFolder(folder: string): string[] {
  if (statSync(folder, { throwIfNoEntry: false })) return [folder]
  // Node's recursive mkdir never returns where a file system such as /proc answers ENOENT
  const above = makeFolder(posix.dirname(folder))
  try {
    mkdirSync(folder)
  } catch (error) {
    if (codeOf(error) !== 'EEXIST') throw error
    if (!statSync(folder, { throwIfNoEntry: false })) checkNoBrokenLink(folder)
  }
  return [folder, ...above]
}

export async function move(from: string, to: string): Promise<void> {
  try {
    renameSync(from, to)
  } catch (error) {
    if (codeOf(error) !== 'EXDEV') throw error
    await copyFile(from, to)
    await unlink(from)
  }
}

/** The result of a call, or undefined where the file does not exist. */
export async function ifPresent<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch(error => {
    if (codeOf(error) !== 'ENOENT') throw error
    return undefined
  })
}
