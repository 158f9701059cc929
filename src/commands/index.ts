import ExportParquet from './events.js'
import PostgresSnapshot from './snapshot.js'
import PostgresSync from './sync.js'

export const COMMANDS = {
  'export-parquet': ExportParquet,
  'export-parquet:postgres:snapshot': PostgresSnapshot,
  'export-parquet:postgres:sync': PostgresSync,
}
