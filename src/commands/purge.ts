import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { DURATION, TIME } from '../cli/flags.js'
import { example } from '../cli/path-flags.js'
import { archiveFlags, archiveOptions, PASSWORD_HELP, urlArgument } from '../cli/postgres-flags.js'
import { IncompletePurge, type PurgeResult } from '../jobs/database/purge/result.js'

export default class PostgresPurge extends BaseCommand {
  static override summary: string = 'Delete the rows of a table that its archive is proved to hold.'
  static override description: string = `Each row is compared with its archived copy in the transaction that deletes it. Any other row stays, and makes the exit code 1. Without --yes nothing changes. ${PASSWORD_HELP}`
  static override usualFlags: string[] = ['from', 'table', 'before', 'where', 'cascade', 'yes']
  static override examples: Command.Example[] = [
    example('What would go?', '--from archive --table orders --before 1y'),
    example('Delete it', '--from s3://lake/archive --table orders --before 1y --yes'),
  ]

  static override args = { url: urlArgument }
  static override flags = {
    ...archiveFlags,
    from: Flags.string({ required: true, helpValue: '<path>', summary: 'The output of postgres sync.' }),
    before: Flags.string({ ...TIME, summary: 'An age (90d, 6mo, 1y), a time, or a date, which starts at 00:00 UTC.' }),
    by: Flags.string({
      helpValue: '<column>',
      summary: `The column for --before. Default: a partition key, a time of creation, the archive's column.`,
    }),
    where: Flags.string({
      helpValue: '<sql>',
      summary: `Only the rows that meet this condition, in PostgreSQL's SQL.`,
    }),
    cascade: Flags.boolean({ summary: 'Also prove and delete the rows that ON DELETE CASCADE reaches.' }),
    'allow-omissions': Flags.boolean({
      summary: 'Go ahead though the archive lacks some columns, or has erased rows.',
    }),
    yes: Flags.boolean({ summary: 'Delete the rows. Without it they are only counted.' }),
    'batch-size': Flags.integer({ min: 1, summary: 'The most rows of one transaction. Default: 50000.' }),
    'max-duration': Flags.string({ ...DURATION, summary: 'Stop after this long, such as 2h.' }),
    'max-lag': Flags.string({
      ...DURATION,
      summary: 'Wait while a replica is further behind, or never with 0. Default: 10s.',
    }),
  }

  async run(): Promise<PurgeResult> {
    const { args, flags } = await this.parse(PostgresPurge)
    const { runPurge } = await import('../jobs/database/purge/purge.js')
    const { purgeLines } = await import('../cli/purge-summary.js')
    const { from, before, by, where, cascade, yes } = flags
    const options = {
      ...archiveOptions(flags, args.url),
      ...{ from, before, by, where, cascade, yes },
      allowOmissions: flags['allow-omissions'],
      batchSize: flags['batch-size'],
      maxDuration: flags['max-duration'],
      maxLag: flags['max-lag'],
      progress: await this.startReporting(flags['log-level'], false),
      signal: this.signal,
    }
    const result = await runPurge(options, this.logger).catch(error => {
      if (!(error instanceof IncompletePurge)) throw error
      this.logger.error(error.message)
      process.exitCode = error.exitCode
      return error.result
    })
    this.summarize(purgeLines(result))
    return result
  }
}
