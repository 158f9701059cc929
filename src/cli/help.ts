import { Help } from '@oclif/core'

/** Help for the standalone command, whose name is also the first word of every command id. */
export default class StandaloneHelp extends Help {
  protected override log(...lines: string[]): void {
    super.log(...lines.map(line => line.replaceAll('export-parquet export-parquet', 'export-parquet')))
  }
}
