import { hostname } from 'node:os'

import { LeaseError } from '../common/errors.js'
import { isAbandoned, ownTag } from '../common/process-id.js'
import { pause } from '../common/tasks.js'
import type { Logger } from '../monitor/logger.js'
import { joinKey, STATE_FOLDER, type Store } from './store.js'

const BEAT_MS = 4000
const EXPIRY_MS = 20_000
const WATCH_MS = 500

/** Who wrote a commit record, and the folder that holds their heartbeat. */
export interface Writer {
  tag: string
  home: string
}

/** What a heartbeat file holds. A run that wants the folder adds `asked`, and a living writer takes that out again. */
interface Heartbeat {
  host: string
  pid: number
  asked?: boolean
}

const encode = (heartbeat: Heartbeat): Buffer => Buffer.from(JSON.stringify(heartbeat))

/** A damaged file is no sign of life. */
function decode(file: Buffer): Heartbeat | undefined {
  try {
    return JSON.parse(file.toString()) as Heartbeat
  } catch {
    return undefined
  }
}

const heartbeatKey = ({ tag, home }: Writer): string => joinKey(home, STATE_FOLDER, `writer-${tag}.json`)
export const isHeartbeat = (key: string): boolean => /(^|\/)_export\/writer-[^/]+\.json$/.test(key)

/**
 * One run's claim on the folders it writes: a single heartbeat file, kept in the first of them.
 * It is written again only when another run asks, since a versioned bucket keeps every write.
 * The lease only keeps writers from getting in each other's way. Safety comes from the journal's numbered records.
 */
export class Lease {
  private readonly tag: string = ownTag()
  private readonly released: AbortController = new AbortController()
  private readonly ousted: Map<string, Promise<void>> = new Map()
  private started?: Promise<Writer>
  private beating?: Promise<void>

  constructor(
    private readonly store: Store,
    readonly log: Logger,
    private readonly signal?: AbortSignal,
  ) {}

  /** This run as a writer. The first call starts the heartbeat in `folder`. */
  async writer(folder: string): Promise<Writer> {
    this.started ??= this.start({ tag: this.tag, home: folder }).catch(error => {
      this.started = undefined
      throw error
    })
    return this.started
  }

  isOwn(writer: Writer): boolean {
    return writer.tag === this.tag
  }

  /** Waits until another writer is known to be gone, then runs `fence`, once. Fails if that writer is alive. */
  async oust(other: Writer, folder: string, fence: () => Promise<void>): Promise<void> {
    if (!this.ousted.has(other.tag)) {
      const ousting = this.outwait(other, folder)
        .then(fence)
        .then(() => this.store.remove(heartbeatKey(other)))
      this.ousted.set(other.tag, ousting)
      ousting.catch(() => this.ousted.delete(other.tag))
    }
    await this.ousted.get(other.tag)
  }

  async release(): Promise<void> {
    this.released.abort()
    // a heartbeat that cannot be removed expires
    await this.started
      ?.then(async writer => {
        await this.beating
        await this.store.remove(heartbeatKey(writer))
      })
      .catch(() => {})
  }

  private async start(writer: Writer): Promise<Writer> {
    const { store } = this
    const key = heartbeatKey(writer)
    const own = encode({ host: hostname(), pid: process.pid })
    await store.put(key, own)
    await store.checkCreate(key, own).catch(async error => {
      await store.remove(key).catch(() => {})
      throw error
    })
    const beat = async (): Promise<void> => {
      if (!(await store.read(key))?.equals(own)) await store.put(key, own)
    }
    const { signal } = this.released
    const keepBeating = async (): Promise<void> => {
      for (await pause(BEAT_MS, signal, false); !signal.aborted; await pause(BEAT_MS, signal, false))
        await beat().catch(() => {})
    }
    this.beating = keepBeating()
    return writer
  }

  /** Waits for an answer instead of comparing times, since the clocks of two hosts may differ. */
  private async outwait(other: Writer, folder: string): Promise<void> {
    const first = await this.store.read(heartbeatKey(other))
    if (!first || isAbandoned(other.tag)) return
    const place = this.store.locate(folder)
    this.log.info(`Waiting up to ${EXPIRY_MS / 1000} s to see whether the last writer of ${place} is still alive.`)
    await this.store.put(heartbeatKey(other), encode({ host: '', pid: 0, ...decode(first), asked: true }))
    for (let waited = 0; waited < EXPIRY_MS; waited += WATCH_MS) {
      await pause(WATCH_MS, this.signal)
      this.signal?.throwIfAborted()
      const latest = await this.store.read(heartbeatKey(other))
      if (!latest || isAbandoned(other.tag)) return
      const answer = decode(latest)
      if (answer && !answer.asked) {
        const { host, pid } = answer
        throw new LeaseError(
          `Another export (process ${pid} on ${host}) is writing ${place}. Stop it, or choose another output.`,
        )
      }
    }
  }
}
