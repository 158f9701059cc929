// The tables of an output that have held rows of the same table of a database: under a former name, or as its partition.
import { listed } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Runtime } from '../../run/runtime.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { isEmptied, readRelated, type Stored } from '../../stored/find.js'
import { idOf } from '../../table/erasures.js'
import { liveColumns } from '../../table/identity.js'
import { isOriginal, type Siblings } from '../../table/siblings.js'
import { type Target, Unsearchable } from './matches.js'
import { TableTarget } from './table.js'

const isSameTable = (a: Stored, b: Stored): boolean =>
  a.table!.lineage!.oid !== 0 && idOf(a.table!.lineage) === idOf(b.table!.lineage)

export class Relatives {
  /** `all` are the outputs to search, and `links` pair each table with those that had its rows before. */
  private constructor(
    readonly all: Stored[],
    private readonly links: { later: Stored; earlier: Stored }[],
    private readonly outside: Set<Stored>,
  ) {}

  /** Adds to some outputs the tables beside them that they are related to. A user's copy of a table has none. */
  static async of(runtime: Runtime, named: Stored[]): Promise<Relatives> {
    const byFolder = new Map(named.map(stored => [stored.table?.folder, stored]))
    const [all, outside, siblings] = [[...named], new Set<Stored>(), new Map<string, Siblings>()]
    const links = await mapSettled(named, 1, async later => {
      const related = later.table && isOriginal(later.table) ? await readRelated(runtime, later.table, siblings) : []
      return related
        .filter(each => each.table!.lineage && !isEmptied(each))
        .map(found => {
          const earlier = byFolder.get(found.table!.folder) ?? found
          if (earlier === found) all.push(found)
          if (earlier === found && !isSameTable(later, found)) outside.add(found)
          byFolder.set(found.table!.folder, earlier)
          return { later, earlier }
        })
    })
    return new Relatives(all, links.flat(), outside)
  }

  /** Whether a table was not named and has rows of its own, so that it may only be searched. */
  isOutside(stored: Stored): boolean {
    return this.outside.has(stored)
  }

  /** The columns that a table has had since it was renamed. */
  successorsOf(stored: Stored): Column[] {
    return this.links.flatMap(({ later, earlier }) =>
      earlier === stored && isSameTable(later, stored) ? later.table!.schema : [],
    )
  }

  /** Adds to a target the rows that are erased from its relatives. It fails if it may have others under a renamed column. */
  async extend(stored: Stored, target: Target, targets: Map<Stored, Target>): Promise<void> {
    for (const { later, earlier } of this.links) {
      const other = later === stored ? earlier : earlier === stored ? later : undefined
      const theirs = other && targets.get(other)
      if (!(target instanceof TableTarget && theirs instanceof TableTarget)) continue
      await target.addRowsOf(theirs)
      if (stored !== earlier || isSameTable(later, earlier) || !target.lacking || theirs.lacking) continue
      const names = liveColumns(later.table!).map(sourceNameOf)
      const own = liveColumns(stored.table!)
        .map(sourceNameOf)
        .filter(name => !names.includes(name))
      if (own.length > 0 && stored.files.length > 0)
        throw new Unsearchable(
          `It has had rows of ${later.place}, and may have ${listed(target.lacking)} as ${listed(own)}. Add that to the condition, with OR.`,
        )
    }
  }
}
