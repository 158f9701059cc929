import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { baseFlags, s3Options, singleWriterFlag } from '../cli/flags.js'
import { verifyStep } from '../cli/next-step.js'
import { allowMissingFilesFlag, example, pathArgs } from '../cli/path-flags.js'
import { type EraseResult, IncompleteErasure } from '../jobs/erase/result.js'

export default class Erase extends BaseCommand {
  static override summary: string = 'Remove rows from an export for good.'
  static override description: string =
    'It searches old versions and former columns too. Later runs do not bring the rows back, though the source may still have them. A running export pauses meanwhile. It exits with 1 if an output may still hold them.'
  static override usualFlags: string[] = ['where', 'dry-run']
  static override examples: Command.Example[] = [example('One person', `archive --where "email = 'one@example.com'"`)]

  static override args = pathArgs
  static override flags = {
    ...baseFlags,
    'single-writer': singleWriterFlag,
    where: Flags.string({
      required: true,
      helpValue: '<sql>',
      summary: `The condition for the rows to erase, in DuckDB's SQL.`,
    }),
    all: Flags.boolean({ summary: 'Go ahead if the condition matches every row.' }),
    'allow-missing-files': allowMissingFilesFlag,
    'allow-unknown-key': Flags.boolean({ summary: 'Erase from a table of 1.1.0 that will never be exported again.' }),
    'exact-case': Flags.boolean({ summary: 'Erase by a hashed citext column, in the case that the condition has.' }),
    'dry-run': Flags.boolean({ summary: 'Count the rows, but change nothing.' }),
  }

  async run(): Promise<EraseResult> {
    const { args, flags } = await this.parse(Erase)
    const { runErase } = await import('../jobs/erase/erase.js')
    const { eraseLines } = await import('../cli/stored-summary.js')
    const {
      where,
      all,
      'dry-run': dryRun,
      'single-writer': singleWriter,
      'allow-missing-files': allowMissingFiles,
      'allow-unknown-key': allowUnknownKey,
      'exact-case': exactCase,
    } = flags
    const progress = await this.startReporting(flags['log-level'], false)
    const options = {
      where,
      all,
      dryRun,
      singleWriter,
      allowMissingFiles,
      allowUnknownKey,
      exactCase,
      s3: s3Options(flags),
      progress,
      signal: this.signal,
    }
    const result = await runErase(args.path, options, this.logger).catch(error => {
      if (!(error instanceof IncompleteErasure)) throw error
      this.logger.error(error.message)
      process.exitCode = error.exitCode
      return error.result
    })
    const hasMatches = result.outputs.some(({ rows, oldVersions }) => rows + oldVersions > 0)
    this.summarize(eraseLines(result, dryRun), hasMatches ? (dryRun ? 'dry' : verifyStep(args.path)) : undefined)
    return result
  }
}
