import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { baseFlags, MANY, s3Options } from '../cli/flags.js'
import { allowMissingFilesFlag, example, pathArgs } from '../cli/path-flags.js'
import { codeOf } from '../common/errors.js'
import type { CatResult } from '../jobs/cat.js'

export default class Cat extends BaseCommand {
  static override summary: string = 'Write the rows of an export as JSON Lines.'
  static override description: string = `Events come as they came in, and other rows as objects. It reads any Parquet file. With --json the result is the last line.`

  static override usualFlags: string[] = ['where', 'columns', 'latest', 'max']
  static override examples: Command.Example[] = [
    example('Restore events', 'exports/events > events.jsonl'),
    example('A few rows', `archive/table=orders --where "total > 100" --columns id,total -m 10`),
  ]

  static override args = pathArgs
  static override flags = {
    ...baseFlags,
    where: Flags.string({ helpValue: '<sql>', summary: `Only the rows that meet this condition, in DuckDB's SQL.` }),
    columns: Flags.string({ ...MANY, delimiter: ',', summary: 'Only these columns. Takes a list with commas.' }),
    latest: Flags.boolean({ summary: `Of an archive, only each key's latest version.` }),
    'allow-missing-files': allowMissingFilesFlag,
    max: Flags.integer({ char: 'm', min: 0, summary: 'Stop after this many rows.' }),
  }

  async run(): Promise<CatResult | undefined> {
    const { args, flags } = await this.parse(Cat)
    const { runCat } = await import('../jobs/cat.js')
    const progress = await this.startReporting(flags['log-level'], false)
    const closed = new AbortController()
    // a reader such as head closes the pipe once it has enough
    process.stdout.removeAllListeners('error').on('error', error => closed.abort(error))
    const signal = AbortSignal.any([this.signal, closed.signal])
    const options = {
      ...flags,
      allowMissingFiles: flags['allow-missing-files'],
      s3: s3Options(flags),
      signal,
      progress: process.stdout.isTTY ? undefined : progress,
    }
    return runCat(args.path, options, this.logger).catch(error => {
      if (codeOf(closed.signal.reason) !== 'EPIPE') throw signal.reason ?? error
      return undefined
    })
  }
}
