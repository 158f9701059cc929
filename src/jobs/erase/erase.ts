import { ExportError, listed, UsageError } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { sumOfRows, type WrittenFile } from '../../run/files.js'
import { isSupersededOf, type PathOptions, type Stored, withStored } from '../../stored/find.js'
import { explainCondition, lacksColumn } from '../../stored/where.js'
import type { Search, Target } from './matches.js'
import { searchFiles } from './one-off.js'
import { checkNoneLeftBehind, searchTable } from './table.js'

/** Everything `erase` can be told. Each option is the flag of the same name. */
export interface EraseOptions extends PathOptions {
  /** A condition in DuckDB's SQL. */
  where: string
  all?: boolean
  dryRun?: boolean
}

export interface EraseResult {
  /** The rows that were erased, superseded versions apart, and the files that held any. */
  rows: number
  superseded: number
  changedFiles: number
  /** The files that were written again. One that held nothing else is removed. */
  files: WrittenFile[]
  outputs: { path: string; rows: number }[]
  /** The outputs that lack a column of the condition. */
  skipped: string[]
}

function search({ kind, table, files, strays }: Stored, wanted: Search): Promise<Target> {
  return kind === 'file' ? searchFiles([...files, ...strays], wanted) : searchTable(table!.folder, kind, wanted)
}

const sum = (counts: number[]): number => counts.reduce((total, count) => total + count, 0)

/** Removes the rows that meet a condition from the outputs at a PATH, for good. Each table is one transaction. */
export async function runErase(path: string, options: EraseOptions, log: Logger): Promise<EraseResult> {
  const { where, dryRun } = options
  if (!where?.trim()) throw new UsageError(`erase needs --where, such as --where "email = 'one@example.com'".`)
  return withStored(path, { ...options, writes: !dryRun }, log, async (all, runtime) => {
    const result: EraseResult = { rows: 0, superseded: 0, changedFiles: 0, files: [], outputs: [], skipped: [] }
    const targets: Target[] = []
    const goesWithArchive = isSupersededOf(all)
    const progress = options.progress?.('Searching', 'row')
    const totalBytes = sum(all.flatMap(({ files }) => files.map(({ bytes }) => bytes)))
    let [rows, bytes, searched, refusal] = [0, 0, 0, undefined as unknown]
    try {
      for (const stored of all.filter(each => !goesWithArchive(each))) {
        if (stored.kind === 'archive') await checkNoneLeftBehind(stored.table!, all)
        const target = await search(stored, {
          runtime,
          where,
          onFile: file => progress?.update((rows += file.rows), Math.min((bytes += file.bytes) / totalBytes, 0.99)),
        }).catch(error => {
          if (!lacksColumn(error)) throw explainCondition(error)
          refusal = error
          result.skipped.push(stored.place)
        })
        if (!target) continue
        const [own, superseded = []] = [await target.matches.byFile(), await target.superseded?.byFile()]
        const foreign = [...own, ...superseded]
          .filter(({ file }) => !file.footer || (stored.table && (!file.recorded || file.recorded.foreign)))
          .map(({ file }) => runtime.store.locate(file.key))
        if (foreign.length > 0)
          throw new ExportError(
            `Rows match in ${listed(foreign)}, which this export did not write, so nothing was erased. Move those files away, or erase the rows with the tool that wrote them.`,
          )
        const count = sum(own.map(each => each.count))
        searched += sumOfRows(target.matches.files)
        result.rows += count
        result.superseded += sum(superseded.map(each => each.count))
        result.changedFiles += own.length + superseded.length
        result.outputs.push({ path: stored.place, rows: count })
        if (own.length + superseded.length > 0) targets.push(target)
      }
    } finally {
      progress?.stop()
    }
    if (refusal && searched === 0) throw explainCondition(refusal)
    if (dryRun) return result
    if (result.rows > 0 && result.rows === searched && !options.all)
      throw new UsageError(
        `The condition matches all ${formatCount(searched, 'row')}, so nothing was erased. Pass --all if you mean that.`,
      )
    for (const target of targets) result.files.push(...(await target.erase()).map(file => runtime.describe(file)))
    return result
  })
}
