// Tells from a listing which folders hold tables.

/** Where the shards of a backfill meet. */
export const RUNS_FOLDER = '_runs'

/** A commit record, the name of a catalog, or the plan or the work of a run. */
const STATE_MARK = /(?:^|\/)(?:_export\/\d{12}\.json|_catalog\/table\.json|_runs\/\d{6}[^/]*\.(?:json|work))$/
/** What tells a table where those have been lost: a snapshot's manifest, or an entry of a format's log. */
const OTHER_MARK = /(?:^|\/)(?:_manifest\.json|_delta_log\/[^/]+|metadata\/[^/]+\.metadata\.json)$/
const TABLE_MARK = new RegExp(`${STATE_MARK.source}|${OTHER_MARK.source}`)

export const isStateMark = (path: string): boolean => STATE_MARK.test(path)

export const isParquet = (path: string): boolean => /\.(parquet|parq|pq)$/i.test(path)

/** The folders of the tables that some paths lead into, sorted. */
export function tableFoldersAmong(paths: string[]): string[] {
  return [...new Set(paths.filter(path => TABLE_MARK.test(path)).map(path => path.replace(TABLE_MARK, '')))].sort()
}
