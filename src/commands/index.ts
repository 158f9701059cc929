import ExportParquet from './events.js'
import PostgresSnapshot from './snapshot.js'

export const COMMANDS = {
  'export-parquet': ExportParquet,
  'export-parquet:postgres:snapshot': PostgresSnapshot,
}
