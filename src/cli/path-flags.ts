import { Args, Flags } from '@oclif/core'

export const pathArgs = {
  path: Args.string({
    required: true,
    ignoreStdin: true,
    description:
      'A Parquet file, a dataset, a snapshot, an archive or a mirror, or a folder of those. On disk, or s3://bucket/prefix',
  }),
}

/** An example for a command's help, given its arguments. */
export const example = (description: string, words: string): { description: string; command: string } => ({
  description,
  command: `<%= config.bin %> <%= command.id %> ${words}`,
})

export const allowMissingFilesFlag = Flags.boolean({ summary: 'Go on without files that have been deleted for good.' })
