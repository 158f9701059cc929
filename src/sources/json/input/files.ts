// Finds the input files that a command's arguments name.
import { closeSync, createReadStream, openSync, readSync, statSync } from 'node:fs'
import { posix } from 'node:path'
import { addAbortSignal } from 'node:stream'

import { explain, ExportError, quoted, UsageError } from '../../../common/errors.js'
import { removePath, type TempFolder } from '../../../common/temp-folder.js'
import { MIB } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { openStore } from '../../../store/open.js'
import type { S3Options } from '../../../store/s3-client.js'
import type { Entry, Store } from '../../../store/store.js'

/** Objects up to this size are fetched into memory, several ahead of the reader. */
const SMALL_OBJECT_BYTES = 4 * MIB
const OBJECTS_AHEAD = 16
const JSON_NAME = /\.(nd|geo)?jsonl?(\.(gz|zst|zstd))?$/i
const DOCUMENT_NAME = /(^|\/)(readme|licen[cs]e)[^/]*$|\.(md|ini|toml|cfg)$/i

export type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>
/** Gives the memory to read the next chunk into. */
export type Allocator = (bytes: number) => Uint8Array

export interface InputFile {
  /** Its whole path or URL, if it is stored. */
  place?: string
  /** What to call it in a message. */
  label: string
  bytes?: number
  /** Set if it was only found in a folder and its name does not say that it is JSON. Its content then decides. */
  mayNotBeJson?: boolean
  /** Its path, if it is on this machine. */
  path?: string
  chunks(allocate: Allocator, signal: AbortSignal): Chunks
}

export interface Inputs {
  files: InputFile[]
  /** The files in folders that were skipped by their name, such as `_SUCCESS` or a README. */
  passedOver: InputFile[]
  /** The size of the files as stored, and once decompressed. Each is NaN if it is not known. */
  bytes: number
  textBytes: number
  close(): void
}

/** The arguments that name inputs, and the patterns of `--exclude`. */
export interface InputChoice {
  words: string[]
  exclude?: string[]
  s3?: S3Options
}

function* fileChunks(path: string, size: number, allocate: Allocator): Generator<Uint8Array> {
  const file = openSync(path, 'r')
  try {
    // the file may have grown, so it is read until it ends
    for (
      let left = size, buffer, count;
      (count = readSync(file, (buffer = allocate(Math.min(Math.max(left, 4096), MIB))))) > 0;
      left -= count
    )
      yield buffer.subarray(0, count)
  } finally {
    closeSync(file)
  }
}

const localFile = (path: string, bytes: number): InputFile => ({
  label: quoted(path),
  path,
  bytes,
  chunks: allocate => fileChunks(path, bytes, allocate),
})

function objects(store: Store, entries: Entry[], temp: TempFolder): InputFile[] {
  const fetching = new Map<number, Promise<Buffer | undefined>>()
  return entries.map(({ key, bytes }, index): InputFile => {
    const label = quoted(store.locate(key))
    const gone = (): ExportError => new ExportError(`${label} was removed while the input was read. Run again.`)
    async function* chunks(allocate: Allocator): AsyncGenerator<Uint8Array> {
      for (const [offset, next] of entries.slice(index, index + OBJECTS_AHEAD).entries()) {
        if (next.bytes > SMALL_OBJECT_BYTES || fetching.has(index + offset)) continue
        // a failure is thrown where the object is awaited
        fetching
          .set(index + offset, store.read(next.key))
          .get(index + offset)!
          .catch(() => {})
      }
      if (bytes <= SMALL_OBJECT_BYTES) {
        const body = await fetching.get(index)!.finally(() => fetching.delete(index))
        if (!body) throw gone()
        return yield body
      }
      const path = temp.path()
      try {
        if (!(await store.fetch(key, path))) throw gone()
        yield* fileChunks(path, bytes, allocate)
      } finally {
        await removePath(path)
      }
    }
    return { label, bytes, chunks }
  })
}

/** Whether a path below a folder is one of those that tools leave beside their data, such as `_SUCCESS`. */
const isSideFile = (path: string): boolean =>
  /(^|\/)[._]|\/$|^$/.test(path) || (DOCUMENT_NAME.test(path) && !JSON_NAME.test(path))

class Finder implements Inputs {
  readonly files: InputFile[] = []
  bytes: number = 0
  textBytes: number = 0
  private readonly stores: Store[] = []
  private readonly kept: Map<string, InputFile> = new Map()
  private readonly sideFiles: InputFile[] = []

  constructor(
    private readonly s3: S3Options,
    private readonly temp: TempFolder,
    private readonly log: Logger,
    private readonly isExcluded: (folder: string, path: string) => boolean,
  ) {}

  get passedOver(): InputFile[] {
    return this.sideFiles.filter(({ place }) => !this.kept.has(place!))
  }

