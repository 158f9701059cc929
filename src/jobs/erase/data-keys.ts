// A key of JSON can be personal data itself, and it names a column in every footer.
import { identifier } from '../../parquet/sql.js'
import { type Column, sourceNameOf } from '../../schema/column.js'
import { roleIn } from '../../schema/event-columns.js'
import { entryOf } from '../../schema/exact.js'
import { looksLikeData } from '../../schema/name-patterns.js'
import { type Condition, predicatesIn } from './condition.js'
import type { Matches } from './matches.js'

/**
 * The columns that no row but the matches has a value in, and whose keys look like data or are a value of the condition.
 * Any other empty column stays, since readers' queries may name it.
 */
export async function emptiedDataKeys(matches: Matches, schema: Column[], condition: Condition): Promise<Column[]> {
  const values = predicatesIn(condition).flatMap(({ equality }) => equality?.constants.map(({ text }) => text) ?? [])
  const nullKeys = new Set(matches.files.flatMap(({ footer }) => footer?.nullKeys ?? []))
  const candidates = schema.filter(column => {
    const key = sourceNameOf(column)
    return !column.role && !nullKeys.has(key) && (looksLikeData(key) || values.includes(key))
  })
  if (candidates.length === 0 || matches.files.some(({ footer }) => !footer)) return []
  const exact = roleIn(schema, 'exact')
  const hasValue = await matches.amongOthers(
    candidates.map(
      ({ name }) => `${identifier(name)} IS NOT NULL${exact ? ` OR ${entryOf(exact, name)} IS NOT NULL` : ''}`,
    ),
  )
  const emptied = candidates.filter((_, index) => !hasValue[index])
  // Parquet has no file without a column
  return emptied.length < schema.length ? emptied : []
}
