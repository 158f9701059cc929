// Finds the input files that a command's arguments name.
import { createReadStream, statSync } from 'node:fs'
import { posix } from 'node:path'
import { addAbortSignal } from 'node:stream'

import { explain, ExportError, quoted, UsageError } from '../../../common/errors.js'
import type { TempFolder } from '../../../common/temp-folder.js'
import { MIB } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import type { OnBrokenLink } from '../../../store/links.js'
import { localEntry } from '../../../store/local.js'
import { openStore } from '../../../store/open.js'
import type { S3Options } from '../../../store/s3-client.js'
import { type Entry, joinKey, type Store } from '../../../store/store.js'
import { Exclusions } from './exclusions.js'
import { type InputFile, LocalFile, objectFile } from './file.js'

/** What a shard adds to the name of the file of `--rejects`. */
const SHARD_ENDING = /\.\d+(\.[\da-f-]{36})?$/
const JSON_NAME = /\.(nd|geo)?jsonl?(\.(gz|zst|zstd))?$/i

export interface Inputs {
  files: InputFile[]
  /** The files in folders that were skipped by their name, such as `_SUCCESS`. */
  passedOver: InputFile[]
  /** The size of the files once decompressed, or NaN if that is not known. */
  textBytes: number
  exclusions: Exclusions
  /** Set if these are one shard's files, in which an option need not find anything. */
  isShare?: boolean
  /** The file at a place, whether or not it is an input. */
  find(place: string): Promise<InputFile | undefined>
  /** The same as the store has it now, also if it has been found before. */
  findAnew(place: string): Promise<InputFile | undefined>
  close(): void
}

/** The arguments that name inputs, and the patterns of `--exclude`. */
export interface InputChoice {
  words: string[]
  exclude?: string[]
  s3?: S3Options
  /** Set if a folder, a glob or a prefix need not have a file yet. */
  mayBeEmpty?: boolean
  /** Set if, besides, an input need not exist at all. */
  mayBeGone?: boolean
  /** Takes the message about a link among the inputs that leads nowhere. Without it such a link is an error. */
  onBrokenLink?(message: string): void
  /** The path of the file of `--rejects`, which is no input where it lies in a folder. */
  rejects?: string
  /** Set if shards write that file, each with its own ending. */
  hasShards?: boolean
}

/** The size of a file once decompressed, or NaN if that is not known. */
export const textBytesOf = (name: string, bytes: number = NaN): number => (/\.(gz|zstd?)$/i.test(name) ? NaN : bytes)

const isRemote = (place: string): boolean => /^s3:\/\//i.test(place)

/** Whether a path below a folder is one of those that tools leave beside their data, or that an export has written. */
const isSideFile = (path: string): boolean => /(^|\/)[._]|\/$|^$|\.parquet$/.test(path)

class Finder implements Inputs {
  readonly files: InputFile[] = []
  textBytes: number = 0
  private readonly buckets: Map<string, Store> = new Map()
  private readonly kept: Map<string, InputFile> = new Map()
  private readonly sideFiles: InputFile[] = []

  constructor(
    private readonly choice: InputChoice,
    private readonly temp: TempFolder,
    private readonly log: Logger,
    readonly exclusions: Exclusions,
  ) {}

  get passedOver(): InputFile[] {
    return this.sideFiles.filter(({ place }) => !this.kept.has(place!))
  }

