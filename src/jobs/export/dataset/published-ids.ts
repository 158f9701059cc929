import { listed } from '../../../common/errors.js'
import { batches, mapSettled } from '../../../common/tasks.js'
import type { Output } from '../../../parquet/output.js'
import { readParquet, textSchema } from '../../../parquet/sql.js'
import { ENVELOPE_COLUMN } from '../columns.js'
import type { Origin } from '../../../sources/json/event-line.js'
import { IdHasher, IdSet, originKey } from './id-set.js'

/** Ids kept in memory beyond those in use. Each takes 16 to 32 bytes. */
const CACHED_IDS = 1_000_000
/** What a cached file costs besides its ids, in ids. */
const FILE_OVERHEAD = 16
/** Planning a query takes longer than reading a small file. */
const FILES_PER_QUERY = 32

/** The columns `origin` and `id`, from an envelope. Files of ids hold just these. */
export function idColumns(envelope: string): string {
  // DuckDB works out the repeated call once
  const fields = `json_extract_string(${envelope}, ['$.flowType', '$.eventType', '$.timeBucket', '$.eventId'])`
  const field = (place: number): string => `concat(${fields}[${place}])`
  return `json_array(${[1, 2, 3].map(field)})::VARCHAR AS origin, ${field(4)} AS id`
}

function parseOrigin(text: string): Origin {
  const [flowType, eventType, bucket] = JSON.parse(text) as string[]
  return { flowType, eventType, bucket }
}

/** The ids in published files, read back when a bucket gains events and kept for the files used last. */
export class PublishedIds {
  private readonly cache: Map<string, IdSet> = new Map()
  private cachedIds: number = 0

  constructor(private readonly output: Output) {}

  remember(key: string, ids: IdSet): void {
    this.forget(key)
    this.cache.set(key, ids)
    this.cachedIds += ids.size + FILE_OVERHEAD
  }

  /** Drops the sets used longest ago, but none of the `kept` latest. */
  trim(kept: number): void {
    for (const key of this.cache.keys()) {
      if (this.cachedIds <= CACHED_IDS || this.cache.size <= kept) return
      this.forget(key)
    }
  }

  has(key: string): boolean {
    return this.cache.has(key)
  }

  /** The ids of each file, by its key. One that the user has removed has none. */
  async of(keys: Set<string>): Promise<Map<string, IdSet>> {
    const sets = new Map<string, IdSet>()
    for (const key of keys) sets.set(key, this.cache.get(key) ?? new IdSet())
    const unread = [...keys].filter(key => !this.cache.has(key))
    await mapSettled(batches(unread, FILES_PER_QUERY), 2, batch => this.read(batch, key => sets.get(key)!))
    for (const [key, ids] of sets) this.remember(key, ids)
    this.trim(sets.size)
    return sets
  }

  /** The buckets that a file has events of. */
  async originsIn(key: string): Promise<Origin[]> {
    return this.read([key], () => new IdSet())
  }

  /** Adds the ids of files of one kind to their empty sets, and returns the buckets that they belong to. */
  private async read(keys: string[], setOf: (key: string) => IdSet): Promise<Origin[]> {
    const hashers = new Map<string, IdHasher>()
    const engine = await this.output.engine(1)
    await this.output.withFiles(keys, async (paths, found) => {
      if (paths.length === 0) return
      const sets = found.map(setOf)
      await engine.use(async connection => {
        const holdsIds = keys[0].endsWith('.ids')
        const list = holdsIds ? 'origin, id' : idColumns(ENVELOPE_COLUMN)
        // without a schema, a payload key named file_index would stand in for DuckDB's
        const from = `FROM ${readParquet(paths, textSchema(holdsIds ? ['origin', 'id'] : [ENVELOPE_COLUMN]))}`
        for await (const chunk of await connection.stream(`SELECT ${list}, file_index::INTEGER ${from}`)) {
          const [origins, ids, files] = chunk.getColumns() as [string[], string[], number[]]
          for (const [index, origin] of origins.entries()) {
            if (!hashers.has(origin)) hashers.set(origin, new IdHasher(originKey(parseOrigin(origin))))
            sets[files[index]].add(hashers.get(origin)!.hash(ids[index]))
          }
        }
        // a stream that fails half-way just ends, and missing ids would mean repeated events
        const [[rows]] = (await connection.runAndReadAll(`SELECT count(*) ${from}`)).getRows()
        const count = sets.reduce((sum, { size }) => sum + size, 0)
        if (Number(rows) === count) return
        throw new Error(
          `only ${count} of the ${rows} ids in ${listed(found.map(key => this.output.store.locate(key)))} can be read`,
        )
      })
    })
    return [...hashers.keys()].map(parseOrigin)
  }

  private forget(key: string): void {
    const ids = this.cache.get(key)
    if (this.cache.delete(key)) this.cachedIds -= ids!.size + FILE_OVERHEAD
  }
}
