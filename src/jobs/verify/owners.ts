// Tells which tables of a database each output answers for.
import { groupBy } from '../../common/tasks.js'
import { type Hierarchy, labelOf, type Relation } from '../../sources/postgres/tables.js'
import { parentOf } from '../../store/store.js'
import { type Stored, tableNameOf } from '../../stored/find.js'

/** Outputs that one export has written lie in one folder and are of one kind. */
const exportOf = ({ kind, table }: Stored): string => `${kind} ${parentOf(table!.folder)}`

export class Owners {
  private readonly tables: Map<Stored, Relation> = new Map()
  readonly successors: Map<Stored, Stored> = new Map()
  private readonly outputs: Map<Relation, [Stored, Relation][]>

  constructor(
    private readonly hierarchy: Hierarchy,
    private readonly origin: string,
    all: Stored[],
  ) {
    const { tables } = this
    const byLabel = new Map([...hierarchy.byOid.values()].map(relation => [labelOf(relation), relation]))
    const named = new Set(all.map(stored => `${exportOf(stored)} ${labelOf(tableNameOf(stored))}`))
    for (const stored of all.filter(({ table }) => table!.sourceTable?.query === undefined)) {
      const { lineage } = stored.table!
      const renamed = lineage?.origin === origin ? hierarchy.byOid.get(lineage.oid) : undefined
      const isFree = renamed && !named.has(`${exportOf(stored)} ${labelOf(renamed)}`)
      const table = byLabel.get(labelOf(tableNameOf(stored))) ?? (isFree ? renamed : undefined)
      if (table) tables.set(stored, table)
    }
    this.outputs = groupBy(tables, ([, table]) => table)
  }

  tableOf(stored: Stored): Relation | undefined {
    return this.successors.has(stored) ? undefined : this.tables.get(stored)
  }

  /** A table that has been attached as a partition goes on in its parent's output, if that parent is asked for. */
  followAttached(wanted: Set<Relation>): void {
    const taken = new Map([...this.tables.keys()].map(stored => [stored, new Set(this.recorded(stored, 'members'))]))
    for (const [stored, table] of this.tables) {
      const parents = table.isPartition ? this.hierarchy.ancestors(table).filter(each => wanted.has(each)) : []
      const successor = parents
        .flatMap(parent => this.outputsOf(parent))
        .find(other => exportOf(other) === exportOf(stored) && taken.get(other)!.has(table))
      if (successor) this.successors.set(stored, successor)
    }
  }

  outputsOf(table: Relation): Stored[] {
    return (this.outputs.get(table) ?? []).flatMap(([stored]) => (this.successors.has(stored) ? [] : stored))
  }

  /** The tables that an output has taken rows of, and that are no descendants of its table any more. */
  detachedFrom(stored: Stored): Relation[] {
    const table = this.tableOf(stored)
    if (!table) return []
    const family = new Set(this.hierarchy.family(table))
    const earlier = [...this.recorded(stored, 'members'), ...this.recorded(stored, 'former')]
    return [...new Set(earlier.filter(each => !family.has(each)).flatMap(this.hierarchy.family))].filter(
      each => !family.has(each),
    )
  }

  /** The tables whose rows an output must hold: those that it took last time, and those for which there is no nearer one. */
  membersOf(stored: Stored, wanted: Set<Relation>): Relation[] {
    const table = this.tableOf(stored)
    if (!table) return []
    const { ancestors, family } = this.hierarchy
    const above = new Set([table, ...ancestors(table)])
    const hasOther = (member: Relation): boolean =>
      [member, ...ancestors(member)].some(each => !above.has(each) && this.outputsOf(each).length > 0)
    const taken = new Set(wanted.has(table) ? this.recorded(stored, 'members') : [])
    return [
      ...family(table).filter(member => taken.has(member) || !hasOther(member)),
      ...this.detachedFrom(stored).filter(member => !hasOther(member)),
    ]
  }

  /** The tables whose rows an output took in its last run, or only before that, as far as they still exist. */
  recorded({ table }: Stored, which: 'members' | 'former'): Relation[] {
    const { lineage } = table!
    return lineage?.origin === this.origin ? lineage[which].flatMap(oid => this.hierarchy.byOid.get(oid) ?? []) : []
  }
}
