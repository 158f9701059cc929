import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { httpFlags, MANY, newColumnsFlag, withEnvironment } from '../cli/flags.js'
import { PASSWORD_HELP, postgresFlags, postgresOptions, urlArgument } from '../cli/postgres-flags.js'
import { syncLines } from '../cli/summary.js'
import { durationMs } from '../common/units.js'
import { SYNC_PARTITIONS } from '../jobs/sync/layout.js'
import type { SyncResult } from '../jobs/sync/result.js'

export default class PostgresSync extends BaseCommand {
  static override summary: string = 'Keep an archive of PostgreSQL tables, in daily folders.'
  static override description: string = `Each row arrives exactly once, also when it commits late or is back-dated. An updated row is corrected, and a deleted one stays. A variable for a repeatable flag takes a list with commas. ${PASSWORD_HELP}`

  static override examples: Command.Example[] = [
    {
      description: 'Every table with a timestamp column, every 15 minutes',
      command: '<%= config.bin %> <%= command.id %> --interval 15m -o /data',
    },
    {
      description: 'One cycle, for cron',
      command: '<%= config.bin %> <%= command.id %> --once --table orders --timestamp-column placed_at',
    },
  ]

  static override args = { url: urlArgument }

  static override flags = withEnvironment({
    ...postgresFlags,
    ...httpFlags,
    'output-dir': { ...postgresFlags['output-dir'], env: 'DATA_PATH' } as (typeof postgresFlags)['output-dir'],
    'http-port': { ...httpFlags['http-port'], default: 8080 } as (typeof httpFlags)['http-port'],
    json: Flags.boolean({ helpGroup: 'GLOBAL', summary: 'Print the result as JSON on stdout.' }),
    interval: Flags.string({ default: '1h', summary: 'A duration, or a cron expression.' }),
    once: Flags.boolean({ summary: 'Run one cycle and exit, with 1 if a table failed.' }),
    schema: Flags.string({ ...MANY, summary: `Default: every schema but the system's.` }),
    'timestamp-column': Flags.string({
      ...MANY,
      helpValue: '[TABLE=]COLUMN',
      summary: 'Default: a time of modification, a time of creation, any other.',
    }),
    'all-tables': Flags.boolean({ summary: 'Also export the tables that have no time column.' }),
    'partition-by': Flags.option({
      options: SYNC_PARTITIONS,
      summary: 'The folders of a new archive. Default: day.',
    })(),
    'new-columns': newColumnsFlag,
    'accept-new-source': Flags.boolean({ summary: 'Go on with archives that another database has written.' }),
    compact: Flags.boolean({ summary: 'Merge the small files of the partitions before the lookback.' }),
    lookback: Flags.string({ default: '24h', summary: 'How far back each cycle checks.' }),
    'full-check': Flags.string({ summary: 'How often whole tables are checked. Default: 24h, and in every --once.' }),
    'shutdown-timeout': Flags.string({ default: '30s', summary: 'How long to go on after SIGTERM.' }),
  })

  override jsonEnabled(): boolean {
    return super.jsonEnabled() || /^(true|1|yes|y)$/i.test(process.env.EXPORT_JSON ?? '')
  }

  async run(): Promise<SyncResult> {
    const { args, flags: parsed } = await this.parse(PostgresSync)
    const flags = this.withLists(parsed)
    const { runSync } = await import('../jobs/sync/sync.js')
    const { interval, once, lookback, 'shutdown-timeout': shutdownTimeout } = flags
    const timeoutMs = durationMs(shutdownTimeout, '--shutdown-timeout')
    // a store that hangs cannot hold up the exit, since every write is safe to cut off
    this.signal.addEventListener('abort', () => setTimeout(() => process.exit(once ? 1 : 0), timeoutMs).unref())
    await this.startReporting(flags['log-level'], true)
    const result = await runSync(
      {
        ...postgresOptions(flags, args.url),
        interval,
        once,
        lookback,
        shutdownTimeout,
        schemas: flags.schema,
        timestampColumns: flags['timestamp-column'],
        allTables: flags['all-tables'],
        partitionBy: this.byTable('partition-by', flags['partition-by']),
        newColumns: flags['new-columns'],
        acceptNewSource: flags['accept-new-source'],
        compact: flags.compact,
        fullCheck: flags['full-check'],
        httpPort: flags['http-port'],
        httpHost: flags['http-host'],
        signal: this.signal,
      },
      this.logger,
    )
    this.summarize(syncLines(result, flags['dry-run']))
    return result
  }
}
