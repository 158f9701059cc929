import { type Column, sourceNameOf, UNTYPED } from '../schema/column.js'
import { inferType, takesUnixTimes } from '../schema/infer.js'
import { Kind } from '../schema/kinds.js'
import { idOf } from './columns.js'
import type { Observed } from '../sources/json/scan/observed.js'
import type { ColumnId } from '../sources/json/scan/task.js'
import type { TypeRules } from './widen.js'

export interface Cause {
  name: string
  /** The value that forced the last change, as JSON text. */
  text: string
  /** The row of the value that forced the first. */
  firstRow: number
}

/** For each column whose type has changed, why. */
export function causesOf(
  before: Column[],
  planned: Column[],
  observed: Map<ColumnId, Observed>,
  { unixTimestamps }: TypeRules,
): Cause[] {
  const earlier = new Map(before.map(column => [column.name, column]))
  return planned.flatMap((column): Cause[] => {
    const old = earlier.get(column.name)
    if (column.role || column.chosen || old?.type === column.type) return []
    const typeOf = (kinds: number): string =>
      inferType(kinds, takesUnixTimes(sourceNameOf(column), unixTimestamps)).type.replace('JSON', 'VARCHAR')
    let kinds = old?.kinds ?? 0
    let cause: Cause | undefined
    for (const { kind, text, row } of observed.get(idOf(column)!)?.examples ?? []) {
      const [from, to] = [typeOf(kinds), typeOf((kinds |= kind))]
      // a column's first value counts only if it is a number or a time that had to become text
      const isUnexpected = to === 'VARCHAR' && !(kind & (Kind.text | Kind.nested))
      if (from !== to && (from !== UNTYPED || isUnexpected))
        cause = { name: column.name, text, firstRow: cause?.firstRow ?? row }
    }
    return cause ? [cause] : []
  })
}
