// Runs a mirror's cycles with a replication slot, from its creation to its removal.
import { listed, OutageError, quoted } from '../../../common/errors.js'
import type { Logger } from '../../../monitor/logger.js'
import { originOf } from '../../../sources/postgres/database-id.js'
import type { Access } from '../../../sources/postgres/options.js'
import { Session } from '../../../sources/postgres/session.js'
import { Slot } from '../../../sources/postgres/slot/slot.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { joinKey } from '../../../store/store.js'
import { openTable } from '../../../table/open.js'
import type { Table } from '../../../table/table.js'
import type { Cycle } from '../cycle.js'
import type { FoundTable } from '../discover.js'
import { SlotFollower } from './slot-follower.js'
import { type MirrorCycle, updateMirror } from './update.js'

const SLOTS_FOLDER = '_slots'

export class SlotMirror {
  private state?: Table

  constructor(
    private readonly name: string,
    private readonly publication?: string,
  ) {}

  /** Brings the tables up to date, by the keys that the slot has for those that it can follow. */
  async update(cycle: Cycle, sources: FoundTable[], shared: MirrorCycle): Promise<void> {
    const { log, result, run } = cycle
    const { runtime } = run
    const control = await cycle.connect()
    const slot = new Slot(control, this.name, this.publication)
    try {
      this.state ??= await openTable(runtime, joinKey(runtime.root, SLOTS_FOLDER, this.name), {})
      const follower = new SlotFollower(slot, this.state, `${originOf(cycle.found.database)} ${shared.timeline}`, log)
      const followed = new Set(await follower.prepare(await cycle.session(), sources))
      const compared = sources.filter(source => !followed.has(source)).map(labelOf)
      const them = compared.length > 1 ? 'them' : 'it'
      if (compared.length > 0)
        run.sayOnce(log, 'info', `The slot cannot follow ${listed(compared)}, so each cycle compares ${them}.`)
      await cycle.update(
        [sources],
        async update => {
          const done = await updateMirror(update, { ...shared, keys: follower.keysOf(update.source, update.table) })
          follower.finished(update.source, update.table)
          return done
        },
        { onSnapshot: (session, described) => follower.read(session, described) },
      )
      // after an outage or a stop the slot stays where it is, so that the next cycle can use it and need not compare
      const isCutShort =
        cycle.left > 0 || runtime.signal.aborted || result.failures.some(error => error instanceof OutageError)
      if (!isCutShort) await follower.confirm()
      run.status.heldWalBytes = (await slot.state())?.heldBytes
    } finally {
      control.close()
      const hasStarted = result.tables.length > 0 || (sources.length === 0 && result.failures.length === 0)
      // a slot that nobody reads would keep the server's log for good
      if (!hasStarted && (slot.created.slot || slot.created.publication))
        await this.drop(run.settings, log, new AbortController().signal, slot.created).catch(() =>
          log.warn(`The slot ${quoted(this.name)} keeps the server's log. Run again, or remove it with --drop-slot.`),
        )
    }
  }

  /** Removes the slot and its own publication, or `only` one of them, and names those that were there. */
  async drop(access: Access, log: Logger, signal: AbortSignal, only?: Slot['created']): Promise<string[]> {
    const session = await Session.open(access.connection, { ...access, inUtc: true, log }, signal)
    return new Slot(session, this.name, this.publication).drop(only).finally(() => session.close())
  }

  /** Forgets its state, since another run may have changed that. */
  forget(): void {
    this.state = undefined
  }
}
