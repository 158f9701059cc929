// Records without a time share their buckets with all earlier ones, so only the ids that come are brought into memory.
import { appendFileSync, createReadStream, rmSync } from 'node:fs'

import { explain } from '../../../common/errors.js'
import { IdSet } from '../../../common/id-set.js'
import { batches } from '../../../common/tasks.js'
import { sumOfRows } from '../../../run/files.js'
import { eventIdOf, type EventLine } from '../../../sources/json/event-line.js'
import { refreshTable } from '../../../table/compaction.js'
import { findIds, idKeysOf, readIds, type TakerOf } from '../../../table/event-ids.js'
import { packId, packIdOf } from './ids.js'
import { FILES_PER_QUERY } from './known-ids.js'
import type { OpenDataset } from './open.js'
import { readContents } from './stored-contents.js'

/** DuckDB searches a dataset once more for each so many rows, up to a limit. After that a copy of its ids is quicker. */
const [ROWS_PER_QUERY, MOST_QUERIES] = [200_000, 2]
/** A copied row is an id and a checksum. */
const ROW_WORDS = 5
const CHUNK_WORDS = ROW_WORDS << 14
const FILTER_SIZE = 1 << 20

const filterPlace = (words: Int32Array, at: number): number =>
  (words[at] ^ words[at + 1] ^ words[at + 2] ^ words[at + 3]) & (FILTER_SIZE - 1)

/** The ids to look for by origin key, and a filter that rules out most others. */
interface Wanted {
  ids: Map<string, IdSet>
  filter: Uint8Array
}

type OnFound = (origin: string, key: string, id: Int32Array, checksum?: number) => void

/** What has been read of some files, packed in temporary files that are quick to search. */
class Copies {
  /** By the key of a file, one for each of its buckets. */
  private readonly parts: Map<string, { origin: string; path: string }[]> = new Map()

  constructor(
    private readonly newPath: () => string,
    private readonly read: (keys: string[], takerOf: TakerOf) => Promise<void>,
  ) {}

  async search(keys: string[], { ids, filter }: Wanted, onFound: OnFound): Promise<void> {
    for (const batch of batches(
      keys.filter(key => !this.parts.has(key)),
      FILES_PER_QUERY,
    ))
      await this.copy(batch)
    for (const key of keys)
      for (const { origin, path } of this.parts.get(key)!.filter(part => ids.has(part.origin)))
        for await (const chunk of createReadStream(path, { highWaterMark: 4 * CHUNK_WORDS }) as AsyncIterable<Buffer>) {
          const words = new Int32Array(chunk.buffer, chunk.byteOffset, chunk.length / 4)
          for (let at = 0; at < words.length; at += ROW_WORDS)
            if (filter[filterPlace(words, at)] && ids.get(origin)!.has(words.subarray(at)))
              onFound(origin, key, words.subarray(at), words[at + 4])
        }
  }

  clear(): void {
    for (const { path } of [...this.parts.values()].flat()) rmSync(path, { force: true })
    this.parts.clear()
  }

  private async copy(keys: string[]): Promise<void> {
    const flushes: (() => void)[] = []
    for (const key of keys) this.parts.set(key, [])
    await this.read(keys, (origin, key) => {
      const [path, words] = [this.newPath(), [] as number[]]
      const flush = (): void => {
        try {
          appendFileSync(path, new Uint8Array(new Int32Array(words.splice(0)).buffer))
        } catch (error) {
          throw explain(error, 'Cannot write in the temporary folder')
        }
      }
      this.parts.get(key)!.push({ origin, path })
      flushes.push(flush)
      return (id, checksum = 0) => {
        const packed = packId(id)
        if (words.push(packed[0], packed[1], packed[2], packed[3], checksum) >= CHUNK_WORDS) flush()
      }
    })
    for (const flush of flushes) flush()
  }
}

export class IdLookup {
  /** By origin key, the ids that have come. Those that the dataset had have their events' checksums. */
  private readonly sets: Map<string, IdSet> = new Map()
  private readonly ids: Copies
  private readonly contents: Copies
  private queries: number = 0

  constructor(private readonly opened: OpenDataset) {
    const { table } = opened
    const newPath = (): string => table.runtime.temp.path()
    this.ids = new Copies(newPath, (keys, takerOf) => readIds(table.runtime, keys, takerOf))
    this.contents = new Copies(newPath, (paths, takerOf) => readContents(table, paths, takerOf))
  }

  /** How many ids it has in memory. */
  get size(): number {
    return [...this.sets.values()].reduce((sum, { size }) => sum + size, 0)
  }

  /** For each of some buckets, a set that has those ids of some events which are not new. */
  async of(events: EventLine[], origins: string[], keyOf: (event: EventLine) => string): Promise<Map<string, IdSet>> {
    const [{ table, buckets }, { sets }] = [this.opened, this]
    for (const origin of origins) if (!sets.has(origin)) sets.set(origin, new IdSet())
    if (!origins.some(origin => buckets.get(origin)?.rolls.length)) return sets
    await refreshTable(table)
    const unmet = events.filter(event => !sets.get(keyOf(event))!.has(packIdOf(event)))
    const wanted = { ids: new Map(origins.map(origin => [origin, new IdSet()])), filter: new Uint8Array(FILTER_SIZE) }
    for (const event of unmet) {
      const id = packIdOf(event)
      wanted.ids.get(keyOf(event))!.add(id)
      wanted.filter[filterPlace(id, 0)] = 1
    }
    const holders = new Set<string>()
    const onFound: OnFound = (origin, key, id, checksum) => {
      holders.add(key)
      sets.get(origin)?.addStored(id, checksum)
    }
    const keys = [...new Set(origins.flatMap(origin => buckets.idKeys(origin)))]
    const rows = sumOfRows([...table.files()].map(([, file]) => file))
    if (this.queries++ > Math.min(rows / ROWS_PER_QUERY, MOST_QUERIES)) await this.ids.search(keys, wanted, onFound)
    else
      await findIds(table.runtime, keys, unmet.map(eventIdOf), (origin, key) => id => {
        if (wanted.ids.get(origin)?.has(packId(id))) onFound(origin, key, packId(id))
      })
    const paths = [...new Set(origins.flatMap(origin => buckets.paths(origin)))]
    await this.contents.search(
      paths.filter(path => idKeysOf(table, path).some(key => holders.has(key))),
      wanted,
      onFound,
    )
    return sets
  }

  /** Forgets the ids that have come, which must have been published. `isLast` says that the input has ended. */
  clear(isLast: boolean): void {
    for (const each of [this.sets, this.contents]) each.clear()
    if (!isLast) return
    this.ids.clear()
    this.queries = 0
  }
}
