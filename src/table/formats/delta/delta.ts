// Delta Lake, whose readers follow `_delta_log`.
import { identifier, literal } from '../../../parquet/sql.js'
import { State } from '../../state/chain.js'
import { Records } from '../../state/records.js'
import { bigquery, type DdlDialect, type DdlTable, slashed, snowflake, sparkPath, ticked, uploadNote } from '../ddl.js'
import type { TableFormat } from '../format.js'
import { latestView } from '../latest-view.js'
import { loadCommitted } from '../logged.js'
import { DeltaLog } from './log.js'
import { DeltaReader } from './reader.js'
import { DeltaWriter } from './writer.js'

const scan = (place: string): string => `delta_scan(${literal(place)})`

const ATHENA_NOTE = `-- This table needs reader version 3 of Delta Lake. Athena can query that, but its DDL may refuse it.
-- If so, register the folder through the Glue API, with the parameter table_type = DELTA.\n`

/** The log has the columns and partitions, so most engines need only the folder. */
const STATEMENTS: Record<DdlDialect, (table: DdlTable) => string> = {
  duckdb: ({ name, folder }) => `CREATE VIEW ${identifier(name)} AS SELECT * FROM ${scan(folder)};`,
  spark: ({ name, folder }) => `CREATE TABLE ${ticked(name)} USING delta LOCATION ${sparkPath(folder)};`,
  athena: ({ name, folder, columns, hasDeletionVectors }) =>
    (hasDeletionVectors || columns.some(({ type }) => /\bTIMESTAMP\b/.test(type)) ? ATHENA_NOTE : '') +
    `CREATE EXTERNAL TABLE ${ticked(name)} LOCATION ${slashed(`${folder}/`)} TBLPROPERTIES ('table_type' = 'DELTA');`,
  bigquery: ({ name, folder }) => bigquery(name, [`format = 'DELTA_LAKE'`, `uris = [${slashed(folder)}]`]),
  snowflake: table => snowflake(table, ['TABLE_FORMAT = DELTA', 'REFRESH_ON_CREATE = FALSE']),
}

export const DELTA: TableFormat = {
  name: 'delta',
  hasLog: true,
  substitutesTypes: true,
  // Readers take a table's path for a URL, in which % and # have a meaning. `safeName` encodes every =, so no two names meet.
  folderFor: path => path.replaceAll('%', '=').replaceAll('#', '=23'),
  exists: DeltaLog.exists,
  async read(runtime, folder) {
    const records = new Records(runtime.store, folder)
    const { log, loaded, corrections } = await loadCommitted(records, () => DeltaLog.read(runtime, folder))
    const state = new State(loaded.records, loaded.backups)
    state.apply(corrections)
    return new DeltaReader(runtime, folder, log, state)
  },
  open: DeltaWriter.open,
  scan,
  ddl: (dialect, table) =>
    uploadNote(dialect, table) +
    STATEMENTS[dialect](table) +
    latestView(dialect, table, option => `delta_scan(${literal(table.folder)}, ${option})`),
}
