import { Args, type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { MANY } from '../cli/flags.js'
import { PASSWORD_HELP, postgresFlags, postgresOptions, urlArgument } from '../cli/postgres-flags.js'
import { snapshotLines, tableStep } from '../cli/summary.js'
import { quoted, UsageError } from '../common/errors.js'
import type { SnapshotResult } from '../jobs/database/snapshot/snapshot.js'

const MODES = ['default', 'partitioned', 'hypertable'] as const

function namedQueries(pairs: string[] = []): Record<string, string> {
  const queries = new Map<string, string>()
  for (const pair of pairs) {
    const [, name, sql] = /^\s*([^=\s]+)\s*=(.+)$/s.exec(pair) ?? []
    if (!name)
      throw new UsageError(
        `--query takes NAME=SQL, such as "big=SELECT * FROM orders WHERE total > 100", not ${quoted(pair)}.`,
      )
    if (queries.has(name)) throw new UsageError(`Two queries are named ${quoted(name)}. Give each its own name.`)
    queries.set(name, sql)
  }
  return Object.fromEntries(queries)
}

export default class PostgresSnapshot extends BaseCommand {
  static override summary: string = 'Write one consistent copy of PostgreSQL tables.'
  static override description: string = `All tables and chunks see one snapshot, and nothing becomes visible until every table has been read. ${PASSWORD_HELP}`

  static override usualFlags: string[] = [
    'output-dir',
    'table',
    'where',
    'overwrite',
    'format',
    'hash-column',
    'dry-run',
  ]
  static override examples: Command.Example[] = [
    { description: 'Every table of the public schema', command: '<%= config.bin %> <%= command.id %> -o shop' },
    {
      description: 'Part of one table, to S3',
      command: `<%= config.bin %> <%= command.id %> --table orders --where "total > 0" -o s3://lake/shop`,
    },
  ]

  static override args = {
    mode: Args.string({
      ignoreStdin: true,
      description: `One of ${MODES.join(', ')}. It can be left out, also before a URL: the catalog tells what each table is`,
    }),
    url: urlArgument,
  }

  static override flags = {
    ...postgresFlags,
    schema: Flags.string({ ...MANY, summary: 'A schema to export. Default: public.' }),
    query: Flags.string({
      ...MANY,
      helpValue: 'NAME=SQL',
      summary: `Export a query's result. Tables are then exported only if --table or --schema names them.`,
    }),
    where: Flags.string({ helpValue: '<sql>', summary: 'Export only the rows that meet this condition.' }),
    overwrite: Flags.boolean({ summary: 'Replace a finished export.' }),
    prune: Flags.boolean({ summary: 'Remove the earlier exports of tables that have been dropped or renamed.' }),
    'snapshot-id': Flags.string({ summary: `Join a snapshot exported elsewhere, such as a replication slot's.` }),
    'partition-column': Flags.string({
      helpGroup: 'TUNING',
      summary: 'Split by this numeric or temporal column instead of by pages.',
    }),
    bucket: Flags.string({
      helpGroup: 'S3',
      exclusive: ['output-dir'],
      summary: 'With --file-path, another way to write -o s3://bucket/path.',
    }),
    'file-path': Flags.string({
      helpGroup: 'S3',
      dependsOn: ['bucket'],
      summary: 'The path in the bucket. A single table goes straight under it.',
    }),
  }

  async run(): Promise<SnapshotResult> {
    const { args, flags: parsed } = await this.parse(PostgresSnapshot)
    const flags = this.withLists(parsed)
    const mode = MODES.find(each => each === args.mode)
    if (!mode && args.url)
      throw new UsageError(
        `There is one argument too many. Put a URL or a value that holds * or a space in quotes. See --help.`,
      )
    const { runSnapshot } = await import('../jobs/database/snapshot/snapshot.js')
    const { schema: schemas, overwrite, bucket, 'file-path': path } = flags
    const progress = await this.startReporting(flags['log-level'], false)
    const url = mode ? args.url : args.mode
    const outputDir = bucket === undefined ? flags['output-dir'] : `s3://${bucket}/${path ?? ''}`
    const result = await runSnapshot(
      {
        ...postgresOptions(flags, url),
        outputDir,
        mode,
        schemas,
        where: this.byTable('where', flags.where),
        overwrite,
        prune: flags.prune,
        queries: namedQueries(flags.query),
        progress,
        snapshotId: flags['snapshot-id'],
        partitionColumn: this.byTable('partition-column', flags['partition-column']),
        flat: path !== undefined,
        signal: this.signal,
      },
      this.logger,
    )
    const isDry = flags['dry-run']
    // a bare name means the table in `public` or `--schema` here, and one in any schema to `verify`
    const isByName = flags.table ?? (flags.query && !schemas)
    const scope = { ...flags, 'output-dir': outputDir, table: isByName ? result.tables.map(({ table }) => table) : [] }
    this.summarize(snapshotLines(result, isDry), isDry ? 'dry' : tableStep(result, scope, url))
    return result
  }
}
