import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { example } from '../cli/path-flags.js'
import { archiveFlags, archiveOptions, PASSWORD_HELP, urlArgument } from '../cli/postgres-flags.js'
import type { RestoreResult } from '../jobs/database/restore/options.js'

export default class PostgresRestore extends BaseCommand {
  static override summary: string = 'Load purged rows back into their table.'
  static override description: string = `It loads each key's latest version in one transaction, and compares the table with the files before it commits. It overwrites nothing. Of a snapshot or a mirror it takes all rows. ${PASSWORD_HELP}`
  static override usualFlags: string[] = ['from', 'table', 'where', 'all-rows', 'into', 'dry-run']
  static override examples: Command.Example[] = [
    example('One customer', '--from archive --table orders --where "user_id = 2"'),
    example('Everything, in a new table', '--from archive --table orders --all-rows --into orders_copy'),
  ]

  static override args = { url: urlArgument }
  static override flags = {
    ...archiveFlags,
    from: Flags.string({ required: true, helpValue: '<path>', summary: 'An archive, a snapshot or a mirror.' }),
    where: Flags.string({ helpValue: '<sql>', summary: `Only the rows that meet this condition, in DuckDB's SQL.` }),
    'all-rows': Flags.boolean({ summary: 'Also take the rows that left the database in other ways than by a purge.' }),
    cascade: Flags.boolean({ summary: 'Also load the rows that refer to these, in any table.' }),
    into: Flags.string({ helpValue: '<name>', summary: 'Load this table instead, and make it if it is absent.' }),
    'allow-omissions': Flags.boolean({ summary: 'Go ahead though the files or the table lack some columns.' }),
    'allow-triggers': Flags.boolean({ summary: 'Go ahead though INSERT triggers will run.' }),
    'dry-run': Flags.boolean({ summary: 'Count the rows, but change nothing.' }),
  }

  async run(): Promise<RestoreResult> {
    const { args, flags } = await this.parse(PostgresRestore)
    const { runRestore } = await import('../jobs/database/restore/restore.js')
    const { restoreLines } = await import('../cli/purge-summary.js')
    const { from, where, cascade, into, 'all-rows': allRows, 'dry-run': dryRun } = flags
    const options = {
      ...archiveOptions(flags, args.url),
      ...{ from, where, cascade, into, allRows, dryRun },
      allowOmissions: flags['allow-omissions'],
      allowTriggers: flags['allow-triggers'],
      progress: await this.startReporting(flags['log-level'], false),
      signal: this.signal,
    }
    const result = await runRestore(options, this.logger)
    this.summarize(restoreLines(result), dryRun ? 'dry' : undefined)
    return result
  }
}
