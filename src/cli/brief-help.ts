// What `-h` prints: one screen with a command's purpose, its examples and the flags that most runs need.
import { type Command, Help, type Interfaces } from '@oclif/core'

import { programOf } from './next-step.js'

const PURPOSE = 'Gets Flowcore events, JSON and PostgreSQL into Parquet, and proves the copy.'
const COMMANDS_BY_TASK: Record<string, [string, string][]> = {
  EXPORT: [
    ['SOURCE...', 'JSON files, or the URL of a Flowcore stream'],
    ['postgres snapshot', 'A database as of one moment'],
    ['postgres sync', 'An archive, which keeps deleted rows'],
    ['postgres mirror', 'Delta or Iceberg tables that equal a database'],
  ],
  'PROVE AND DELETE': [
    ['verify', 'Compare an export with its source'],
    ['postgres purge', 'Delete the rows that an archive is proved to hold'],
    ['postgres restore', 'Load them back'],
  ],
  'READ AND TIDY': [
    ['inspect, cat', 'Show what an export holds, or its rows'],
    ['compact, erase', 'Merge small files, or remove rows for good'],
  ],
}
const COMMAND_WIDTH = 17

type Described = Pick<Command.Class, 'id' | 'summary' | 'args' | 'flags' | 'examples'> & { usualFlags: string[] }

function flagRow(name: string, flag: Command.Flag.Any): [string, string] {
  const [firstSentence] = flag.summary!.split(/(?<=\.) /)
  const choices = flag.type === 'option' && flag.options ? ` One of ${flag.options.join(', ')}.` : ''
  return [`${flag.char ? `-${flag.char},` : '   '} --${name}`, firstSentence + choices]
}

export function briefHelp(
  config: Interfaces.Config,
  { id, summary, args, flags, examples, usualFlags }: Described,
): string {
  const [help, program] = [new Help(config), programOf(config.bin)]
  const own = [program, ...id.split(':').slice(1)].join(' ')
  const list = (title: string, rows: [string, string][]): string =>
    `${title}\n${help.indent(help.renderList(rows, { indentation: 2 }))}`
  const words = Object.entries(args).map(([name, { required }]) =>
    required ? name.toUpperCase() : `[${name.toUpperCase()}]`,
  )
  const opening =
    own === program
      ? [
          PURPOSE,
          ...Object.entries(COMMANDS_BY_TASK).map(([task, rows]) =>
            list(
              task,
              rows.map(([command, what]) => [command.padEnd(COMMAND_WIDTH), what]),
            ),
          ),
        ]
      : [help.wrap(summary!), `USAGE\n  $ ${[own, ...words, '[FLAGS]'].join(' ')}`]
  const shown = (examples as { description: string; command: string }[]).map(
    ({ description, command }) => `  # ${description}\n  $ ${command.replace(/^<%.*%>/, own)}`,
  )
  return [
    ...opening,
    ['EXAMPLES', ...shown].join('\n'),
    list(
      'USUAL FLAGS',
      usualFlags.map(name => flagRow(name, flags[name])),
    ),
    own === program ? 'Each command has its own -h, and --help has every flag.' : '--help has every flag.',
  ].join('\n\n')
}
