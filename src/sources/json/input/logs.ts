// Finds the part of each input file that a dataset has not taken yet.
import { ExportError, OutageError } from '../../../common/errors.js'
import { HOUR_MS, MIB } from '../../../common/units.js'
import type { TimeRange } from '../time-range.js'
import { type Prefix, Hasher, type Mark, marksOf } from './content.js'
import { type Allocator, type Chunks, type InputFile, RemovedError } from './file.js'
import type { Inputs } from './files.js'
import type { Ledger, FileState, Checkpoint } from './ledger.js'
import { type Found, LogFinder, type Prober } from './log-finder.js'
import { LogRead } from './log-read.js'
import { openText, type Text } from './text.js'

/** A larger file that has grown in its place is checked only near the end of what has been read. */
const WHOLLY_CHECKED_BYTES = 4 * MIB

export interface LogRules {
  ledger: Ledger
  /** Goes into every digest of a file's text. */
  secret: string
  /** One word that tells how files are read. They count as changed when it does. */
  basis: string
  range: TimeRange
  /** Set if it matters which version of a record is read first. */
  choosesVersions?: boolean
}

/** Whether a file that ends in the middle of a record may still be getting the rest. */
export const isRecent = ({ entry }: InputFile): boolean => Date.now() - (entry?.modifiedMs ?? 0) < HOUR_MS

/** Feeds a hasher up to the end of some content, and returns the chunks that follow if the text was that content. */
async function skipPrefix(
  chunks: Chunks,
  hasher: Hasher,
  { bytes, digest }: Prefix,
): Promise<Pick<Text, 'chunks' | 'close'> | undefined> {
  const iterator = (async function* (): AsyncGenerator<Uint8Array> {
    yield* chunks
  })()
  let rest: Uint8Array = new Uint8Array()
  for (let next; hasher.bytes < bytes && !(next = await iterator.next()).done;) {
    rest = next.value.subarray(bytes - hasher.bytes)
    hasher.add(next.value.subarray(0, bytes - hasher.bytes))
  }
  const close = (): Promise<unknown> => iterator.return(undefined)
  if (hasher.content.digest !== digest) return void (await close())
  async function* following(): AsyncGenerator<Uint8Array> {
    try {
      yield rest
      yield* iterator
    } finally {
      await close()
    }
  }
  return { chunks: following(), close }
}

/** One pass over the inputs. */
export class Logs implements Prober {
  readonly due: InputFile[]
  /** Whether any file has been read in this way before. */
  readonly hasReadAny: boolean
  private readonly finder: LogFinder
  /** The logs that end within a document. */
  private readonly unfinished: Set<string | undefined> = new Set()
  /** The file that is being read, which others do not release. */
  private current?: { file: InputFile; head: Buffer; marks: Mark[]; digests: Map<number, string> }

  constructor(
    private readonly rules: LogRules,
    private readonly inputs: Pick<Inputs, 'files' | 'find'>,
    private readonly encoding: string,
    private readonly signal: AbortSignal,
  ) {
    this.hasReadAny = [...rules.ledger.places.values()].some(
      ({ log, stamp }) => log && stamp?.startsWith(`${rules.basis} `),
    )
    this.finder = new LogFinder(rules.ledger, this)
    this.due = inputs.files.filter(file => file.place && !this.unchanged(file))
  }

  /** What the ledger has for a file that needs no reading. */
  unchanged(file: InputFile): FileState | undefined {
    const found = file.place === undefined ? undefined : this.rules.ledger.places.get(file.place)
    if (!found || found.stamp !== this.stampOf(file)) return undefined
    const isDue = (found.waits && !isRecent(file)) || (found.isPassedOver && !file.mayNotBeJson)
    return !isDue && this.isTaken(found) ? found : undefined
  }

  /** Records a file that has given no text. */
  skip(file: InputFile, why: Pick<FileState, 'waits' | 'isPassedOver'>): void {
    const { ledger } = this.rules
    // it may get the records of its earlier log again
    const { log, isShorter } = ledger.places.get(file.place!) ?? {}
    ledger.setFile(file.place!, { log, isShorter, stamp: this.stampOf(file), ...why })
  }

  /** Gives nothing for a file that has only been renamed. */
  async identify(file: InputFile, text: Text): Promise<Found | undefined> {
    const marks = marksOf(this.rules.secret, text.head, text.isWhole)
    this.current = { file, head: text.head, marks, digests: new Map() }
    const renamed = this.finder.renamedFrom(file, marks)
    if (renamed && this.isTaken(renamed)) return void this.place(file, renamed)
    const found = await this.finder.identify(file, marks)
    // a file that has been truncated while it was compared would pass for a new log
    const mayBeTruncated = found.log === undefined && !text.isWhole && this.rules.ledger.logs.size > 0
    if (mayBeTruncated && (await this.marksOf(file)).at(-1)?.digest !== marks.at(-1)?.digest)
      throw new RemovedError(file.label)
    return found
  }

