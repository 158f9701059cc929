import { ExportError, listed, UsageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import type { Logger } from '../../monitor/logger.js'
import { noProgress } from '../../monitor/progress.js'
import { TimeRange } from '../../sources/json/time-range.js'
import type { AccessOptions } from '../../sources/postgres/options.js'
import { isNamed } from '../../sources/postgres/tables.js'
import { isSupersededOf, type PathOptions, type Stored, withStored } from '../../stored/find.js'
import type { EventSourceOptions } from './event-source.js'
import { checkEvents } from './events.js'
import { besideWriters } from './own-record.js'
import { type Check, verdictOf, type VerifyResult } from './report.js'

/** Everything `verify` can be told. Each option is the flag of the same name. */
export interface VerifyOptions extends PathOptions, EventSourceOptions, AccessOptions {
  /** A stream URL, JSON inputs, or `postgres`. A connection URL stands for `postgres` and `db.url`. */
  source?: string | string[]
  start?: string
  end?: string
  tables?: string[]
}

const holdsEvents = ({ kind }: Stored): boolean => kind === 'file' || kind === 'dataset'

/** Checks the outputs at a PATH against their own record and, if one is given, against their source. */
export async function runVerify(path: string, options: VerifyOptions, log: Logger): Promise<VerifyResult> {
  const { tables: names = [], progress = noProgress } = options
  const words = [options.source ?? []].flat()
  const [url] = words.filter(word => /^postgres(ql)?:\/\//.test(word))
  const isDatabase = url !== undefined || words[0] === 'postgres'
  const range = await TimeRange.resolve(options.start, options.end)
  const scope = new Set([
    ...(range.isBounded ? [String(range)] : []),
    ...(names.length > 0 ? [`of ${listed(names)}`] : []),
  ])
  const notes: string[] = []
  const checks = await withStored(path, options, log, async (all, runtime): Promise<Check[]> => {
    const job = { runtime, range, progress, siblings: new Map() }
    const [events, tables] = [all.filter(holdsEvents), all.filter(each => !holdsEvents(each))]
    const unfit = words.length === 0 ? [] : isDatabase ? events : tables
    if (unfit.length === all.length)
      throw new UsageError(
        isDatabase
          ? `${all[0].place} holds events. Give their stream URL or JSON as --source.`
          : `${all[0].place} holds a table. Pass --source postgres.`,
      )
    if (unfit.length > 0)
      notes.push(`Passed over ${listed(unfit.map(({ place }) => place))}, which another source gave.`)
    if (words.length > 0 && !isDatabase) return [await checkEvents({ ...job, source: words, options, scope }, events)]
    const alone =
      words.length + names.length === 0
        ? await mapSettled(events, 1, each => checkEvents({ ...job, options, scope }, [each]))
        : []
    if (tables.length + names.length === 0) return alone
    const [{ checkDatabase, tableNameOf }, { checkTable }] = await Promise.all([
      import('./postgres.js'),
      import('./tables.js'),
    ])
    const absent = names.filter(name => !tables.some(each => isNamed(tableNameOf(each), name)))
    if (absent.length > 0)
      throw new ExportError(`There is no export of ${listed(absent)} at this path. Check the name, or export it.`)
    const named = tables.filter(each => names.length === 0 || names.some(name => isNamed(tableNameOf(each), name)))
    const wanted = tables.filter(each => named.includes(each) || isSupersededOf(named, each))
    if (!isDatabase)
      return [
        ...alone,
        ...(await mapSettled(wanted, 1, each =>
          besideWriters(
            runtime,
            [each],
            ([now]) => checkTable(job, now),
            ({ equal }) => !equal,
          ),
        )),
      ]
    const found = await checkDatabase(job, tables, wanted, { ...options, db: { ...options.db, ...(url && { url }) } })
    if (found.others.length > 0 && names.length === 0) {
      notes.push(`There is no export of ${listed(found.others)} here.`)
      scope.add('of the exported tables')
    }
    if (wanted.some(({ table }) => table!.sourceTable?.where !== undefined)) scope.add('that meet --where')
    if (found.checks.some(check => check.unexported.length > 0)) scope.add('in the exported columns')
    return found.checks
  })
  const current = checks.filter(check => words.length === 0 || check.sourceRows !== undefined || !check.equal)
  const rows = current.reduce((sum, check) => sum + check.rows, 0)
  return {
    equal: checks.every(({ equal }) => equal),
    rows,
    checks,
    notes,
    verdict: verdictOf(current, words.length > 0, [...scope]),
  }
}
