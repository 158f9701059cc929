import { type Command, Flags } from '@oclif/core'

import { CycleCommand, cycleFlags, intervalFlag } from '../cli/cycle-command.js'
import { DURATION, MANY, newColumnsFlag, withEnvironment } from '../cli/flags.js'
import { PASSWORD_HELP, urlArgument } from '../cli/postgres-flags.js'
import { syncLines, tableStep } from '../cli/summary.js'
import { PARTITION_CHOICES } from '../common/partitions.js'
import type { SyncResult } from '../jobs/database/result.js'

export default class PostgresSync extends CycleCommand {
  static override summary: string = 'Keep an archive of PostgreSQL tables, in daily folders.'
  static override description: string = `Each row arrives exactly once, also when it commits late or is back-dated. An updated row is corrected, and a deleted one stays. A variable for a repeatable flag takes a list with commas. ${PASSWORD_HELP}`

  static override usualFlags: string[] = [
    'output-dir',
    'table',
    'once',
    'interval',
    'timestamp-column',
    'partition-by',
    'hash-column',
    'dry-run',
  ]
  static override examples: Command.Example[] = [
    {
      description: 'Every table with a timestamp column, every 15 minutes',
      command: '<%= config.bin %> <%= command.id %> --interval 15min -o archive',
    },
    {
      description: 'One cycle, for cron',
      command: '<%= config.bin %> <%= command.id %> --once --table orders --timestamp-column created_at',
    },
  ]

  static override args = { url: urlArgument }

  static override flags = withEnvironment({
    ...cycleFlags,
    interval: intervalFlag('1h'),
    'timestamp-column': Flags.string({
      ...MANY,
      helpValue: '[TABLE=]COLUMN',
      summary: 'Default: a time of modification, a time of creation, any other.',
    }),
    'all-tables': Flags.boolean({ summary: 'Also export the tables that have no time column.' }),
    'partition-by': Flags.option({
      options: PARTITION_CHOICES,
      summary: 'The folders of a new archive. Default: day.',
    })(),
    'new-columns': newColumnsFlag,
    compact: Flags.boolean({ summary: 'Merge the small files of the partitions before the lookback.' }),
    lookback: Flags.string({ ...DURATION, default: '24h', summary: 'How far back each cycle checks.' }),
    'full-check': Flags.string({
      ...DURATION,
      summary: 'How often whole tables are checked. Default: 24h, and in every --once.',
    }),
  })

  async run(): Promise<SyncResult> {
    const { args, flags: parsed } = await this.parse(PostgresSync)
    const flags = this.withLists(parsed)
    const { runSync } = await import('../jobs/database/archive/sync.js')
    const result = await runSync(
      {
        ...(await this.start(flags, args.url)),
        lookback: flags.lookback,
        timestampColumns: flags['timestamp-column'],
        allTables: flags['all-tables'],
        partitionBy: this.byTable('partition-by', flags['partition-by']),
        newColumns: flags['new-columns'],
        compact: flags.compact,
        fullCheck: flags['full-check'],
      },
      this.logger,
    )
    const isDry = flags['dry-run']
    this.summarize(syncLines(result, isDry), isDry ? 'dry' : tableStep(result, flags, args.url))
    return result
  }
}
