// Where the ledger of an output's input files is stored: in its one dataset or, under `--split`, in a state of its own.
import { mapSettled } from '../common/tasks.js'
import type { Runtime } from '../run/runtime.js'
import { Ledger } from '../sources/json/input/ledger.js'
import { joinKey, pathIn } from '../store/store.js'
import { readTable } from '../table/open.js'
import { Key } from '../table/state/entries.js'
import type { TableView } from '../table/table.js'

export const INPUTS_FOLDER = '_inputs'
/** The key of the position with a ledger's header, and what starts those of its entries, one for each input file. */
export const HEADER = 'inputs'
export const ENTRY = 'input '
/** The key under which a dataset of `--split` records the id of the ledger that feeds it. */
export const FED_BY = 'fedBy'

export interface Header {
  id: string
  /** A digest of the rules about personal data. The ledger's digests were made for those. */
  rules: string
  /** Where `--exclude` was recorded before tables had an entry for that. It is only read. */
  excluded?: string[]
  /** Under `--split`, the least version of each dataset that has the rows which the ledger counts as taken. */
  versions?: Record<string, number>
}

export function storedLedger(home: TableView): Ledger | undefined {
  const header = home.position<Header>(HEADER)
  return header && new Ledger(header.id, home.entries(Key.position + ENTRY))
}

/** The states that have the ledgers of `--split`, one for each shard that has ever run. */
export async function shardStates(runtime: Runtime): Promise<TableView[]> {
  const folder = joinKey(runtime.root, INPUTS_FOLDER)
  return mapSettled(await runtime.store.folders(folder), 8, name => readTable(runtime, joinKey(folder, name)))
}

/** The last `--exclude` of the runs whose ledger a table has. */
export const excludedInputsOf = (home: TableView): string[] =>
  home.position<Header>(HEADER)?.excluded ?? home.excluded.map(({ name }) => name)

/** The ledgers that record which input files some datasets have read. There are none if a dataset lacks one, or is older than that says. */
export async function ledgersOf(tables: TableView[]): Promise<Ledger[]> {
  const [{ runtime }] = tables
  const shards = await shardStates(runtime)
  const hasFed = (table: TableView, { id, versions }: Header): boolean =>
    id === table.position(FED_BY) && table.version >= (versions?.[pathIn(runtime.root, table.folder)] ?? Infinity)
  const homes = tables.map(table =>
    table.position(HEADER)
      ? table
      : shards.find(shard => shard.position(HEADER) && hasFed(table, shard.position(HEADER)!)),
  )
  return homes.every(home => home !== undefined) ? [...new Set(homes)].map(home => storedLedger(home)!) : []
}
