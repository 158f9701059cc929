import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { adapted, baseFlags, DURATION, MANY, s3Options, TIME } from '../cli/flags.js'
import { example, pathArgs } from '../cli/path-flags.js'
import { databaseFlags, databaseOptions } from '../cli/postgres-flags.js'
import type { VerifyResult } from '../jobs/verify/verdict.js'
import ExportParquet from './events.js'

const { records, carry, dialect, encoding, profile, retries } = ExportParquet.flags

export default class Verify extends BaseCommand {
  static override summary: string = 'Prove that an export is intact, and that it equals its source.'
  static override description: string = `With --source it accounts for all of the source: every input file, or the rows of every table and the large objects. It exits with 0 if each is in the output or was left out by a flag, and otherwise with 1. Alone, it only checks the files against their own record.`

  static override usualFlags: string[] = ['source', 'table', 'start', 'end', 'where']
  static override examples: Command.Example[] = [
    example('A file against its JSON', 'exports/orders.parquet --source examples/orders.jsonl'),
    example('May last year be deleted?', 'archive --source postgres --table orders -s 2025-01-01 -e 2025-12-31'),
  ]

  static override args = pathArgs
  static override flags = {
    ...baseFlags,
    ...databaseFlags,
    source: Flags.string({ multiple: true, summary: 'A stream URL, JSON inputs, or "postgres" or a connection URL.' }),
    start: Flags.string({ ...TIME, char: 's', summary: 'Check only the rows from this time on.' }),
    end: Flags.string({
      ...TIME,
      char: 'e',
      summary: 'Check only the rows before this time. A bare date includes that day.',
    }),
    where: Flags.string({
      helpValue: '<sql>',
      summary: `Check only the rows that meet this condition, in PostgreSQL's SQL.`,
    }),
    table: Flags.string({ ...MANY, summary: 'Check only this table, as name or schema.name.' }),
    schema: Flags.string({ ...MANY, summary: `Check only this schema. Default: every schema but the system's.` }),
    exclude: Flags.string({
      ...MANY,
      helpValue: '<pattern>',
      summary: 'Leave out these tables, input files or event types.',
    }),
    shard: Flags.string({ helpValue: 'I/N', summary: 'Check only the tables, event types or inputs of this share.' }),
    'allow-row-security': Flags.boolean({ summary: 'Check only the visible rows where row security hides some.' }),
    'accept-new-source': Flags.boolean({ summary: 'Compare with another database or data core than was exported.' }),
    wait: Flags.string({ ...DURATION, default: '3min', summary: 'How long to wait for a running mirror to catch up.' }),
    records,
    carry,
    dialect,
    encoding,
    profile,
    retries: adapted(retries, { summary: 'Retries of a failing request.' }),
  }

  async run(): Promise<VerifyResult> {
    const { args, flags } = await this.parse(Verify)
    const { runVerify } = await import('../jobs/verify/verify.js')
    const { verifyLines } = await import('../cli/stored-summary.js')
    const progress = await this.startReporting(flags['log-level'], false)
    const login = await this.hostLogin(flags.profile)
    const options = {
      ...flags,
      ...databaseOptions(flags),
      tables: flags.table,
      schemas: flags.schema,
      acceptNewSource: flags['accept-new-source'],
      s3: s3Options(flags),
      login,
      progress,
      signal: this.signal,
    }
    const result = await runVerify(args.path, options, this.logger)
    this.summarize(verifyLines(result))
    if (!result.equal) process.exitCode = 1
    return result
  }
}
