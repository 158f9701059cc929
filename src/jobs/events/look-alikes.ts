import { ExportError, listed, quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import { sourceNameOf } from '../../schema/column.js'
import { Kind } from '../../schema/kinds.js'
import { fitsName, lastStepOf, resembledName } from '../../schema/name-patterns.js'
import { namesIn, type Redactions } from '../../schema/redactions.js'
import { MOST_PATHS } from '../../sources/json/redaction-report.js'
import type { TableView } from '../../table/table.js'

/** The user must say what becomes of a key. */
export class LookAlikeError extends ExportError {}

/** Decides on the keys whose names look like ruled ones. They pass in the first run with that rule, and stop any later. */
export class LookAlikes {
  /** The paths that have passed in this run. */
  readonly passed: string[] = []
  /** The names that were ruled before this run. */
  private settled: string[]

  /** `tables` are the output's datasets, and `kept` the paths that pass in any case. */
  constructor(
    private readonly tables: TableView[],
    private readonly kept: string[] = [],
  ) {
    this.settled = tables.flatMap(({ settings }) => namesIn(settings.redactions).map(lastStepOf))
  }

  /** Fails unless all of some paths may be exported. It returns those that have not passed before. */
  admit(met: Set<string>): string[] {
    if (met.size >= MOST_PATHS)
      throw new LookAlikeError(
        `${formatCount(MOST_PATHS, 'key')} or more look like ruled ones, such as ${listed([...met].slice(0, 3))}. Name them by a pattern in --hash-column, --drop-column or --keep-column.`,
      )
    const paths = [...met].filter(path => ![...this.kept, ...this.passed].some(name => fitsName(name, path)))
    const refused = paths.filter(path => resembledName(lastStepOf(path), this.settled) && !this.isExported(path))
    if (refused.length > 0) {
      const [ruled, name] = [resembledName(lastStepOf(refused[0]), this.settled)!, quoted(refused[0])]
      throw new LookAlikeError(
        `The new key ${listed(refused)} looks like ${quoted(ruled)}, which is hashed or dropped, so no event with it was published. Pass --hash-column ${name} or --drop-column ${name} or, to export it as it is, --keep-column ${name}.`,
      )
    }
    this.passed.push(...paths)
    return paths
  }

  /** A live export's first run never ends, so there it is the first commit that counts. */
  settle(rules: Redactions | undefined): void {
    this.settled = namesIn(rules).map(lastStepOf)
  }

  /** Whether a dataset has had text at a path. One of format 2 knows its columns, but not the keys inside them. */
  private isExported(path: string): boolean {
    return this.tables.some(({ schema, settings }) =>
      schema.some(column => {
        const name = sourceNameOf(column)
        if (!settings.plainColumns && path.startsWith(`${name}.`)) return true
        return name === path && column.kinds! & (Kind.strings | Kind.nested)
      }),
    )
  }
}
