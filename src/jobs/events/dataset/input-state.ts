// Stores the ledger of an output's input files, in step with the rows that they have given.
import { hash } from 'node:crypto'
import { isDeepStrictEqual } from 'node:util'

import { mapSettled } from '../../../common/tasks.js'
import type { Inputs } from '../../../sources/json/input/files.js'
import { Ledger, newLedgerId } from '../../../sources/json/input/ledger.js'
import { joinKey, pathIn } from '../../../store/store.js'
import type { EventSettings } from '../../../stored/events.js'
import {
  ENTRY,
  excludedInputsOf,
  FED_BY,
  type Header,
  HEADER,
  INPUTS_FOLDER,
  shardStates,
  storedLedger,
} from '../../../stored/ledgers.js'
import { asExcluded } from '../../../table/exclusions.js'
import { openTable } from '../../../table/open.js'
import { Key } from '../../../table/state/entries.js'
import type { Table, TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import type { EventRun } from '../run.js'
import { checkStillExcluded } from '../still-excluded.js'
import { keepRules } from './remembered.js'

/** Whether some datasets have all that a ledger counts as taken, and no other ledger has fed them since. */
function agrees({ id, versions = {} }: Header, byPath: Map<string, TableView>): boolean {
  const hasAll = ([path, version]: [string, number]): boolean =>
    byPath.get(path)?.position(FED_BY) === id && byPath.get(path)!.version >= version
  return (
    Object.entries(versions).every(hasAll) && [...byPath.values()].every(table => (table.position(FED_BY) ?? id) === id)
  )
}

/** Under `--split`, the folder of a shard's ledger. Its state has the rules too, for a run that finds no dataset yet. */
export function inputsFolderOf({ runtime, settings }: EventRun): string {
  return joinKey(runtime.root, INPUTS_FOLDER, settings.shard?.replace('/', '-of-') ?? 'all')
}

export class InputState {
  /** Set until the entries of an earlier ledger have been removed. */
  private isNew: boolean
  private hasNewExclusions: boolean = false

  private constructor(
    readonly ledger: Ledger,
    private readonly header: Header,
    /** The last run's `--exclude`. Each name without `*` has fitted a file, which may be gone since. */
    private excluded: string[],
    private readonly own?: Table,
  ) {
    this.isNew = ledger.logs.size + ledger.places.size === 0
  }

  /** `tables` are the datasets of this run's shard. With `startsOver` every file is read again. */
  static async open(
    run: EventRun,
    tables: TableView[],
    settings: Partial<EventSettings>,
    startsOver: boolean,
  ): Promise<InputState> {
    const [{ runtime }, { redactions }] = [run, settings]
    const own = run.settings.split ? await openTable(runtime, inputsFolderOf(run), {}) : undefined
    const [home, byPath] = [own ?? tables[0], new Map(tables.map(table => [pathIn(runtime.root, table.folder), table]))]
    const rules = redactions
      ? hash('md5', JSON.stringify([redactions.drop.toSorted(), redactions.hash.toSorted()]))
      : ''
    const stored = home.position<Header>(HEADER)
    if (stored?.rules === rules && !startsOver && (!own || agrees(stored, byPath)))
      return new InputState(storedLedger(home)!, { ...stored, excluded: undefined }, excludedInputsOf(home), own)
    // the output may have been shared out otherwise before
    const excluded = [...new Set((own ? await shardStates(runtime) : [home]).flatMap(excludedInputsOf))]
    const id = newLedgerId()
    const state = new InputState(new Ledger(id), { id, rules }, excluded, own)
    if (!own) return state
    await Transaction.run(own, async transaction => {
      keepRules(transaction, settings)
      state.write(transaction, false)
    })
    await mapSettled(
      tables.filter(table => table.position(FED_BY)),
      8,
      async table =>
        Transaction.run(await openTable(runtime, table.folder, { kind: 'dataset' }), async each =>
          each.setPosition(FED_BY, null),
        ),
    )
    return state
  }

  /** Checks `--exclude` against the files that have been found and, unless the run `scans`, against the last. Then records it. */
  noteExclusions(inputs: Inputs, exclude: string[] = [], scans: boolean): void {
    const { excluded } = this
    inputs.exclusions.check(excluded)
    if (!scans) checkStillExcluded(excluded, exclude)
    if (isDeepStrictEqual(excluded, exclude)) return
    this.excluded = exclude
    this.hasNewExclusions = true
  }

  /** Adds to a dataset's commit. `isLast` says that every record which has been read is published with it. */
  addTo(transaction: Transaction, isLast: boolean): void {
    if (this.own) transaction.setPosition(FED_BY, this.ledger.id)
    else this.write(transaction, isLast)
  }

  /** Under `--split`, records which files may have given rows. That must come before those are published. */
  async beforeCommits(): Promise<void> {
    if (this.own && this.ledger.hasChanges) await Transaction.run(this.own, async each => this.write(each, false))
  }

  /** Under `--split`, records how far the files have been taken, once some datasets have published all that they hold. */
  async afterCommits(tables: TableView[]): Promise<void> {
    const { own, header } = this
    if (!own || !(this.ledger.hasChanges || this.hasNewExclusions)) return
    const fed = tables.filter(table => table.position(FED_BY) === header.id)
    const versions = fed.map(({ folder, version }) => [pathIn(own.runtime.root, folder), version])
    header.versions = { ...header.versions, ...Object.fromEntries(versions) }
    await Transaction.run(own, async transaction => this.write(transaction, true))
  }

  private write(transaction: Transaction, isPublished: boolean): void {
    for (const key of this.isNew ? transaction.table.positions(ENTRY).keys() : [])
      transaction.setPosition(ENTRY + key, null)
    this.isNew = this.hasNewExclusions = false
    transaction.set(Key.excluded, asExcluded(this.excluded))
    transaction.setPosition(HEADER, this.header)
    for (const [key, value] of this.ledger.changes(isPublished)) transaction.setPosition(ENTRY + key, value)
  }
}
