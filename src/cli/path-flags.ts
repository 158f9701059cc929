import { Args, Flags } from '@oclif/core'

import { baseFlags } from './flags.js'

export const pathArgs = {
  path: Args.string({
    required: true,
    ignoreStdin: true,
    description:
      'A Parquet file, a dataset, a snapshot or an archive, or a folder of those. On disk, or s3://bucket/prefix',
  }),
}

/** The flags of every command that takes a PATH. */
export const pathFlags = {
  ...baseFlags,
  json: Flags.boolean({ char: 'j', helpGroup: 'GLOBAL', summary: 'Print the result as JSON on stdout.' }),
}

/** An example for a command's help, given its arguments. */
export const example = (description: string, words: string): { description: string; command: string } => ({
  description,
  command: `<%= config.bin %> <%= command.id %> ${words}`,
})
