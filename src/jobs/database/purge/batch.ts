// One transaction of a purge: it proves some rows, follows their keys, and deletes those that may go.
import { ExportError, quoted } from '../../../common/errors.js'
import { groupBy } from '../../../common/tasks.js'
import { allOf } from '../../../sources/postgres/describe.js'
import { checkCondition } from '../../../sources/postgres/probes.js'
import { AddressRange, atAddresses } from '../../../sources/postgres/purge/addresses.js'
import { aliasOf, batchStart, deleteRows, isUnlocked, referencesTo } from '../../../sources/postgres/purge/rows.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import type { Copy } from './copies.js'
import type { Target } from './plan.js'
import type { Reason } from './result.js'
import type { PurgeRun } from './run.js'

/** Far below `deadlock_timeout`, so that in a deadlock it is this transaction that gives up. */
const LOCK_MS = 10

/** A row that is asked for, or one that a key cascades to. */
export interface Row {
  target: Target
  address: number
  copy?: Copy
  isAsked: boolean
  /** Set once it is known to stay. */
  reason?: Reason
}

/** A row that refers to `parent`. It has no `child` if it is not in the batch. */
interface Edge {
  parent: Row
  child?: Row
  cascades: boolean
}

/** Gives a reason to each row that must stay for another's sake. */
function spare(rows: Row[], edges: Edge[]): void {
  const [byChild, byParent] = [groupBy(edges, ({ child }) => child), groupBy(edges, ({ parent }) => parent)]
  for (let staying = [undefined, ...rows.filter(({ reason }) => reason)]; staying.length > 0;) {
    for (const child of staying)
      for (const { parent, cascades } of byChild.get(child) ?? [])
        if (!parent.reason) {
          parent.reason = cascades ? 'children' : 'referenced'
          staying.push(parent)
        }
    // a row that is not asked for goes only with one that is
    const going = new Set(rows.filter(({ isAsked, reason }) => isAsked && !reason))
    for (const row of going) for (const { child, cascades } of byParent.get(row) ?? []) if (cascades) going.add(child!)
    staying = rows.filter(row => !row.reason && !going.has(row))
    for (const row of staying) row!.reason = 'referenced'
  }
}

export class Batch {
  /** Set once it has its locks on tables. A failure before that is no fault of its rows. */
  hasStarted: boolean = false
  private readonly rows: Row[] = []

  constructor(
    private readonly run: PurgeRun,
    private readonly target: Target,
    private readonly addresses: number[],
    private readonly skipsLocked: boolean,
  ) {}

  /** Returns its rows. Those without a reason are gone. */
  async commit(): Promise<Row[]> {
    const { run, target, rows, addresses } = this
    const { session, settings } = run
    const tables = target.links.length > 0 ? [...new Set([target, ...run.cascaded])] : [target]
    const writes = !settings.isDry
    let isGone = false
    try {
      await run.recording({ writes, lockMs: LOCK_MS, first: batchStart(tables, writes) }, async record => {
        await this.start(tables)
        const [alias, range] = [aliasOf(target), AddressRange.of(addresses, session.version)]
        const conditions = [range?.conditionOn(alias) ?? atAddresses(alias, addresses), `(${run.plan.where}) IS TRUE`]
        await this.prove(target, allOf(...conditions, this.skipsLocked ? isUnlocked(target) : undefined)!, true, range)
        if (target.links.length > 0) spare(rows, await this.followKeys())
        const going = rows.filter(({ reason }) => !reason)
        if (!writes || going.length === 0) return
        const deletions = [...groupBy(going, row => row.target)].map(([heap, own]) => ({
          heap,
          addresses: own.map(({ address }) => address),
          range: going.every(({ isAsked }) => isAsked) ? range : undefined,
        }))
        const witness = await deleteRows(
          session,
          deletions,
          run.cascaded.map(({ oid }) => oid),
        )
        const withCopy = going.filter(({ copy }) => copy !== undefined)
        for (const [archive, own] of groupBy(withCopy, row => row.target.archive))
          await record(
            archive,
            own.map(({ copy }) => copy!),
            witness,
          )
      })
      isGone = true
      return rows
    } finally {
      for (const { target: own, copy, reason } of rows)
        if (copy !== undefined && (reason || !isGone)) own.archive.copies.refund(copy)
    }
  }

  private async start(tables: Target[]): Promise<void> {
    const { session, settings } = this.run
    // this takes the locks on the tables that the condition reads
    if (settings.where !== undefined) await checkCondition(session, this.target.rows, settings.where)
    const changed = await this.run.alteredAmong(tables.flatMap(({ table, via }) => [table, via]))
    if (changed)
      throw new ExportError(`${quoted(labelOf(changed))} was altered during the purge. Run sync, and purge again.`)
    this.hasStarted = true
  }

  /** Adds the rows that meet a condition, but not those that only lie between the members of a range. */
  private async prove(target: Target, where: string, isAsked: boolean, range?: AddressRange): Promise<Row[]> {
    const { run, rows } = this
    const first = rows.length
    await target.archive.prove(run.session, target, where, {
      isWanted: address => (range?.has(address) ?? true) && !run.isGone(target.oid, address),
      add(address, copy, isErased) {
        const mayGo = copy !== undefined || (isErased && run.settings.allowOmissions)
        rows.push({ target, address, copy, isAsked, reason: mayGo ? undefined : isErased ? 'erased' : 'unarchived' })
      },
    })
    return rows.slice(first)
  }

  /** Adds the rows that keys cascade to, and returns all references to the rows that may go. */
  private async followKeys(): Promise<Edge[]> {
    const { run } = this
    const keyOf = (table: number, address: number): string => `${table} ${address}`
    const known = new Map(this.rows.map(row => [keyOf(row.target.oid, row.address), row]))
    const found: { parent: Row; child: string; cascades: boolean }[] = []
    const queue = [{ target: this.target, rows: [...this.rows] }]
    for (const { target, rows } of queue) {
      const addresses = rows.flatMap(({ address, reason }) => (reason ? [] : address))
      for (const link of addresses.length > 0 ? target.links : []) {
        const cascades = link.key.onDelete === 'CASCADE'
        const all = await referencesTo(run.session, target, addresses, link)
        const references = all.filter(({ table, address }) => !run.isGone(table, address))
        for (const { parent, table, address } of references)
          found.push({ parent: known.get(keyOf(target.oid, parent))!, child: keyOf(table, address), cascades })
        const fresh = references.filter(({ table, address }) => cascades && !known.has(keyOf(table, address)))
        for (const [oid, own] of groupBy(fresh, ({ table }) => table)) {
          // a partition that has come since has no archive
          const child = run.plan.targets.get(oid)
          if (!child) continue
          const added = await this.prove(
            child,
            atAddresses(
              aliasOf(child),
              own.map(({ address }) => address),
            ),
            false,
          )
          for (const row of added) known.set(keyOf(oid, row.address), row)
          queue.push({ target: child, rows: added })
        }
      }
    }
    return found.map(edge => ({ ...edge, child: known.get(edge.child) }))
  }
}
