// Tells a busy server from one that has stopped answering, and logs what a run is waiting for.
import pg from 'pg'

import { ExportError, OutageError, quoted } from '../../common/errors.js'
import type { Logger } from '../../monitor/logger.js'
import type { ConnectionSettings } from './settings.js'

const NOTICE_MS = 5000
/** A run that is not a service is tried this often when it has given up waiting. */
export const TRIES = 3

/** The wait for a lock or an answer was given up. Nothing was published, so the same work can be tried again. */
export class WaitError extends OutageError {}

export interface Timeout {
  log: Logger
  limitMs: number
  /** What is being read, as a message names it. */
  subject: string
}

/** What a wait needs of the connection that it watches. */
interface Watched {
  readonly settings: ConnectionSettings
  readonly backend?: number
  readonly received: number | undefined
  another(signal: AbortSignal, timeoutMs: number): Promise<Watched>
  query<Row extends pg.QueryResultRow>(text: string, values: unknown[]): Promise<Row[]>
  abandon(error: ExportError): void
  destroy(): void
  close(): void
}

/** What the server says of a connection that has gone quiet. */
interface BackendStatus {
  /** Whether no answer can be expected. */
  isStalled: boolean
  /** The lock that it waits for. */
  lock?: string
}

const seconds = (ms: number): string => `${Number((ms / 1000).toFixed(1))} s`

/** How long it takes before a wait is logged, and before work that was given up is tried again. */
const noticeMsFor = (limitMs: number): number => Math.min(NOTICE_MS, limitMs / 4)

/** Logs that work was given up and will be tried again, and returns after how long. */
export function announceRetry({ message }: Error, tries: number, limitMs: number, log: Logger): number {
  log.warn(`${message} Try ${tries + 1} of ${TRIES} starts in ${seconds(noticeMsFor(limitMs))}.`)
  return noticeMsFor(limitMs)
}

const ACTIVITY = `
  SELECT state LIKE 'idle%' OR wait_event IN ('ClientRead', 'ClientWrite') AS "hasAnswered", pg_blocking_pids(pid) AS holders,
    (SELECT n.nspname || '.' || c.relname FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
      JOIN pg_namespace n ON n.oid = c.relnamespace WHERE l.pid = a.pid AND NOT l.granted LIMIT 1) AS "table"
  FROM pg_stat_activity a WHERE pid = $1`

/**
 * Asks the server about a silent connection, over a second one. If the server or a pooler refuses or delays the
 * question, it is at least alive, so that is no stall.
 */
async function inquire(
  connection: Watched,
  { subject, limitMs }: Timeout,
  signal: AbortSignal,
): Promise<BackendStatus> {
  let second: Watched
  try {
    second = await connection.another(signal, Math.min(connection.settings.timeoutMs || limitMs, limitMs))
  } catch (error) {
    return { isStalled: error instanceof OutageError && !(error.cause instanceof pg.DatabaseError) }
  }
  const timer = setTimeout(second.destroy, NOTICE_MS)
  try {
    const [found] = await second.query<{ hasAnswered: boolean | null; holders: number[]; table: string | null }>(
      ACTIVITY,
      [connection.backend],
    )
    if (!found?.holders.length) return { isStalled: !found || found.hasAnswered === true }
    const lock = found.table ? `a lock on ${quoted(found.table)}` : `a lock needed for ${subject}`
    return { isStalled: false, lock: `${lock}, which is held up by process ${found.holders.join(', ')}` }
  } catch {
    return { isStalled: false }
  } finally {
    clearTimeout(timer)
    second.close()
  }
}

/**
 * Watches one statement. Silence is counted in timer ticks, so that time for which this process was suspended is left
 * out.
 */
export class Wait {
  private readonly timer: NodeJS.Timeout
  private readonly noticeMs: number
  private received: number | undefined
  private silentMs: number = 0
  private nextInquiryMs: number
  private inquiry?: AbortController
  private last?: BackendStatus

  constructor(
    private readonly connection: Watched,
    private readonly timeout: Timeout,
  ) {
    this.noticeMs = this.nextInquiryMs = noticeMsFor(timeout.limitMs)
    this.received = connection.received
    this.timer = setInterval(() => this.tick(this.noticeMs / 5), this.noticeMs / 5).unref()
  }

  end(): void {
    clearInterval(this.timer)
    this.inquiry?.abort(new ExportError('The wait has ended.'))
  }

  /** The error for a lock that the server has given up waiting for. */
  lockError(): WaitError {
    const { subject, limitMs } = this.timeout
    return new WaitError(
      `Gave up after ${seconds(limitMs)} of waiting for ${this.last?.lock ?? `a lock needed for ${subject}`}. Let that session finish, or raise --db-timeout.`,
    )
  }

  private tick(ms: number): void {
    const { received } = this.connection
    if (received === undefined || received !== this.received) {
      this.received = received
      this.silentMs = 0
      this.nextInquiryMs = this.noticeMs
      this.last = undefined
    } else if ((this.silentMs += ms) >= this.nextInquiryMs && !this.inquiry) void this.look()
  }

  private async look(): Promise<void> {
    const { connection, timeout, received, last } = this
    const { log, subject, limitMs } = timeout
    if (!last?.isStalled)
      log.info(`Waiting for PostgreSQL, which has sent nothing of ${subject} for ${seconds(this.silentMs)}.`)
    const { signal } = (this.inquiry = new AbortController())
    const found = await inquire(connection, timeout, signal)
    this.inquiry = undefined
    if (signal.aborted || connection.received !== received) return
    this.last = found
    if (found.lock) log.warn(`Waiting up to ${seconds(limitMs)} for ${found.lock}.`)
    // give up only on the second stall in a row, since after the first the answer may still be on its way
    if (found.isStalled && last?.isStalled) {
      return connection.abandon(
        new WaitError(
          `PostgreSQL has stopped answering: nothing of ${subject} came for ${seconds(this.silentMs)}. Check the server and the network, or raise --db-timeout.`,
        ),
      )
    }
    this.nextInquiryMs = found.isStalled ? Math.max(limitMs, this.silentMs + this.noticeMs) : this.silentMs + limitMs
  }
}
