import { checkRowCount } from '../../../common/errors.js'
import type { Span } from '../../../common/spans.js'
import { groupBy } from '../../../common/tasks.js'
import { MIB } from '../../../common/units.js'
import type { Footer } from '../../../parquet/footer.js'
import { identifier } from '../../../parquet/sql.js'
import type { LocalFile } from '../../../run/files.js'
import { partitionColumns, withPartitions } from '../../../run/partition.js'
import { convert } from '../../../schema/convert.js'
import type { WindowQueries } from '../../../sources/postgres/changes/window-queries.js'
import { planChunks } from '../../../sources/postgres/chunks.js'
import { Wire } from '../../../sources/postgres/decoder.js'
import { readTable } from '../../../sources/postgres/read.js'
import { decoderFor } from '../../../sources/postgres/types.js'
import { TableProgress } from '../copy.js'
import type { TableUpdate } from '../table-update.js'
import type { Evolved } from './columns.js'
import type { Stretch } from './timeline.js'
import { type WindowRows, WindowSorter } from './window-sorter.js'

/** How much of large rows one query may have to sort. */
const HEAVY_BYTES = 32 * MIB
/** DuckDB keeps a query's small partitions to its end, and past this it would spill them to disk. */
const CLUSTERED_BYTES = 64 * MIB
/** It also holds memory for each column of each of them, so a wider table gets shorter queries. */
const NARROW_COLUMNS = 100

/** Fetched rows in a temporary file, with the span that it would have in the archive. */
export interface Fetched extends LocalFile, Span {
  windows: WindowRows[]
}

export interface Fetch {
  queries: WindowQueries
  evolved: Evolved[]
  stretches: Stretch[]
  /** How many cells of keys share a file. By time, each window has its own. */
  fileWidth?: number
  footer: Footer
}

/** Reads the rows of some stretches in one pass, and runs a task on their files, which are sorted. */
export async function withFetched<T>(
  update: TableUpdate,
  fetch: Fetch,
  task: (files: Fetched[]) => Promise<T>,
): Promise<T> {
  const { session, source: table, settings } = update
  const { runtime } = update.table
  const { queries, evolved, stretches, footer } = fetch
  if (stretches.length === 0) return task([])
  const plans = evolved.flatMap(({ plan }) => plan ?? [])
  let fed = 0
  const list = evolved.map(({ column, plan }) => {
    const value =
      plan && convert({ name: column.name, type: plan.type }, column, `(${plan.convert(`c${fed++}`)})`).value
    return `${value ?? `NULL::${column.type}`} AS ${identifier(column.name)}`
  })
  // a timestamp that is fetched anyway need not come twice
  const own = plans.findIndex(plan => plan.source === queries.axis.plainColumn && !plan.chosen)
  const helpers = [...(own < 0 ? [queries.axis.value] : []), queries.identityHash, queries.stampHash]
  const select = `SELECT ${[...list, ...partitionColumns(`c${plans.length + helpers.length}`)].join(', ')}`
  const where = queries.within(stretches)
  const sorter = new WindowSorter(queries.axis, stretches, fetch.fileWidth)
  const progress = new TableProgress(update, Number(where === undefined))
  const { feed, done } = readTable(session, {
    table,
    where,
    fetchSize: settings.fetchSize,
    columns: [
      ...plans,
      ...helpers.map(each => ({
        select: each,
        decoder: decoderFor('', each === queries.axis.value ? queries.axis.wire : Wire.long),
        fedType: 'BIGINT',
      })),
    ],
    addedTypes: ['INTEGER'],
    // a condition picks few rows, and an index finds them quicker than page ranges would
    chunks: where === undefined ? await planChunks(session, table, undefined, settings.parallelism) : [undefined],
    onBatch(batch) {
      sorter.assign(batch, batch.vectors[own < 0 ? plans.length : own])
      progress.onBatch(batch)
    },
  })
  if (!(await feed.hasRows())) return done.then(() => task([]))
  const engine = await runtime.engine()
  const clusteredBytes = CLUSTERED_BYTES * Math.min(Math.max(NARROW_COLUMNS / evolved.length, 1 / 4), 1)
  const copyAll = async (copy: (select: string) => Promise<void>): Promise<void> => {
    while (await feed.hasRows())
      await feed.read(
        engine,
        from => copy(`${select} ${from}`),
        ({ bytes, heavyBytes }) => heavyBytes >= HEAVY_BYTES || (bytes >= clusteredBytes && sorter.areClustered),
      )
    await done
  }
  let byFile: Map<string, WindowRows[]> | undefined
  const windowsByFile = (): Map<string, WindowRows[]> => (byFile ??= groupBy(sorter.all, ({ file }) => String(file)))
  const countOf = (file: string): number =>
    windowsByFile()
      .get(file)!
      .reduce((sum, { count }) => sum + count, 0)
  const spanOf = (each: WindowRows): Span => (each.window ? each : queries.axis.fit(each, each.first, each.last))
  return withPartitions(runtime, { queries: copyAll, countOf, footer, ordered: false }, written =>
    task(
      [...windowsByFile()].map(([number, own]): Fetched => {
        const file = written.get(number)!
        checkRowCount(countOf(number), file?.rows ?? 0)
        return { ...file, start: spanOf(own[0]).start, end: spanOf(own.at(-1)!).end, windows: own }
      }),
    ),
  )
}
