import { Help } from '@oclif/core'

/** Help for the standalone command. Its name is also the first word of each command id, and must not show twice. */
export default class StandaloneHelp extends Help {
  protected override log(...lines: string[]): void {
    super.log(...lines.map(line => line.replaceAll('export-parquet export-parquet', 'export-parquet')))
  }
}
