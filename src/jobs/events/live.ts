// What live exports of streams and of files have in common.
import pRetry from 'p-retry'

import { OutageError } from '../../common/errors.js'
import type { Status } from '../../monitor/status.js'
import type { EventResult } from './options.js'
import type { EventRun } from './run.js'

/** Runs an export until `stop` aborts. After an outage it starts again, from the last commit. */
export async function throughOutages(
  { runtime: { store, root, log } }: EventRun,
  status: Status,
  stop: AbortSignal,
  attempt: (number: number) => Promise<EventResult>,
): Promise<EventResult> {
  status.probes.set('store', () => store.probe(root))
  return pRetry(attempt, {
    retries: Infinity,
    minTimeout: 500,
    maxTimeout: 5000,
    shouldRetry({ error }) {
      if (!(error instanceof OutageError) || stop.aborted) return false
      log.error(error.message)
      status.failed(error.message)
      return true
    },
  })
}
