import type { Logger } from './logger.js'
import { Status } from './status.js'

export interface MonitorOptions {
  /** Serves `/health`, `/ready` and `/metrics` on this port. */
  httpPort?: number
  /** Default `127.0.0.1`. */
  httpHost?: string
}

/** Runs a long task with a status to report to, which is served over HTTP meanwhile if a port is given. */
export async function withMonitor<T>(
  options: MonitorOptions,
  log: Logger,
  task: (status: Status) => Promise<T>,
): Promise<T> {
  const { httpPort: port, httpHost: host = '127.0.0.1' } = options
  const status = new Status()
  const stop =
    port === undefined ? undefined : await (await import('./server.js')).serveStatus(status, { host, port }, log)
  return task(status).finally(stop)
}
