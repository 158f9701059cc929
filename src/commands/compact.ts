import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { baseFlags, s3Options, singleWriterFlag } from '../cli/flags.js'
import { verifyStep } from '../cli/next-step.js'
import { example, pathArgs } from '../cli/path-flags.js'
import type { CompactResult } from '../jobs/compact.js'

export default class Compact extends BaseCommand {
  static override summary: string = 'Merge the small files of an export.'
  static override description: string =
    'It merges within each partition, in order of time. A running export pauses meanwhile.'
  static override usualFlags: string[] = ['file-size-threshold', 'dry-run']
  static override examples: Command.Example[] = [example('A dataset on S3', 's3://lake/shop/events')]

  static override args = pathArgs
  static override flags = {
    ...baseFlags,
    'single-writer': singleWriterFlag,
    'file-size-threshold': Flags.string({
      helpValue: '<size>',
      summary: 'Merge up to about this size. Default: 128MB.',
    }),
    'dry-run': Flags.boolean({ summary: 'Show what would be merged, but change nothing.' }),
  }

  async run(): Promise<CompactResult> {
    const { args, flags } = await this.parse(Compact)
    const { runCompact } = await import('../jobs/compact.js')
    const { compactLines } = await import('../cli/stored-summary.js')
    const { 'file-size-threshold': fileSizeThreshold, 'dry-run': dryRun, 'single-writer': singleWriter } = flags
    const progress = await this.startReporting(flags['log-level'], false)
    const options = { fileSizeThreshold, dryRun, singleWriter, s3: s3Options(flags), progress, signal: this.signal }
    const result = await runCompact(args.path, options, this.logger)
    this.summarize(
      compactLines(result, dryRun),
      result.merged === 0 ? undefined : dryRun ? 'dry' : verifyStep(args.path),
    )
    return result
  }
}
