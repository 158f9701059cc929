import { ExportError, listed, listedPaths, UsageError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { durationMs } from '../../common/units.js'
import type { Logger } from '../../monitor/logger.js'
import { noProgress } from '../../monitor/progress.js'
import { isStreamUrl } from '../../sources/flowcore/stream-url.js'
import type { AccessOptions } from '../../sources/postgres/options.js'
import { isNamed } from '../../sources/postgres/tables.js'
import { oneOffFooter } from '../../stored/events.js'
import { isSupersededOf, type PathOptions, type Stored, tableNameOf, withStored } from '../../stored/find.js'
import { openFiles } from '../../table/files.js'
import { isOfEvents } from '../../table/state/entries.js'
import type { EventSourceOptions } from './event-source.js'
import { checkEvents, type EventJob } from './events.js'
import { type Account, type Check, newAccount } from './report.js'
import { Scope, type ScopeOptions } from './scope.js'
import type { TableJob } from './tables.js'
import { resultOf, type VerifyResult } from './verdict.js'

/** Everything `verify` can be told. Each option is the flag of the same name. */
export interface VerifyOptions extends PathOptions, ScopeOptions, EventSourceOptions, AccessOptions {
  /** A stream URL, JSON inputs, or `postgres`. A connection URL stands for `postgres` and `db.url`. */
  source?: string | string[]
  wait?: string | number
}

const holdsEvents = ({ kind }: Stored): boolean => kind === 'file' || isOfEvents(kind)

/** Leaves out the outputs of the event types that other shards have. */
async function inShard({ runtime, scope }: EventJob, events: Stored[]): Promise<Stored[]> {
  // a backfill has the rows of all its shards
  if (scope.shard === undefined || events.some(({ kind }) => kind === 'backfill')) return events
  const types = await mapSettled(events, 16, async ({ table, files }) =>
    table ? table.descriptor?.eventType : oneOffFooter((await openFiles(runtime, files.slice(0, 1)))[0]).export?.type,
  )
  const own = events.filter((_, index) => types[index] !== undefined && scope.inShard(types[index]))
  if (own.length > 0) return own
  throw new ExportError(`No output at this path is of shard ${scope.shard}. Check the path, or leave out --shard.`)
}

/** Checks each output that is asked for against its own record. */
async function checkAlone(job: EventJob & TableJob, events: Stored[], tables: Stored[]): Promise<Check[]> {
  const { scope } = job
  const checks = await mapSettled(scope.namesTables ? [] : events, 1, each => checkEvents(job, [each]))
  if (tables.length === 0 && !scope.namesTables) return checks
  const { checkIntact } = await import('./tables.js')
  const absent = scope.tables.filter(name => !tables.some(each => isNamed(tableNameOf(each), name)))
  if (absent.length > 0)
    throw new ExportError(`There is no export of ${listed(absent)} at this path. Check the name, or export it.`)
  const goesWithArchive = isSupersededOf(tables)
  const named = tables.filter(each => !goesWithArchive(each) && scope.includes(tableNameOf(each)))
  for (const stored of [...named, ...tables.filter(isSupersededOf(named))]) checks.push(await checkIntact(job, stored))
  return checks
}

/** Checks the outputs at a PATH against their own record and, if a source is given, accounts for all of that. */
export async function runVerify(path: string, options: VerifyOptions, log: Logger): Promise<VerifyResult> {
  const { progress = noProgress, acceptNewSource = false } = options
  const words = [options.source ?? []].flat()
  const [url] = words.filter(word => /^postgres(ql)?:\/\//.test(word))
  const isDatabase = url !== undefined || words[0] === 'postgres'
  const [scope, waitMs] = [await Scope.of(options), durationMs(options.wait ?? '3min', '--wait')]
  if (words.length > 1 && (isDatabase || words.some(isStreamUrl)))
    throw new UsageError('A database or a stream is a --source of its own. Verify each source in turn.')
  if (scope.where?.trim() === '') throw new UsageError('--where is empty. Give a condition, or leave it out.')
  if (!isDatabase && (scope.where !== undefined || (words.length > 0 && scope.namesTables)))
    throw new UsageError('--where, --table and --schema are for --source postgres. Leave them out.')
  const account = await withStored(path, options, log, async (all, runtime): Promise<Account> => {
    const job = { runtime, scope, progress, options, siblings: new Map() }
    const [events, tables] = [all.filter(holdsEvents), all.filter(each => !holdsEvents(each))]
    if (words.length === 0) return { ...newAccount(), checks: await checkAlone(job, events, tables) }
    const unfit = isDatabase ? events : tables
    if (unfit.length === all.length)
      throw new UsageError(
        isDatabase
          ? `${all[0].place} holds events. Give their stream URL or JSON as --source.`
          : `${all[0].place} holds a table. Pass --source postgres.`,
      )
    const notes =
      unfit.length > 0
        ? [`Passed over ${listedPaths(unfit.map(({ place }) => place))}, which another source gave.`]
        : []
    if (!isDatabase)
      return {
        ...newAccount(),
        checks: [await checkEvents({ ...job, source: words }, await inShard(job, events))],
        notes,
      }
    const [{ checkDatabase }, { accessOf }] = await Promise.all([
      import('./postgres.js'),
      import('../../sources/postgres/options.js'),
    ])
    const access = accessOf({ ...options, db: { ...options.db, ...(url && { url }) } })
    return { ...(await checkDatabase({ ...job, access, acceptNewSource, waitMs }, tables)), notes }
  })
  return resultOf(account, scope, words.length > 0)
}
