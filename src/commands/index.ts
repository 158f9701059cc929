import ExportParquet from './events.js'

export const COMMANDS = {
  'export-parquet': ExportParquet,
}
