import { hostname } from 'node:os'

import { LeaseError } from '../common/errors.js'
import { isAbandoned, ownTag } from '../common/process-id.js'
import { pause } from '../common/tasks.js'
import type { Logger } from '../monitor/logger.js'
import { joinKey, STATE_FOLDER, type Store } from './store.js'

/** All runs that share an output must agree on these, so they are no option. Tests shorten them. */
export const LEASE_TIMES = {
  /** How often a writer looks whether another run has asked for a sign of life. */
  beatMs: 4000,
  /** How long a writer may take to answer before it counts as gone. */
  expiryMs: 20_000,
  /** How often the run that has asked looks for the answer. */
  watchMs: 500,
}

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
  /** Set in the heartbeat of a maintenance run, which takes a turn beside other writers, such as `compact`. */
  isVisitor?: boolean
  /** The maintenance run that asks, and the one for which the writer has paused. Others may go ahead while that lasts. */
  turnFor?: Writer
  yieldedTo?: Writer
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
  private readonly takeovers: Map<string, Promise<void>> = new Map()
  private started?: Promise<Writer>
  private beating?: Promise<void>
  private own: Heartbeat = { host: hostname(), pid: process.pid }
  private askedBy?: Writer
  /** Set by a long-running writer. It is called when `compact` or `erase` asks, and `yieldToMaintenance` must follow. */
  onYieldRequest?: () => void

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

  /** Makes this run wait for living writers, and ask them for a turn. Writers wait for it, too. */
  enterMaintenance(): void {
    this.own.isVisitor = true
  }

  get mustYield(): boolean {
    return this.askedBy !== undefined
  }

  /** Lets the maintenance run that has asked do its work, and waits for that. All tables must be opened again afterwards. */
  async yieldToMaintenance(stop?: AbortSignal): Promise<void> {
    const { own, askedBy: maintainer, store } = this
    if (!maintainer) return
    const key = heartbeatKey(await this.started!)
    this.log.info('Pausing while another run compacts, erases, purges or restores.')
    try {
      await store.put(key, encode((this.own = { ...own, yieldedTo: maintainer })))
      await this.waitFor(maintainer, maintainer.home, stop)
    } finally {
      this.own = own
      this.askedBy = undefined
      await store.put(key, encode(own))
    }
  }

  isOwn(writer: Writer): boolean {
    return writer.tag === this.tag
  }

  /** Whether a writer has left its heartbeat and is not known to have ended. Unlike `takeOver` it writes nothing. */
  async mayBeAlive(writer: Writer): Promise<boolean> {
    return !isAbandoned(writer.tag) && (await this.store.stat(heartbeatKey(writer))) !== undefined
  }

  /** Waits until another writer is known to be gone, then runs `fence`, once. Fails if that writer is alive. */
  async takeOver(other: Writer, folder: string, fence: () => Promise<void>): Promise<void> {
    if (!this.takeovers.has(other.tag)) {
      const takeover = this.waitFor(other, folder)
        .then(fence)
        .then(() => this.store.remove(heartbeatKey(other)))
      this.takeovers.set(other.tag, takeover)
      takeover.catch(() => this.takeovers.delete(other.tag))
    }
    await this.takeovers.get(other.tag)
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
    const own = encode(this.own)
    await store.put(key, own)
    await store.checkCreate(key, own).catch(async error => {
      await store.remove(key).catch(() => {})
      throw error
    })
    const beat = async (): Promise<void> => {
      const file = await store.read(key)
      if (!file?.equals(encode(this.own))) await store.put(key, encode(this.own))
      const { asked, turnFor } = (file && decode(file)) ?? {}
      if (!asked || !turnFor || this.askedBy || !this.onYieldRequest) return
      this.askedBy = turnFor
      this.onYieldRequest()
    }
    const { signal } = this.released
    const { beatMs } = LEASE_TIMES
    const keepBeating = async (): Promise<void> => {
      for (await pause(beatMs, signal, false); !signal.aborted; await pause(beatMs, signal, false))
        await beat().catch(() => {})
    }
    this.beating = keepBeating()
    return writer
  }

  /** Waits until another writer is gone or has yielded to this run. Fails if it is alive and neither does maintenance. */
  private async waitFor(other: Writer, folder: string, stop: AbortSignal | undefined = this.signal): Promise<void> {
    const { isVisitor } = this.own
    const { beatMs, expiryMs, watchMs } = LEASE_TIMES
    const place = this.store.locate(folder)
    const turnFor = isVisitor ? await this.started : undefined
    /** The heartbeat while it stands in the way. */
    const read = async (): Promise<Heartbeat | undefined> => {
      const file = await this.store.read(heartbeatKey(other))
      const heartbeat = file && (decode(file) ?? { host: '', pid: 0, asked: true })
      // once that run has ended, the writer may go on at any moment
      const isPaused = isVisitor && heartbeat?.yieldedTo && (await this.mayBeAlive(heartbeat.yieldedTo))
      return isAbandoned(other.tag) || isPaused ? undefined : heartbeat
    }
    const watch = async (
      limitMs: number,
      isEnough: (heartbeat: Heartbeat) => boolean,
    ): Promise<Heartbeat | undefined> => {
      for (let waited = watchMs; ; waited += watchMs) {
        await pause(watchMs, stop)
        stop?.throwIfAborted()
        const heartbeat = await read()
        if (!heartbeat || isEnough(heartbeat) || waited >= limitMs) return heartbeat
      }
    }
    let heartbeat = await read()
    if (heartbeat && !this.own.yieldedTo)
      this.log.info(
        isVisitor || heartbeat.isVisitor
          ? `Waiting for a turn to write ${place}.`
          : `Waiting up to ${expiryMs / 1000} s to see whether the last writer of ${place} is still alive.`,
      )
    while (heartbeat) {
      // it waits for an answer instead of comparing times, since the clocks of two hosts may differ
      await this.store.put(heartbeatKey(other), encode({ ...heartbeat, asked: true, turnFor }))
      const answer = await watch(expiryMs, ({ asked }) => !asked)
      if (!answer || answer.asked) return
      if (!isVisitor && !answer.isVisitor)
        throw new LeaseError(
          `Another export (process ${answer.pid} on ${answer.host}) is writing ${place}. Stop it, or choose another output.`,
        )
      heartbeat = await watch(beatMs, () => false)
    }
  }
}
