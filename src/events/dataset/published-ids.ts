import type { Output } from '../../parquet/output.js'
import { readParquet } from '../../parquet/sql.js'
import { ENVELOPE_COLUMN } from '../columns.js'
import type { Origin } from '../event-line.js'
import { IdHasher, IdSet, originKey } from './id-set.js'

/** Ids kept in memory beyond those in use. Each takes 16 to 32 bytes. */
const CACHED_IDS = 1_000_000
/** What a cached file costs besides its ids, in ids. */
const FILE_OVERHEAD = 16

/** The columns `origin` and `id`, from an envelope. Files of ids hold just these. */
export function idColumns(envelope: string): string {
  const field = (name: string): string => `coalesce(json_extract_string(${envelope}, '$.${name}'), '')`
  return `json_array(${field('flowType')}, ${field('eventType')}, ${field('timeBucket')})::VARCHAR AS origin, ${field('eventId')} AS id`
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

  /** The ids of each file. One that the user has removed has none. */
  async of(keys: string[]): Promise<IdSet[]> {
    const sets: IdSet[] = []
    for (const key of keys) {
      const ids = this.cache.get(key) ?? (await this.read(key)).ids
      this.remember(key, ids)
      sets.push(ids)
    }
    return sets
  }

  /** Reads a file's ids and the buckets they belong to. */
  async read(key: string): Promise<{ ids: IdSet; origins: Origin[] }> {
    const ids = new IdSet()
    const hashers = new Map<string, IdHasher>()
    const engine = await this.output.engine()
    await this.output.withFiles([key], async paths =>
      paths.length === 0
        ? undefined
        : engine.use(async connection => {
            const result = await connection.stream(
              `SELECT ${key.endsWith('.ids') ? 'origin, id' : idColumns(ENVELOPE_COLUMN)} FROM ${readParquet(paths)}`,
            )
            for await (const chunk of result) {
              const origins = chunk.getColumnValues(0) as string[]
              for (const [index, id] of (chunk.getColumnValues(1) as string[]).entries()) {
                const origin = origins[index]
                if (!hashers.has(origin)) hashers.set(origin, new IdHasher(originKey(parseOrigin(origin))))
                ids.add(hashers.get(origin)!.hash(id))
              }
            }
            // a stream that fails half-way just ends, and missing ids would mean repeated events
            const [[rows]] = (await connection.runAndReadAll(`SELECT count(*) FROM ${readParquet(paths)}`)).getRows()
            if (Number(rows) !== ids.size)
              throw new Error(`only ${ids.size} of the ${rows} ids in ${this.output.store.locate(key)} can be read`)
          }),
    )
    return { ids, origins: [...hashers.keys()].map(parseOrigin) }
  }

  private forget(key: string): void {
    const ids = this.cache.get(key)
    if (this.cache.delete(key)) this.cachedIds -= ids!.size + FILE_OVERHEAD
  }
}
