// Steps on a local disk that Node has no single call for.
import { closeSync, fsync, mkdirSync, openSync, renameSync, statSync } from 'node:fs'
import { copyFile, unlink } from 'node:fs/promises'
import { posix } from 'node:path'
import { promisify } from 'node:util'

import { codeOf } from '../common/errors.js'
import { mapSettled } from '../common/tasks.js'

const syncFile = promisify(fsync)

export async function sync(path: string, flags: 'r' | 'r+'): Promise<void> {
  const file = openSync(path, flags)
  await syncFile(file).finally(() => closeSync(file))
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
