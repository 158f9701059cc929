import { type Command, Flags } from '@oclif/core'

import { BaseCommand } from '../cli/base-command.js'
import { MANY, s3Options } from '../cli/flags.js'
import { example, pathArgs, pathFlags } from '../cli/path-flags.js'
import { databaseFlags, databaseOptions } from '../cli/postgres-flags.js'
import { verifyLines } from '../cli/stored-summary.js'
import type { VerifyResult } from '../jobs/verify/report.js'
import ExportParquet from './events.js'

const { records, dialect, encoding, profile } = ExportParquet.flags

export default class Verify extends BaseCommand {
  static override summary: string = 'Prove that an export is intact, and that it equals its source.'
  static override description: string = `Alone, it checks the files against their own record. With --source it compares every value of every row. It exits with 0 if they are equal, and with 1 if not or if it could not finish.`

  static override examples: Command.Example[] = [
    example('A file against its JSON', 'exports/orders.parquet --source examples/orders.jsonl'),
    example('May last year be deleted?', 'archive --source postgres --table orders -s 2025-01-01 -e 2025-12-31'),
  ]

  static override args = pathArgs
  static override flags = {
    ...pathFlags,
    ...databaseFlags,
    source: Flags.string({ multiple: true, summary: 'A stream URL, JSON inputs, or "postgres" or a connection URL.' }),
    start: Flags.string({ char: 's', summary: 'Check only the rows from this time on.' }),
    end: Flags.string({ char: 'e', summary: 'Check only the rows before this time. A bare date includes that day.' }),
    table: Flags.string({ ...MANY, summary: 'Check only this table, as name or schema.name.' }),
    records,
    dialect,
    encoding,
    profile,
  }

  async run(): Promise<VerifyResult> {
    const { args, flags } = await this.parse(Verify)
    const { runVerify } = await import('../jobs/verify/verify.js')
    const progress = await this.startReporting(flags['log-level'], false)
    const login = await this.hostLogin(flags.profile)
    const options = {
      ...flags,
      ...databaseOptions(flags),
      tables: flags.table,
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