  /** Starts to read a file where its log has been left, unless it has nothing past that. It takes over the `text`. */
  async open(
    file: InputFile,
    text: Text,
    found: Found,
    allocate: Allocator,
  ): Promise<{ read: LogRead; chunks: Chunks } | undefined> {
    const { ledger, secret, range } = this.rules
    const [{ log, shorterBytes }, { marks }] = [found, this.current!]
    const from = log === undefined ? undefined : this.checkpointOf(log)
    // the ids that tell which records have been taken from an unfinished document are known only once they are published
    if (this.unfinished.has(log)) return void (await text.close())
    const isShorter = shorterBytes !== undefined || undefined
    if (isShorter && from && shorterBytes! <= from.bytes) {
      await text.close()
      return void this.place(file, { log, bytes: shorterBytes, isShorter })
    }
    // the finder has compared the text before the last blocks, so a plain file is not read there again
    const seeks = from && text.isRaw && !text.isWhole
    const hasher = seeks ? Hasher.nearEndOf(secret, from) : new Hasher(secret)
    if (seeks) await text.close()
    const source = seeks ? file.chunks(allocate, this.signal, hasher.bytes) : text.chunks
    const chunks = from ? (await skipPrefix(source, hasher, from))?.chunks : source
    if (!chunks) throw new RemovedError(file.label)
    const read = new LogRead(ledger, {
      ...{ ...found, from, hasher, range, hasGrown: ledger.places.get(file.place!)?.log === log },
      marks: endsWhole => (endsWhole || !text.isWhole ? marks : marksOf(secret, text.head, false)),
      onRead: (own, end) => {
        if (own !== undefined && end?.cut === 'document') this.unfinished.add(own)
        this.place(file, { log: own, bytes: hasher.bytes, isShorter, waits: end?.cut && true }, Boolean(end))
      },
    })
    return { read, chunks }
  }

  async find(place: string): Promise<InputFile | undefined> {
    return this.inputs.find(place)
  }

  stampOf({ entry }: InputFile): string {
    const { inode, bytes, modifiedMs, revision } = entry!
    return [this.rules.basis, inode, bytes, modifiedMs, revision].join(' ')
  }

  async marksOf(file: InputFile): Promise<Mark[]> {
    return (await this.probe(file, async ({ head, isWhole }) => marksOf(this.rules.secret, head, isWhole))) ?? []
  }

  async startsWith(file: InputFile, content: Prefix): Promise<boolean> {
    const [{ ledger, secret }, { current }] = [this.rules, this]
    if (file === current?.file && content.bytes <= current.head.length) {
      if (!current.digests.has(content.bytes)) {
        const hasher = new Hasher(secret)
        hasher.add(current.head.subarray(0, content.bytes))
        current.digests.set(content.bytes, hasher.content.digest)
      }
      return current.digests.get(content.bytes) === content.digest
    }
    const [, inode, bytes] = ledger.places.get(file.place!)?.stamp?.split(' ') ?? []
    const hasGrown = inode === String(file.entry!.inode) && file.entry!.bytes > Number(bytes)
    const rest = await this.probe(file, async text => {
      const seeks = text.isRaw && hasGrown && content.bytes > WHOLLY_CHECKED_BYTES
      const hasher = seeks ? Hasher.nearEndOf(secret, content) : new Hasher(secret)
      return skipPrefix(
        seeks ? file.chunks(Buffer.allocUnsafe, this.signal, hasher.bytes) : text.chunks,
        hasher,
        content,
      )
    })
    await rest?.close()
    return rest !== undefined
  }

  async contentOf(file: InputFile): Promise<Prefix> {
    const hasher = new Hasher(this.rules.secret)
    for await (const chunk of (await this.textOf(file)).chunks) hasher.add(chunk)
    return hasher.content
  }

  private async textOf(file: InputFile): Promise<Text> {
    return openText(file.chunks(Buffer.allocUnsafe, this.signal), file.label, this.encoding)
  }

  /** Looks into a file. One that cannot be read tells nothing, and fails when its own turn comes. */
  private async probe<T>(file: InputFile, task: (text: Text) => Promise<T>): Promise<T | undefined> {
    let text: Text | undefined
    try {
      return await task((text = await this.textOf(file)))
    } catch (error) {
      if (error instanceof ExportError && !(error instanceof OutageError)) return undefined
      throw error
    } finally {
      await text?.close()
      if (file !== this.current?.file) await file.release?.()
    }
  }

  private place(file: InputFile, found: FileState, isRead: boolean = true): void {
    this.rules.ledger.setFile(file.place!, { ...found, stamp: isRead ? this.stampOf(file) : undefined })
    if (found.log !== undefined) this.finder.note(file.place!, found.log)
  }

  private isTaken({ log, bytes = 0 }: FileState): boolean {
    return log === undefined || bytes <= (this.checkpointOf(log)?.bytes ?? 0)
  }

  /** The furthest point in a log before which every record of this run's range has been taken. */
  private checkpointOf(log: string): Checkpoint | undefined {
    const { ledger, range } = this.rules
    const covers = ({ range: [start, end] = [] }: Checkpoint): boolean =>
      (start ?? -Infinity) <= range.startMs && range.endMs <= (end ?? Infinity)
    return ledger.logs
      .get(log)!
      .taken.filter(covers)
      .sort((a, b) => b.bytes - a.bytes)[0]
  }
}
