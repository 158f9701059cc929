import { hash } from 'node:crypto'

import { type EventLine, eventIdOf } from '../../../sources/json/event-line.js'
import { withErasures } from '../../../table/erasures.js'
import type { TableView } from '../../../table/table.js'
import { IdSet } from './id-set.js'

const words = new Int32Array(4)

function packed(hex: string): Int32Array {
  for (let index = 0; index < 4; index++) words[index] = Number.parseInt(hex.slice(index * 8, index * 8 + 8), 16)
  return words
}

/** The hash that stands for an erased event, as SQL over the columns that `idColumns` gives. */
export const ERASED_EVENT = `md5(concat_ws(chr(10), origin ->> 0, origin ->> 1, origin ->> 2, id))::UUID`

/** The events that have been erased from some datasets. */
export class ErasedEvents {
  private readonly hashes: IdSet = new IdSet()

  static async of(tables: TableView[]): Promise<ErasedEvents> {
    const erased = new ErasedEvents()
    await withErasures(tables, async erasures => {
      for (const { from } of erasures) {
        const engine = await tables[0].runtime.engine('single')
        const [hashes] = await engine.columns(`SELECT replace(hash::VARCHAR, '-', '') FROM ${from}`, 0)
        for (const hex of hashes) erased.hashes.add(packed(hex as string))
      }
    })
    return erased
  }

  has(event: Pick<EventLine, 'source' | 'idStart' | 'idEnd' | 'origin'>): boolean {
    if (this.hashes.size === 0) return false
    const { flowType, eventType, bucket } = event.origin
    return this.hashes.has(packed(hash('md5', `${flowType}\n${eventType}\n${bucket}\n${eventIdOf(event)}`)))
  }
}
