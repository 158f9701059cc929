import Cat from './cat.js'
import Compact from './compact.js'
import Erase from './erase.js'
import ExportParquet from './events.js'
import Inspect from './inspect.js'
import PostgresMirror from './mirror.js'
import PostgresPurge from './purge.js'
import PostgresRestore from './restore.js'
import PostgresSnapshot from './snapshot.js'
import PostgresSync from './sync.js'
import Verify from './verify.js'

export const COMMANDS = {
  'export-parquet': ExportParquet,
  'export-parquet:cat': Cat,
  'export-parquet:compact': Compact,
  'export-parquet:erase': Erase,
  'export-parquet:inspect': Inspect,
  'export-parquet:postgres:mirror': PostgresMirror,
  'export-parquet:postgres:purge': PostgresPurge,
  'export-parquet:postgres:restore': PostgresRestore,
  'export-parquet:postgres:snapshot': PostgresSnapshot,
  'export-parquet:postgres:sync': PostgresSync,
  'export-parquet:verify': Verify,
}
