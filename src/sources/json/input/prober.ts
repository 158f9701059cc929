// Looks into input files, to compare them with what has been read before.
import { ExportError, OutageError } from '../../../common/errors.js'
import { MIB } from '../../../common/units.js'
import { Hasher, type Mark, marksOf, type Prefix } from './content.js'
import type { InputFile } from './file.js'
import type { Inputs } from './files.js'
import { type Ledger, parseStamp, stampOf } from './ledger.js'
import { openText, skipPrefix, type Text } from './text.js'

/** A larger file that has grown in its place is checked only near the end of what has been read. */
const WHOLLY_CHECKED_BYTES = 4 * MIB

export class Prober {
  /** The files of this pass that are not as the ledger has them. */
  changedFiles: InputFile[] = []
  /** The file that is being read, which stays open, with the digests of its head by length. */
  private current?: { file: InputFile; head: Buffer; digests: Map<number, string> }

  constructor(
    private readonly rules: { ledger: Ledger; secret: string; basis: string },
    private readonly inputs: Pick<Inputs, 'find'>,
    private readonly encoding: string,
    private readonly signal: AbortSignal,
  ) {}

  /** Makes a file the one that is being read, and returns its marks. */
  begin(file: InputFile, { head, isWhole }: Text): Mark[] {
    this.current = { file, head, digests: new Map() }
    return marksOf(this.rules.secret, head, isWhole)
  }

  async find(place: string): Promise<InputFile | undefined> {
    return this.inputs.find(place)
  }

  stampOf(file: InputFile): string {
    return stampOf(file, this.rules.basis)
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
    const { inode, bytes } = parseStamp(ledger.places.get(file.place!)?.stamp)
    const hasGrown = inode === String(file.entry!.inode) && file.entry!.bytes > bytes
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
}
