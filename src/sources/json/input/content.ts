// Digests that tell whether a file starts with a text which has been read before.
import { createHash, hash } from 'node:crypto'

import { ByteSink } from '../../../common/byte-sink.js'
import { HEAD_BYTES } from './file.js'

const BLOCK_BYTES = 64 * 1024
/** Two files that share more than this at their start are one, whatever their names. */
export const MIN_SHARED_BYTES = 1024
/** Files may share a long header, so the documents right after the first KB get a mark too. */
const FIRST_LATE_MARKS = 4
const MARK_LENGTH = 11

/** The first bytes of a file's text, once unpacked. */
export interface Prefix {
  bytes: number
  /** The digest of those bytes. It follows from `chain` and the last one or two blocks, so that hashing can go on from there. */
  digest: string
  chain?: string
}

export class Hasher {
  private readonly window: ByteSink = new ByteSink()

  /** Without `secret`, nobody can check a guess of the text against a digest. */
  constructor(
    private readonly secret: string,
    public bytes: number = 0,
    private chain?: string,
  ) {}

  /** One that has taken all of some content but its last blocks. */
  static nearEndOf(secret: string, { bytes, chain }: Prefix): Hasher {
    return new Hasher(secret, Math.max(Math.floor(bytes / BLOCK_BYTES) - 1, 0) * BLOCK_BYTES, chain)
  }

  get content(): Prefix {
    return { bytes: this.bytes, digest: this.digestOf(this.window.contents()), chain: this.chain }
  }

  add(chunk: Uint8Array): void {
    const { window } = this
    this.bytes += chunk.length
    while (window.length + chunk.length >= 2 * BLOCK_BYTES) {
      const held = Math.min(window.length, BLOCK_BYTES)
      this.chain = this.digestOf(window.bytes.subarray(0, held), chunk.subarray(0, BLOCK_BYTES - held))
      window.bytes.copyWithin(0, held, window.length)
      window.length -= held
      chunk = chunk.subarray(BLOCK_BYTES - held)
    }
    window.append(chunk)
  }

  private digestOf(...parts: Uint8Array[]): string {
    const digest = createHash('sha256').update(`${this.secret}\n${this.chain ?? ''}\n`)
    for (const part of parts) digest.update(part)
    return digest.digest('base64url').slice(0, 22)
  }
}

/** The digest of a text up to the end of one of its documents. Files are looked up by these. */
export interface Mark {
  end: number
  digest: string
}

/**
 * A mark for each document that ends in the first KB of a text, and a few for later ones. So two texts have the same
 * marks as far as they agree. `endsWhole` says that a document which ends with the head is complete.
 */
export function marksOf(secret: string, head: Buffer, endsWhole: boolean): Mark[] {
  const text = head.toString('latin1', 0, HEAD_BYTES)
  // inside a document and outside its strings, only a comma or another closing bracket follows a closing one
  const documentEnd = endsWhole && head.length <= HEAD_BYTES ? /[}\]](?!\s*[,}\]])/g : /[}\]](?=\s*[^\s,}\]])/g
  const ends: number[] = []
  for (let late = 0; documentEnd.test(text);) {
    const end = documentEnd.lastIndex
    ends.push(end)
    if (end > MIN_SHARED_BYTES && ++late >= FIRST_LATE_MARKS) documentEnd.lastIndex = end * 4
  }
  if (text.length === HEAD_BYTES) ends.push(HEAD_BYTES)
  let digest = ''
  return ends.map((end, index) => {
    digest = hash('sha256', `${secret}\n${digest}\n${text.slice(ends[index - 1], end)}`, 'base64url').slice(
      0,
      MARK_LENGTH,
    )
    return { end, digest }
  })
}

/** Marks as they are stored: one after the other, with a space before those past the first KB. */
export function joinMarks(marks: Mark[]): string {
  const firstLate = marks.find(({ end }) => end > MIN_SHARED_BYTES)
  return marks.map(mark => (mark === firstLate ? ' ' : '') + mark.digest).join('')
}

const MARK = new RegExp(`\\S{${MARK_LENGTH}}`, 'g')

export const splitMarks = (joined: string): string[] => joined.match(MARK) ?? []
export const lateMarks = (joined: string): string[] => splitMarks(joined.split(' ')[1] ?? '')
export const lastMark = (joined: string): string => joined.slice(-MARK_LENGTH)
