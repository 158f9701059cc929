import type { Logger } from './logger.js'
import { Status } from './status.js'

export interface MonitorOptions {
  /** Serves `/health`, `/ready` and `/metrics` on this port. */
  httpPort?: number
  /** Default `127.0.0.1`. */
  httpHost?: string
}

/** Runs a long task and gives it a `Status` to report to. If a port is given, that status is served over HTTP. */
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
