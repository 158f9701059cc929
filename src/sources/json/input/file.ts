// One input file: on this machine, in a bucket, or a pipe.
import { closeSync, fstatSync, openSync, readSync, statSync } from 'node:fs'

import { codeOf, ExportError, quoted } from '../../../common/errors.js'
import { removePath, type TempFolder } from '../../../common/temp-folder.js'
import { HOUR_MS, MIB } from '../../../common/units.js'
import { localEntry } from '../../../store/local.js'
import type { Store, StoredEntry } from '../../../store/store.js'
import { Byte } from '../scan/json-syntax.js'
import type { FileRange } from '../scan/task.js'

/** Objects up to this size are fetched into memory. */
const SMALL_OBJECT_BYTES = 4 * MIB

/** How much of a file's start is read at once, to detect its layout. */
export const HEAD_BYTES = 256 * 1024
/** How much is read at once in the search for a line end. */
const LINE_END_BYTES = 64 * 1024

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>
/** Gives the memory to read the next chunk into. */
export type Allocator = (bytes: number) => Uint8Array

export interface InputFile {
  /** What to call it in a message. */
  label: string
  /** Its whole path or URL, and what its store says of it. A pipe has neither. */
  place?: string
  entry?: StoredEntry
  /** Set if it was only found in a folder and its name does not say that it is JSON. Its content then decides. */
  mayNotBeJson?: boolean
  /** How many records it must have, if a manifest says so. */
  expectedRecords?: number
  /** Only a stored file can be read twice, or from a `start`. */
  chunks(allocate: Allocator, signal: AbortSignal, start?: number): Chunks
  /** Its whole lines from `start` on, in ranges that are valid until `release`. It stops at a line longer than `bytes`. */
  ranges?(start: number, bytes: number): Iterable<FileRange>
  /** Whether it has been replaced, cut short or rewritten since it was opened. Growth does not count. */
  hasChanged?(): boolean
  /** A file is opened or fetched once, and kept until it is released. */
  prefetch?(): void
  release?(): Promise<void>
}

export class RemovedError extends ExportError {
  constructor(label: string) {
    super(`${label} was removed or replaced while the input was read. Run again.`)
  }
}

function* chunksOf(descriptor: number, size: number, allocate: Allocator, start: number = 0): Generator<Uint8Array> {
  // the file may have grown, so it is read until it ends
  for (let at = start; ;) {
    const buffer = allocate(Math.min(Math.max(size - at, 4096), at === start ? HEAD_BYTES : MIB))
    const count = readSync(descriptor, buffer, 0, buffer.length, at)
    if (count === 0) return
    at += count
    yield buffer.subarray(0, count)
  }
}

/** The position after the last line feed between two others, or `start` if there is none. */
function lastLineEnd(descriptor: number, start: number, end: number): number {
  for (const window = Buffer.allocUnsafe(LINE_END_BYTES); end > start; end -= window.length) {
    const from = Math.max(end - window.length, start)
    const at = window.subarray(0, readSync(descriptor, window, 0, end - from, from)).lastIndexOf(Byte.newline)
    if (at >= 0) return from + at + 1
  }
  return start
}

/** It stays open until it is released, so a rotation cannot swap it meanwhile. */
export class LocalFile implements InputFile {
  readonly place: string
  private descriptor?: number

  /** `path` is as the user would write it. */
  constructor(
    private readonly path: string,
    public entry: StoredEntry,
  ) {
    this.place = entry.key
  }

  get label(): string {
    return quoted(this.path)
  }

  chunks(allocate: Allocator, _: AbortSignal, start?: number): Chunks {
    try {
      if (this.descriptor === undefined)
        this.entry = localEntry(this.place, fstatSync((this.descriptor = openSync(this.path, 'r'))))
    } catch (error) {
      throw codeOf(error) === 'ENOENT' ? new RemovedError(this.label) : error
    }
    return chunksOf(this.descriptor, this.entry.bytes, allocate, start)
  }

  *ranges(start: number, bytes: number): Generator<FileRange> {
    const descriptor = this.descriptor!
    for (let end; ; start = end) {
      end = lastLineEnd(descriptor, start, Math.min(start + bytes, this.entry.bytes))
      if (end === start) return
      yield { descriptor, start, length: end - start }
    }
  }

  hasChanged(): boolean {
    const [{ size, mtimeMs, ino }, { bytes, modifiedMs }] = [fstatSync(this.descriptor!), this.entry]
    const isReplaced = (statSync(this.path, { throwIfNoEntry: false })?.ino ?? ino) !== ino
    return isReplaced || size < bytes || (size === bytes && mtimeMs !== modifiedMs)
  }

  async release(): Promise<void> {
    if (this.descriptor !== undefined) closeSync(this.descriptor)
    this.descriptor = undefined
  }
}

export function objectFile(store: Store, entry: StoredEntry, temp: TempFolder): InputFile {
  const { key, bytes } = entry
  const place = store.locate(key)
  const label = quoted(place)
  /** Its bytes, or a local copy. */
  let copy: Promise<Buffer | InputFile | undefined> | undefined
  const fetch = async (): NonNullable<typeof copy> => {
    if (bytes <= SMALL_OBJECT_BYTES) return store.read(key)
    const path = temp.path()
    return (await store.fetch(key, path)) ? new LocalFile(path, { key: path, bytes }) : undefined
  }
  return {
    ...{ label, place, entry },
    async *chunks(allocate, signal, start) {
      const found = await (copy ??= fetch())
      if (!found) throw new RemovedError(label)
      yield* Buffer.isBuffer(found) ? [found.subarray(start)] : found.chunks(allocate, signal, start)
    },
    prefetch() {
      // a failure is thrown where the object is awaited
      if (bytes <= SMALL_OBJECT_BYTES) (copy ??= fetch()).catch(() => {})
    },
    async release() {
      const found = await copy?.catch(() => undefined)
      copy = undefined
      if (found && !Buffer.isBuffer(found)) await found.release!().then(() => removePath(found.place!))
    },
  }
}

/** Whether a file that ends in the middle of a record may still be getting the rest. */
export const isRecent = ({ entry }: InputFile): boolean => Date.now() - (entry?.modifiedMs ?? 0) < HOUR_MS
