import { posix } from 'node:path'

import { DamageError } from '../common/errors.js'

/** Writes a file at `path`, which may be a pipe. `written` tells how many bytes have arrived there. */
export type Producer = (path: string, written: () => number) => Promise<void>

/**
 * What to store: a finished local file, which the store takes away, a function that writes one, or the `copyOf` the file
 * at a key. A bucket makes that by itself and gives no checksum, so it fails unless the file still has its `revision`.
 * What is `streamed` goes to a bucket without touching the local disk.
 *
 * `holdBytes` is for a file that no commit record will name. It needs no checksum, and below that size it may wait on
 * the local disk until it is published.
 */
export type Content = (
  { file: string } | { write: Producer; streamed?: boolean } | { copyOf: string; revision?: string }
) & { holdBytes?: number }

/**
 * A file is "staged" when it is complete in the store but no reader sees it yet.
 * It outlives the process, so a commit record can name it.
 */
export interface Staged {
  key: string
  bytes: number
  /** How the store finds the file again. */
  handle: string
  /** The CRC-32 of its bytes. */
  crc32?: number
  /** What a bucket keeps with the published file, which tells it from any other under that key. */
  token?: string
}

export class MissingCopyError extends DamageError {
  constructor(place: string) {
    super(`${place} was removed before it could be copied. Run again.`)
  }
}

export class ChangedCopyError extends DamageError {
  constructor(place: string) {
    super(`${place} has changed since it was written.`)
  }
}

export interface Entry {
  key: string
  bytes: number
}

/** A file as a store has it now. */
export interface StoredEntry extends Entry {
  modifiedMs?: number
  /** Stays as long as the file does, also when that grows or is renamed. A bucket has no such thing. */
  inode?: number
  /** Changes with any write, also one that puts the size and the time back. */
  revision?: string
}

/**
 * A local file system or an S3 bucket. Keys are whole paths with `/` between the parts.
 * Every write is atomic and durable once it resolves.
 */
export interface Store {
  /** The key as users know it: a path or an `s3://` URL. */
  locate(key: string): string
  /** The files in a folder, sorted by key. A missing folder is empty. `start` keeps only the names that start so. */
  list(folder: string, depth: 'shallow' | 'deep', start?: string): Promise<StoredEntry[]>
  /** The names of the folders in a folder, in no order. */
  folders(folder: string): Promise<string[]>
  /** Undefined if there is no such file. */
  stat(key: string): Promise<StoredEntry | undefined>
  /** A file or its bytes from `start` up to `end`, or undefined if there is none. */
  read(key: string, range?: { start: number; end: number }): Promise<Buffer | undefined>
  /** Makes a file readable at a local path, or returns false if there is none. */
  fetch(key: string, path: string): Promise<boolean>
  /** Fails unless files can be written in a folder, and clears the probes that killed runs left there. */
  probe(folder: string): Promise<void>
  put(key: string, body: Buffer): Promise<void>
  /** Writes a file only if its key is free, and says whether it was. */
  create(key: string, body: Buffer): Promise<boolean>
  /** Fails if `create` would let two writers win, unless the user has ruled out a second. The file given must exist. */
  checkCreate(key: string, body: Buffer): Promise<void>
  /** Copies a file to a free key, or returns false if there is none. */
  copy(from: string, key: string): Promise<boolean>
  remove(key: string): Promise<void>
  /** Deletes what a bucket with versioning keeps of the replaced and removed files in and below a folder that `owns` takes. */
  removeOldVersions(folder: string, start: string, owns: (key: string) => boolean): Promise<void>
  /** Stages a file that will lie in or below `folder`. */
  stage(key: string, content: Content, folder: string): Promise<Staged>
  /** The same for a copy of a stored file that has a checksum. Unlike `copyOf`, it never makes a link. */
  stageFullCopy(from: string, key: string, folder: string): Promise<Staged>
  /** Makes staged files visible, replacing any others. Safe to repeat. Returns those that have been lost. */
  publish(files: Staged[]): Promise<Staged[]>
  discard(staged: Staged): Promise<void>
  /**
   * Discards what other runs staged in `folder`. A disk knows the product's files by name and, unless the caller is the
   * `sole` writer, spares those of living processes. A bucket knows neither, so `owns` decides there.
   * A bucket that refuses only gets a warning, since nobody sees those files.
   */
  discardLeftovers(folder: string, owns: (key: string, ageMs: number) => boolean, sole: boolean): Promise<void>
  close(): void
}

/** The folder for state, beside the data. Readers of Parquet skip names that start with an underscore. */
export const STATE_FOLDER = '_export'

export const isRecord = (key: string): boolean => /_export\/\d{12}\.json$/.test(key)

export const HIDDEN_START = '.export-parquet-'

/** The name under which a file waits to be published. No listing shows it. */
export const hiddenName = (tag: string): string => `${HIDDEN_START}${tag}.tmp`
export const isHidden = (key: string): boolean => /(^|\/)\.export-parquet-[^/]*\.tmp$/.test(key)

/** Joins the parts of a key. The root of a bucket is the empty key. */
export function joinKey(folder: string, ...parts: string[]): string {
  return [...(folder ? [folder.replace(/\/$/, '')] : []), ...parts.filter(Boolean)].join('/')
}

/** The folder that a key lies in. */
export const parentOf = (key: string): string => posix.dirname(key).replace(/^\.$/, '')

/** Percent-encodes what would take a name out of its folder, hide it from readers or read as a pattern. */
export function safeName(name: string): string {
  const escape = (character: string): string =>
    `%${character.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}`
  return name.replace(/^[._]|[\0-\x1F\x7F%/\\:=*?[\]"<>|]/g, escape) || '%00'
}

/** A key's path below a folder. */
export function pathIn(folder: string, key: string): string {
  return folder ? key.slice(joinKey(folder).length + 1) : key
}

/** Creates a file unless its key is taken, and says whether the store has this one now. A retry after a lost answer finds its own. */
export async function createOnce(store: Store, key: string, body: Buffer): Promise<boolean> {
  return (await store.create(key, body)) || Boolean((await store.read(key))?.equals(body))
}
