// The digests that one-off files keep of the rows which have been erased from them.
import { groupBy } from '../../common/tasks.js'
import { type RecordDigestOptions, RecordDigests } from '../../stored/digest/records.js'
import { oneOffFooter } from '../../stored/events.js'
import type { OpenFile } from '../../table/files.js'
import { DIGEST_WORDS } from './digest-lines.js'

export class ErasedDigests {
  private readonly words: Int32Array
  private readonly asInFormat2: RecordDigests
  private byValue?: Map<string, Int32Array[]>

  constructor(files: OpenFile[], options: RecordDigestOptions) {
    const bytes = Buffer.concat(files.map(file => Buffer.from(oneOffFooter(file).erased ?? '', 'base64')))
    this.words = new Int32Array(new Uint8Array(bytes).buffer)
    this.asInFormat2 = new RecordDigests({ ...options, innerRepeats: true })
  }

  *[Symbol.iterator](): Generator<Int32Array> {
    for (let at = 0; at < this.words.length; at += DIGEST_WORDS) yield this.words.subarray(at, at + DIGEST_WORDS)
  }

  /** Replaces the digest that format 2 made of the record at a position by its present `words`, so that the erased row is still excused. */
  upgrade(bytes: Buffer, at: number, words: Int32Array): void {
    const { asInFormat2: old } = this
    if (this.words.length === 0) return
    old.use(bytes)
    old.read(at)
    this.byValue ??= groupBy([...this], String)
    this.byValue.get(String(old.words))?.pop()?.set(words)
  }
}
