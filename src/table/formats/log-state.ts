// Finds the records that count in a table whose readers follow a log.
import { DamageError } from '../../common/errors.js'
import { State } from '../state/chain.js'
import { type Changes, type Descriptor, isCopy, Key, type TableSettings } from '../state/entries.js'
import type { Loaded, Records, StoredRecord } from '../state/records.js'

/** What readers follow. */
export interface TableLog {
  /** Below 0 while there is no table. */
  readonly version: number
  /** The number of the record that it names. */
  readonly record: number | undefined
  /** The files of rows, by their paths on the store. */
  readonly files: ReadonlyMap<string, unknown>
  /** A text that changes with its columns. */
  readonly columnsText: string | undefined
  /** What it asks of its readers or writers that is not done here, in words. */
  readonly unmetNeed: string | undefined
  /** The first entry since our last that changed rows, in words. */
  readonly externalChange?: string
  /** Takes in the entries that others have added. */
  catchUp(): Promise<void>
}

/** A log with the records that count with it, and the changes that their state needs. */
export interface Committed<Log extends TableLog> {
  log: Log
  loaded: Loaded
  corrections: Changes
}

/**
 * For a log that has lost commits, as after its last entry was overwritten. A snapshot or a mirror can get all rows
 * again, so it keeps the latest state with its rules, and forgets only its files.
 */
function withoutFiles(loaded: Loaded): Settled {
  const paths = [...new State(loaded.records).entries(Key.file)].map(([path]) => path)
  return { loaded, corrections: new Map(paths.map(path => [Key.file + path, null])) }
}

/** Whether the latest state has rows that the source may no longer have. */
function keepsRows({ records }: Loaded): boolean {
  const kind = new State(records).get<Descriptor>(Key.descriptor)?.kind
  return kind !== undefined && !isCopy(kind)
}

/** For a folder without a log. Its rules about personal data still hold, though no commit that recorded them does. */
async function rulesWithoutLog(records: Records, loaded: Loaded): Promise<Changes> {
  const isLatest = loaded.last === (loaded.records.at(-1)?.number ?? 0)
  const latest = new State(isLatest ? [] : (await records.load()).records)
  const { redactions, redacted, plainColumns } = latest.get<TableSettings>(Key.settings) ?? {}
  const rules: Changes = new Map().set(Key.settings, { redactions, redacted, plainColumns })
  return redactions ? rules.set(Key.lineage, latest.get(Key.lineage) ?? null) : new Map()
}

/** What the records say about a log. */
interface Match {
  /** Those up to the one that the log names. */
  loaded: Loaded | DamageError
  /** The same if there is such a one, or no log to name any. */
  found?: Loaded
  /** The highest number that the records know the log to have had, and the highest that they have offered it. */
  confirmed: number
  offered: number
}

type Settled = Omit<Committed<TableLog>, 'log'>

async function matchRecords(records: Records, { record: named, version }: TableLog): Promise<Match> {
  let [confirmed, offered] = [0, 0]
  const counts = ({ number, awaitsLog, logged }: StoredRecord): boolean => {
    confirmed = Math.max(confirmed, logged ?? 0)
    offered = Math.max(offered, confirmed, awaitsLog ? number : 0)
    return awaitsLog ? number === named : logged === named
  }
  const loaded = await records
    .load(counts)
    .catch(error => (error instanceof DamageError ? error : Promise.reject(error)))
  const isFound = !(loaded instanceof DamageError) && (version < 0 || loaded.records.length > 0)
  return { loaded, found: isFound ? loaded : undefined, confirmed, offered }
}

async function withRules(records: Records, log: TableLog, loaded: Loaded): Promise<Settled> {
  return { loaded, corrections: log.version < 0 ? await rulesWithoutLog(records, loaded) : new Map() }
}

/** The state to go on from where the log and the records disagree. It fails if that could lose rows, rules or erasures. */
async function reconcile(records: Records, log: TableLog, { loaded, found, offered }: Match): Promise<Settled> {
  if (loaded instanceof DamageError) throw loaded
  const hasLog = log.version >= 0
  const [isStateLost, isForeign] = [loaded.last === 0, hasLog && log.record === undefined]
  if (isStateLost || isForeign) return { loaded, corrections: new Map() }
  if (!found && offered < log.record!) throw records.outdated()
  const latest = await records.load()
  if (keepsRows(latest)) throw records.aheadOfLog(hasLog)
  return found && !hasLog ? withRules(records, log, found) : withoutFiles(latest)
}

/** There are no records if the state has been lost. */
export async function loadCommitted<Log extends TableLog>(
  records: Records,
  readLog: () => Promise<Log>,
): Promise<Committed<Log>> {
  for (let log = await readLog(); ;) {
    const [named, match] = [log.record, await matchRecords(records, log)]
    if (match.found && match.confirmed <= (named ?? 0)) return { log, ...(await withRules(records, log, match.found)) }
    // a living writer removes records once the log names a later one, so this is a fault only if it still names this
    log = await readLog()
    if (log.record === named) return { log, ...(await reconcile(records, log, match)) }
  }
}

/** A log with its state, for a reader. */
export async function readCommitted<Log extends TableLog>(
  records: Records,
  readLog: () => Promise<Log>,
): Promise<[Log, State]> {
  const { log, loaded, corrections } = await loadCommitted(records, readLog)
  const state = new State(loaded.records, loaded.backups)
  state.apply(corrections)
  return [log, state]
}

export const externalChangeMessage = (change: string, place: string): string =>
  `Another engine has ${change} of ${place}, so rows could be lost or repeated from here on. Export to another output.`