  async add(word: string): Promise<void> {
    if (word === '-')
      return this.keep('-', { label: 'standard input', chunks: (_, signal) => addAbortSignal(signal, process.stdin) })
    const isLocal = !/^s3:\/\//i.test(word)
    if (isLocal && /^[a-z][\da-z]+:\/\//i.test(word))
      throw new UsageError(
        `An input is a file, a folder, a glob, s3://bucket/prefix or one stream URL on its own, not ${quoted(word)}.`,
      )
    const found = isLocal ? statSync(word, { throwIfNoEntry: false }) : undefined
    if (found?.isFile() && this.isExcluded(posix.dirname(word), posix.basename(word))) return
    if (found?.isFile()) return this.keep(posix.resolve(word), localFile(word, found.size))
    if (found && !found.isDirectory())
      return this.keep(word, {
        label: quoted(word),
        chunks: (_, signal) => addAbortSignal(signal, createReadStream(word, { highWaterMark: MIB })),
      })
    if (!(await this.addPlace(word)) && !(!found && (await this.addGlob(word))))
      throw new ExportError(
        found
          ? `The folder ${quoted(word)} has no file to read. Check its name.`
          : `There is no file ${quoted(word)}. Give JSON files, a folder, - for standard input, or a URL like "https://flowcore.io/<tenant>/<data core>/*".`,
      )
  }

  close(): void {
    for (const store of this.stores) store.close()
  }

  /** Adds one object, or the files below a folder or prefix that `matches` accepts. Says whether there were any. */
  private async addPlace(place: string, matches?: (path: string) => boolean): Promise<boolean> {
    const { store, root } = await openStore(place, { s3: this.s3 }, this.temp, this.log)
    this.stores.push(store)
    const isRemote = store.locate(root) !== root
    const bytes = isRemote && root && !matches && !place.endsWith('/') ? await store.size(root) : undefined
    const pathOf = ({ key }: Entry): string => (root ? key.slice(root.replace(/\/$/, '').length + 1) : key)
    const all =
      bytes === undefined
        ? (await store.list(root, 'deep')).filter(entry => matches?.(pathOf(entry)) ?? true)
        : [{ key: root, bytes }]
    const chosen = all.filter(entry =>
      bytes === undefined
        ? !this.isExcluded(place, pathOf(entry))
        : !this.isExcluded(posix.dirname(place), posix.basename(place)),
    )
    const filesOf = (entries: Entry[]): InputFile[] => {
      const files = isRemote
        ? objects(store, entries, this.temp)
        : entries.map(entry => localFile(posix.join(place, pathOf(entry)), entry.bytes))
      return entries.map(({ key }, index) => ({
        ...files[index],
        place: store.locate(key),
        mayNotBeJson: bytes === undefined && !JSON_NAME.test(key),
      }))
    }
    const isSide = (entry: Entry): boolean => bytes === undefined && isSideFile(pathOf(entry))
    for (const file of filesOf(chosen.filter(isSide))) this.sideFiles.push(file)
    for (const file of filesOf(chosen.filter(entry => !isSide(entry)))) this.keep(file.place!, file)
    return !all.every(isSide)
  }

  private async addGlob(word: string): Promise<boolean> {
    const { default: picomatch } = await import('picomatch')
    const { base, glob } = picomatch.scan(word)
    if (!glob) return false
    const isMatch = picomatch(glob)
    // a pattern that names a folder stands for the files in it, as it does once a shell has expanded it
    const matches = (path: string): boolean => isMatch(path) || (path.includes('/') && matches(posix.dirname(path)))
    return this.addPlace(base || '.', matches)
  }

  /** Adds a file, unless an earlier argument has named it too. */
  private keep(id: string, file: InputFile): void {
    const earlier = this.kept.get(id)
    if (earlier) return void (earlier.mayNotBeJson &&= file.mayNotBeJson)
    this.kept.set(id, file)
    this.files.push(file)
    this.bytes += file.bytes ?? NaN
    this.textBytes += /\.(gz|zstd?)$/i.test(id) ? NaN : (file.bytes ?? NaN)
  }
}

/** The test for `--exclude`. A pattern may fit a file or a folder, by its name, its path below the input, or its whole path. */
async function exclusion(patterns: string[]): Promise<(folder: string, path: string) => boolean> {
  if (patterns.length === 0) return () => false
  const { default: picomatch } = await import('picomatch')
  const wanted = patterns.map(pattern => posix.normalize(pattern).replace(/(?<=.)\/$/, ''))
  const isMatch = picomatch(wanted, { dot: true, nonegate: true })
  return (folder, path) =>
    path.split('/').some((name, index, names) => {
      const below = names.slice(0, index + 1).join('/')
      return [name, below, posix.join(folder, below)].some(each => wanted.includes(each) || isMatch(each))
    })
}

/** The files in the order of the arguments, and those of one folder or glob in the order of their paths. */
export async function findInputs(
  { words, exclude = [], s3 = {} }: InputChoice,
  temp: TempFolder,
  log: Logger,
): Promise<Inputs> {
  const finder = new Finder(s3, temp, log, await exclusion(exclude))
  for (const word of words) {
    await finder.add(word).catch(error => {
      finder.close()
      throw explain(error, `Cannot read ${quoted(word)}`)
    })
  }
  if (finder.files.length > 0) return finder
  finder.close()
  throw new ExportError('--exclude leaves no file to read. Check its patterns.')
}
