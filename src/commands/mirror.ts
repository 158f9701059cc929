import { type Command, Flags } from '@oclif/core'

import { CycleCommand, cycleFlags, intervalFlag } from '../cli/cycle-command.js'
import { adapted, withEnvironment } from '../cli/flags.js'
import { PASSWORD_HELP, urlArgument } from '../cli/postgres-flags.js'
import { mirrorLines, tableStep } from '../cli/summary.js'
import type { MirrorResult } from '../jobs/database/mirror/mirror.js'

const sharedFlags = Object.fromEntries(Object.entries(cycleFlags).filter(([name]) => name !== 'parallelism')) as Omit<
  typeof cycleFlags,
  'parallelism'
>

export default class PostgresMirror extends CycleCommand {
  static override summary: string = 'Keep Delta or Iceberg tables that equal PostgreSQL tables, deletes included.'
  static override description: string = `Without --slot it needs only SELECT, and finds the changes by comparison. A variable for a repeatable flag takes a list with commas. ${PASSWORD_HELP}`

  static override usualFlags: string[] = [
    'output-dir',
    'table',
    'once',
    'interval',
    'slot',
    'format',
    'hash-column',
    'dry-run',
  ]
  static override examples: Command.Example[] = [
    { description: 'Every table, each minute', command: '<%= config.bin %> <%= command.id %> -o lake' },
    {
      description: 'A busy database, by logical replication',
      command: '<%= config.bin %> <%= command.id %> --slot lake --interval 5s -o s3://lake/shop',
    },
  ]

  static override args = { url: urlArgument }

  static override flags = withEnvironment({
    ...sharedFlags,
    format: Flags.option({ options: ['delta', 'iceberg'] as const, summary: 'Default: delta.' })(),
    interval: intervalFlag('1min'),
    slot: Flags.string({
      summary: 'Learn of changes from this logical replication slot. It is created if it is missing.',
    }),
    publication: Flags.string({ summary: `An existing publication, in place of the slot's own.` }),
    'deletion-vectors': Flags.boolean({
      allowNo: true,
      summary:
        'Mark changed rows as deleted and append the new ones, in place of writing their files again. Default: only in Iceberg.',
    }),
    prune: Flags.boolean({ summary: 'Remove the mirrors of tables that have been dropped or renamed.' }),
    retain: adapted(cycleFlags.retain, { summary: 'How long to keep the files that have left a table. Default: 1h.' }),
    'drop-slot': Flags.boolean({ summary: 'Remove the slot and its own publication, and exit.' }),
  })

  async run(): Promise<MirrorResult> {
    const { args, flags: parsed } = await this.parse(PostgresMirror)
    const flags = this.withLists(parsed)
    const { runMirror } = await import('../jobs/database/mirror/mirror.js')
    const { slot, publication, 'drop-slot': dropSlot, 'deletion-vectors': deletionVectors, prune } = flags
    const shared = await this.start({ ...flags, parallelism: undefined }, args.url)
    const result = await runMirror({ ...shared, slot, publication, dropSlot, deletionVectors, prune }, this.logger)
    const isDry = flags['dry-run']
    if (!dropSlot) this.summarize(mirrorLines(result, isDry), isDry ? 'dry' : tableStep(result, flags, args.url))
    return result
  }
}