  async add(word: string): Promise<void> {
    if (word === '-')
      return this.keep('-', { label: 'standard input', chunks: (_, signal) => addAbortSignal(signal, process.stdin) })
    if (!isRemote(word) && /^[a-z][\da-z]+:\/\//i.test(word))
      throw new UsageError(
        `An input is a file, a folder, a glob, s3://bucket/prefix or one stream URL on its own, not ${quoted(word)}.`,
      )
    const found = isRemote(word) ? undefined : statSync(word, { throwIfNoEntry: false })
    if (found && !found.isFile() && !found.isDirectory())
      return this.keep(word, {
        label: quoted(word),
        chunks: (_, signal) => addAbortSignal(signal, createReadStream(word, { highWaterMark: MIB })),
      })
    const file = await this.find(word)
    if (file)
      return void (this.exclusions.has(posix.dirname(word), posix.basename(word)) || this.keep(file.place!, file))
    if ((await this.addFolder(word)) || (!found && (await this.addGlob(word)))) return
    if (this.choice.mayBeEmpty && (found || isRemote(word) || this.choice.mayBeGone)) return
    throw new ExportError(
      found
        ? `The folder ${quoted(word)} has no file to read. Check its name.`
        : `There is no file ${quoted(word)}. Give JSON files, a folder, - for standard input, or a URL like "https://flowcore.io/<tenant>/<data core>/*".`,
    )
  }

  async find(place: string): Promise<InputFile | undefined> {
    return this.kept.get(place) ?? this.findAnew(place)
  }

  async findAnew(place: string): Promise<InputFile | undefined> {
    if (!isRemote(place)) {
      const found = statSync(place, { throwIfNoEntry: false })
      return found?.isFile() ? new LocalFile(place, localEntry(posix.resolve(place), found)) : undefined
    }
    const { store, root } = await this.open(place)
    const entry = root && !place.endsWith('/') ? await store.stat(root) : undefined
    return entry && objectFile(store, entry, this.temp)
  }

  close(): void {
    for (const store of this.buckets.values()) store.close()
  }

  private async open(place: string, onBrokenLink?: OnBrokenLink): ReturnType<typeof openStore> {
    const [, bucket, key] = /^s3:\/\/([^/]+)(.*)$/is.exec(place) ?? []
    if (this.buckets.has(bucket)) return { store: this.buckets.get(bucket)!, root: joinKey('', ...key.split('/')) }
    const opened = await openStore(place, { s3: this.choice.s3 ?? {}, onBrokenLink }, this.temp, this.log)
    if (bucket) this.buckets.set(bucket, opened.store)
    return opened
  }

  /**
   * Adds the files below a folder or prefix that `matches` accepts. Says whether there were any. `mayLeadTo` tells
   * whether a broken link may stand for one of them, or for a folder with one.
   */
  private async addFolder(
    place: string,
    matches?: (path: string) => boolean,
    mayLeadTo: (path: string) => boolean = () => true,
  ): Promise<boolean> {
    const { store, root } = await this.open(place, (key, problem) => {
      const path = pathOf({ key })
      if (isSideFile(path) || this.exclusions.has(place, path) || !mayLeadTo(path)) return
      const message = `${problem} Restore that, or leave the link out with --exclude.`
      if (!this.choice.onBrokenLink) throw new ExportError(message)
      this.choice.onBrokenLink(message)
    })
    const rejects = this.choice.rejects && posix.resolve(this.choice.rejects)
    const pathOf = ({ key }: Pick<Entry, 'key'>): string => (root ? key.slice(root.replace(/\/$/, '').length + 1) : key)
    const all = (await store.list(root, 'deep')).filter(entry => matches?.(pathOf(entry)) ?? true)
    for (const entry of all) {
      const path = pathOf(entry)
      const isRejects =
        entry.key === rejects || (this.choice.hasShards && entry.key.replace(SHARD_ENDING, '') === rejects)
      if (isRejects || this.exclusions.has(place, path)) continue
      const file: InputFile = isRemote(place)
        ? objectFile(store, entry, this.temp)
        : new LocalFile(posix.join(place, path), entry)
      file.mayNotBeJson = !JSON_NAME.test(path)
      if (isSideFile(path)) this.sideFiles.push(file)
      else this.keep(file.place!, file)
    }
    return !all.every(entry => isSideFile(pathOf(entry)))
  }

  private async addGlob(word: string): Promise<boolean> {
    const { default: picomatch } = await import('picomatch')
    const { base, glob } = picomatch.scan(word)
    if (!glob) return false
    const isMatch = picomatch(glob)
    // a pattern that names a folder stands for the files in it, as it does once a shell has expanded it
    const matches = (path: string): boolean => isMatch(path) || (path.includes('/') && matches(posix.dirname(path)))
    const mayBeEmpty = this.choice.mayBeEmpty && statSync(base || '.', { throwIfNoEntry: false }) !== undefined
    const starts = glob.split('/').map((_, index, all) => all.slice(0, index + 1).join('/'))
    // a slash between braces divides no path, so then any link may count
    const mayLeadTo = (path: string): boolean => matches(path) || /\{.*\//.test(glob) || picomatch.isMatch(path, starts)
    return (await this.addFolder(base || '.', matches, mayLeadTo)) || Boolean(mayBeEmpty)
  }

  /** Adds a file, unless an earlier argument has named it too. */
  private keep(id: string, file: InputFile): void {
    const earlier = this.kept.get(id)
    if (earlier) return void (earlier.mayNotBeJson &&= file.mayNotBeJson)
    this.kept.set(id, file)
    this.files.push(file)
    this.textBytes += textBytesOf(id, file.entry?.bytes)
  }
}

/** The files in the order of the arguments, and those of one folder or glob in the order of their paths. */
export async function findInputs(choice: InputChoice, temp: TempFolder, log: Logger): Promise<Inputs> {
  const finder = new Finder(choice, temp, log, await Exclusions.of(choice.exclude))
  for (const word of choice.words) {
    await finder.add(word).catch(error => {
      finder.close()
      throw explain(error, `Cannot read ${quoted(word)}`)
    })
  }
  if (finder.files.length > 0 || choice.mayBeEmpty) return finder
  finder.close()
  throw new ExportError('--exclude leaves no file to read. Check its patterns.')
}
