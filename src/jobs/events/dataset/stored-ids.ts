// Reads the ids of published events back: from the envelopes or, for a dataset without those, from its files of ids.
import { listed } from '../../../common/errors.js'
import type { Runtime } from '../../../run/runtime.js'
import { fixedSchema, readParquet } from '../../../parquet/sql.js'
import { ROLE_NAMES } from '../../../schema/column.js'
import { withUnnamedTypes } from '../../../table/migration.js'

export const IDS_ENDING = '.ids'

/** The columns `origin` and `id`, from an envelope. Files of ids hold just these. */
export function idColumns(envelope: string): string {
  // DuckDB works out the repeated call once
  const fields = `json_extract(${envelope}, ['$.flowType', '$.eventType', '$.timeBucket', '$.eventId'])`
  const field = (place: number): string =>
    `CASE WHEN starts_with(${fields}[${place}], '"') THEN ${fields}[${place}] ->> '$' ELSE '' END`
  return `json_array(${[1, 2, 3].map(field)})::VARCHAR AS origin, ${field(4)} AS id`
}

/**
 * Reads files of one kind, passing over those that are gone. `idsOf` is called once for each bucket of each file, with
 * the bucket's key, and returns the function that takes its ids.
 */
export async function readIds(
  runtime: Runtime,
  keys: string[],
  idsOf: (origin: string, key: string) => ((id: string) => void) | undefined,
): Promise<void> {
  const holdsIds = keys[0].endsWith(IDS_ENDING)
  const takersOf = (origin: string, key: string): ((id: string) => void)[] => {
    const names = JSON.parse(origin) as string[]
    const spellings = new Set([names, holdsIds ? withUnnamedTypes(names) : names].map(each => JSON.stringify(each)))
    return [...spellings].flatMap(spelling => idsOf(spelling, key) ?? [])
  }
  const engine = await runtime.engine('single')
  await runtime.withFiles(keys, async (paths, found) => {
    if (paths.length === 0) return
    const takers = found.map(() => new Map<string, ((id: string) => void)[]>())
    const names = holdsIds ? ['origin', 'id'] : [ROLE_NAMES.envelope]
    // without a schema, a payload key named file_index would stand in for DuckDB's
    const from = `FROM ${readParquet(paths, fixedSchema(names.map(name => ({ name }))))}`
    const list = holdsIds ? 'origin, id' : idColumns(ROLE_NAMES.envelope)
    await engine.use(async connection => {
      let count = 0
      for await (const chunk of await connection.stream(`SELECT ${list}, file_index::INTEGER ${from}`)) {
        const [origins, ids, files] = chunk.getColumns() as [string[], string[], number[]]
        for (const [index, origin] of origins.entries()) {
          const ofFile = takers[files[index]]
          if (!ofFile.has(origin)) ofFile.set(origin, takersOf(origin, found[files[index]]))
          for (const take of ofFile.get(origin)!) take(ids[index])
        }
        count += ids.length
      }
      // a stream that fails half-way just ends, and missing ids would mean repeated events
      const [[rows]] = (await connection.runAndReadAll(`SELECT count(*) ${from}`)).getRows()
      if (Number(rows) === count) return
      const places = listed(found.map(key => runtime.store.locate(key)))
      throw new Error(`only ${count} of the ${rows} ids in ${places} can be read`)
    })
  })
}
