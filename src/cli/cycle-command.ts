import { Flags, type Interfaces } from '@oclif/core'

import { durationMs } from '../common/units.js'
import type { CycleOptions } from '../jobs/database/service.js'
import { BaseCommand } from './base-command.js'
import { adapted, DURATION, type FlagValues, httpFlags, MANY } from './flags.js'
import { postgresFlags, postgresOptions } from './postgres-flags.js'

export const intervalFlag = (usual: string): Interfaces.OptionFlag<string> =>
  Flags.string({ ...DURATION, default: usual, summary: 'A duration, or a cron expression.' })

/** The flags of the commands that run in cycles. */
export const cycleFlags = {
  ...postgresFlags,
  ...httpFlags,
  'output-dir': adapted(postgresFlags['output-dir'], { env: 'DATA_PATH' }),
  'http-port': adapted(httpFlags['http-port'], { default: 8080 }),
  once: Flags.boolean({ summary: 'Run one cycle and exit, with 1 if a table failed.' }),
  schema: Flags.string({ ...MANY, summary: `Default: every schema but the system's.` }),
  'accept-new-source': Flags.boolean({ summary: 'Go on with tables that another database has written.' }),
  'shutdown-timeout': Flags.string({ ...DURATION, default: '30s', summary: 'How long to go on after SIGTERM.' }),
}

export abstract class CycleCommand extends BaseCommand {
  override jsonEnabled(): boolean {
    return super.jsonEnabled() || /^(true|1|yes|y)$/i.test(process.env.EXPORT_JSON ?? '')
  }

  /** Sets up the log and the shutdown, and gives the options that the flags stand for. */
  protected async start(
    flags: FlagValues<typeof cycleFlags> & { interval: string },
    url: string | undefined,
  ): Promise<CycleOptions> {
    const { interval, once, 'shutdown-timeout': shutdownTimeout } = flags
    const timeoutMs = durationMs(shutdownTimeout, '--shutdown-timeout')
    // exit even if the store hangs, which is safe because every write can be cut off
    this.signal.addEventListener('abort', () => setTimeout(() => process.exit(once ? 1 : 0), timeoutMs).unref())
    await this.startReporting(flags['log-level'], !once && !flags['dry-run'])
    return {
      ...postgresOptions(flags, url),
      interval,
      once,
      shutdownTimeout,
      schemas: flags.schema,
      acceptNewSource: flags['accept-new-source'],
      httpPort: flags['http-port'],
      httpHost: flags['http-host'],
      signal: this.signal,
    }
  }
}
