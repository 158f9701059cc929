import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { baseFlags, s3Options } from '../cli/flags.js'
import { example, pathArgs } from '../cli/path-flags.js'
import type { InspectResult } from '../jobs/inspect.js'
import { DDL_DIALECTS } from '../table/formats/ddl.js'

export default class Inspect extends BaseCommand {
  static override summary: string = 'Show what an export holds.'
  static override description: string = 'It reads only the state and the footers of the files.'

  static override usualFlags: string[] = ['ddl']
  static override examples: Command.Example[] = [
    example('Rows, files and columns', 'exports/events'),
    example('The statement for Athena', 's3://lake/shop/events --ddl athena'),
  ]

  static override args = pathArgs
  static override flags = {
    ...baseFlags,
    ddl: Flags.option({
      options: DDL_DIALECTS,
      summary: 'Print only the statement that makes it a table in this engine.',
    })(),
  }

  async run(): Promise<InspectResult> {
    const { args, flags } = await this.parse(Inspect)
    const { runInspect } = await import('../jobs/inspect.js')
    const { inspectLines } = await import('../cli/stored-summary.js')
    const progress = await this.startReporting(flags['log-level'], false)
    const result = await runInspect(
      args.path,
      { ddl: flags.ddl, s3: s3Options(flags), progress, signal: this.signal },
      this.logger,
    )
    const next = result.outputs.some(({ filesIfCompacted }) => filesIfCompacted)
      ? { purpose: 'Merge the small files', words: ['compact', args.path] }
      : { purpose: 'See some rows', words: ['cat', args.path, '-m', '10'] }
    this.summarize(
      inspectLines(result),
      flags.ddl || result.outputs.some(each => each.unfinishedRun) ? undefined : next,
    )
    return result
  }
}
