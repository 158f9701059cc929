import { once } from 'node:events'
import { createServer, type IncomingMessage } from 'node:http'
import type { AddressInfo } from 'node:net'

import { Counter, Gauge, Registry } from 'prom-client'

import { ExportError, messageOf } from '../common/errors.js'
import { pause } from '../common/tasks.js'
import type { Logger } from './logger.js'
import type { Status } from './status.js'

const PROBE_LIMIT_MS = 3000

export interface ListenOptions {
  host: string
  port: number
}

function prometheus(status: Status): Registry {
  const registry = new Registry()
  const named = (name: string, help: string): { name: string; help: string; registers: Registry[] } => ({
    name: `export_parquet_${name}`,
    help,
    registers: [registry],
  })
  const rows = new Counter({
    ...named('rows_processed_total', 'Rows published, by table or event type'),
    labelNames: ['name'],
  })
  for (const [name, count] of status.rows) rows.inc({ name }, count)
  new Counter(named('files_created_total', 'Files published')).inc(status.files)
  new Counter(named('values_rescued_total', 'Values kept in _exact and not in their column')).inc(status.rescued)
  new Counter(named('columns_retyped_total', 'Times that a published column changed its type')).inc(status.retyped)
  new Counter(named('rows_kept_out_total', 'Rows left out since they have been erased')).inc(status.keptOut)
  const held = new Gauge({
    ...named('held_columns', 'Columns held back until a rule names them'),
    labelNames: ['name'],
  })
  for (const [name, columns] of status.heldColumns) held.set({ name }, columns.length)
  new Counter(named('errors_total', 'Failures, retried ones included')).inc(status.errorCount)
  new Counter(named('exports_total', 'Rolls or cycles finished')).inc(status.exports)
  new Counter(named('export_seconds_total', 'Time spent in rolls or cycles')).inc(status.exportSeconds)
  new Gauge(named('last_export_timestamp_seconds', 'End of the last roll or cycle')).set(
    Number(status.lastExport ?? 0) / 1000,
  )
  new Gauge(named('lag_seconds', 'Time since the output was last complete')).set(
    (Date.now() - status.completeUntilMs) / 1000,
  )
  if (status.bytes.size > 0) {
    const byName = { labelNames: ['name'] }
    const written = new Counter({ ...named('written_bytes_total', 'Size of the files written'), ...byName })
    const live = new Gauge({ ...named('live_bytes', 'Size of the files that a table has'), ...byName })
    const retained = new Gauge({ ...named('retained_bytes', 'Size of the files kept for earlier versions'), ...byName })
    for (const [name, bytes] of status.bytes) {
      written.inc({ name }, bytes.written)
      live.set({ name }, bytes.live)
      retained.set({ name }, bytes.retained)
    }
  }
  if (status.heldWalBytes !== undefined)
    new Gauge(named('held_wal_bytes', 'Log that the slot keeps on the server')).set(status.heldWalBytes)
  return registry
}

function metrics(status: Status): object {
  return {
    rows_processed: Object.fromEntries(status.rows),
    files_created: status.files,
    values_rescued: status.rescued,
    columns_retyped: status.retyped,
    rows_kept_out: status.keptOut,
    held_columns: Object.fromEntries([...status.heldColumns].filter(([, columns]) => columns.length > 0)),
    error_count: status.errorCount,
    last_export_time: status.lastExport ?? null,
    avg_export_duration: `${Number((status.exportSeconds / Math.max(status.exports, 1)).toFixed(3))}s`,
    lag_seconds: (Date.now() - status.completeUntilMs) / 1000,
    written_bytes: status.totalBytes('written'),
    live_bytes: status.totalBytes('live'),
    retained_bytes: status.totalBytes('retained'),
    held_wal_bytes: status.heldWalBytes,
    last_errors: status.lastErrors,
  }
}

/** The names of the probes that fail or take too long. */
async function unreachable(status: Status): Promise<string[]> {
  const names = await Promise.all(
    [...status.probes].map(([name, probe]) =>
      Promise.race([
        probe().then(
          () => [],
          () => [name],
        ),
        pause(PROBE_LIMIT_MS, undefined, false).then(() => [name]),
      ]),
    ),
  )
  return names.flat()
}

/** Serves `/health`, `/ready` and `/metrics`, and returns the function that stops it. */
export async function serveStatus(status: Status, { host, port }: ListenOptions, log: Logger): Promise<() => void> {
  let probing: Promise<string[]> | undefined
  const answer = async (request: IncomingMessage): Promise<[number, object | string]> => {
    const [path] = (request.url ?? '').split('?')
    if (path === '/ready') return [200, { status: 'ready' }]
    if (path === '/metrics') {
      const wantsText = /^(?!application\/json).*(text\/plain|openmetrics)/.test(request.headers.accept ?? '')
      return [200, wantsText ? await prometheus(status).metrics() : metrics(status)]
    }
    if (path !== '/health') return [404, { error: 'Not found. The endpoints are /health, /ready and /metrics.' }]
    probing ??= unreachable(status).finally(() => {
      probing = undefined
    })
    const parts = await probing
    return parts.length === 0 ? [200, { status: 'healthy' }] : [503, { status: 'unhealthy', unreachable: parts }]
  }
  const server = createServer(
    (request, response) =>
      void answer(request).then(([code, body]) => {
        const isText = typeof body === 'string'
        response.writeHead(code, { 'content-type': isText ? Registry.PROMETHEUS_CONTENT_TYPE : 'application/json' })
        response.end(isText ? body : JSON.stringify(body))
      }),
  )
  await once(server.listen(port, host), 'listening').catch(error => {
    throw new ExportError(`Cannot serve HTTP (${messageOf(error)}). Choose another --http-port or --http-host.`)
  })
  log.info(`Serving /health, /ready and /metrics on http://${host}:${(server.address() as AddressInfo).port}`)
  return () => server.close().closeAllConnections()
}
