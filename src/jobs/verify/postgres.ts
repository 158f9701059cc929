// Accounts for the rows of a database.
import { listed, quoted, quotedForShell } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { type DatabaseId, databaseIn, isSameDatabase } from '../../sources/postgres/database-id.js'
import type { TableInfo } from '../../sources/postgres/describe.js'
import type { Access } from '../../sources/postgres/options.js'
import { checkCondition, hasRow, hasValue, mayHideRows } from '../../sources/postgres/probes.js'
import { Session } from '../../sources/postgres/session.js'
import { labelOf, LARGE_OBJECTS } from '../../sources/postgres/tables.js'
import { modificationTimes } from '../../sources/postgres/time-column.js'
import { isSupersededOf, type Stored, tableNameOf } from '../../stored/find.js'
import { settledLog } from '../../stored/purges.js'
import { isCopy } from '../../table/state/entries.js'
import { type Lag, Mirrors } from './catch-up.js'
import { type Gap, type Pairing, takeInventory } from './inventory.js'
import { besideWriters, faultOf } from './own-record.js'
import { type Account, type Check, newAccount } from './report.js'
import { selectionOf } from './selection.js'
import { checkIntact, checkTable, type TableJob } from './tables.js'

export interface DatabaseProof extends TableJob {
  access: Access
  acceptNewSource: boolean
  /** How long running mirrors may take to catch up. */
  waitMs: number
}

const isCompared = ({ stored, table }: Pairing): boolean => Boolean(table ?? stored.table!.sourceTable?.query)

class DatabaseCheck {
  private readonly account: Account = newAccount()
  /** By whether they work in UTC. */
  private readonly sessions: Map<boolean, Session> = new Map()

  constructor(private readonly job: DatabaseProof) {}

  async run(all: Stored[]): Promise<Account> {
    const { job, account } = this
    const outputs = all.filter(({ kind }) => kind !== 'superseded')
    const { database, pairings, gaps, lacksLargeObjects } = await this.withSession(true, session =>
      session.lookUp(connection => takeInventory(connection, outputs, job.scope)),
    )
    if (!job.acceptNewSource) this.checkSource(database, outputs, pairings)
    if (account.faults.length > 0) return account
    await mapSettled(gaps, 1, gap => this.checkGap(gap))
    if (lacksLargeObjects)
      account.faults.push(
        `The large objects have no export here. Export them with --table ${labelOf(LARGE_OBJECTS)}, or pass --exclude ${LARGE_OBJECTS.name}.`,
      )
    const mirrors = new Mirrors(job.runtime, job.waitMs)
    for (const [index, pairing] of pairings.entries())
      await mirrors.check(pairing.stored, async (stored, lag) => {
        account.checks[index] = await this.checkPairing({ ...pairing, stored }, lag)
      })
    await mirrors.awaitAll()
    const paired = pairings.map(({ stored }) => stored)
    for (const stored of all.filter(isSupersededOf(paired))) account.checks.push(await checkIntact(job, stored))
    return account
  }

  close(): void {
    for (const session of this.sessions.values()) session.close()
    this.sessions.clear()
  }

  /** An empty table of another database would pass for one whose rows have all been archived. */
  private checkSource(database: DatabaseId, outputs: Stored[], pairings: Pairing[]): void {
    const isOther = ({ table }: Stored): boolean => Boolean(table!.source) && !isSameDatabase(table!.source!, database)
    const compared = pairings.filter(isCompared).map(({ stored }) => stored)
    const other = compared.find(isOther) ?? (outputs.every(isOther) ? outputs[0] : undefined)
    if (other)
      this.account.faults.push(
        `${other.place} is of another database, named ${quoted(databaseIn(other.table!.source!)!.name)}. Check --db-name or, if this database has taken that one's place, pass --accept-new-source.`,
      )
    // release 1.1.0 did not record the database
    else if (compared.length === 0 && outputs.every(({ table }) => !table!.source))
      this.account.faults.push(
        `The database has none of the tables ${listed(outputs.map(each => labelOf(tableNameOf(each))))}. Check --db-name.`,
      )
  }

  /** A table without an export loses nothing if it has none of the rows that are asked for. */
  private async checkGap({ table: source, columns, isLeftOut, partitionKeys }: Gap): Promise<void> {
    const { job, account } = this
    const label = labelOf(source)
    const what = columns ? `${listed(columns.map(({ name }) => name))} of ${quoted(label)}` : quoted(label)
    const advice = `Add it to the export, as with --table ${quotedForShell(label)}, or pass --exclude ${quotedForShell(label)}.`
    try {
      await this.withSession(false, async session => {
        const [table] = await session.begin([source])
        // any other time, such as a birthday, would be a guess at what is going to be deleted
        const { where, columns: times } = selectionOf(job.scope, table, [
          ...modificationTimes(table.columns),
          ...partitionKeys,
        ])
        account.rangeColumns.push(...times.map(({ name }) => name))
        if (isLeftOut)
          account.omissions.push({ kind: 'columns', names: columns!.map(({ name }) => `${label}.${name}`) })
        else if (await (columns ? hasValue(session, table, columns, where) : hasRow(session, table, ['true'], where)))
          account.faults.push(`There is no export of ${what} here. ${advice}`)
        else if (await mayHideRows(session, table)) account.omissions.push({ kind: 'hidden', names: [label] })
        await session.commit()
      })
    } catch (error) {
      account.faults.push(`There is no export of ${what} here, and it may have rows. ${faultOf(error, job.runtime)}`)
    }
  }

  private async checkPairing(pairing: Pairing, lag?: Lag): Promise<Check> {
    if (!isCompared(pairing)) return this.checkLeftover(pairing)
    const { job } = this
    const { table, parts } = pairing
    const { query, name } = pairing.stored.table!.sourceTable ?? {}
    // the conditions and queries of a user see the role's own time zone
    const inUtc = pairing.stored.kind !== 'snapshot' && job.scope.where === undefined
    const attempt = ([stored]: Stored[]): Promise<Check> =>
      this.withSession(inUtc, async session => {
        const purgeLog = await settledLog(stored.table!, session)
        const described = await (table
          ? session.begin([...new Set([table, ...parts])])
          : session.begin([], undefined, [{ name: name!, sql: query! }]))
        const own = described.slice(table && !parts.includes(table) ? 1 : 0)
        for (const part of job.scope.where === undefined ? [] : own) await this.checkWhere(session, part)
        const check = await checkTable(
          job,
          stored,
          { ...pairing, session, table: described[0], parts: own, purgeLog },
          lag,
        )
        await session.commit()
        return check
      })
    return besideWriters(job.runtime, [pairing.stored], attempt, check => !check.equal && !lag?.hasRounds)
  }

  private async checkWhere(session: Session, table: TableInfo): Promise<void> {
    await checkCondition(session, table, this.job.scope.where!).catch((error: Error) => {
      throw Object.assign(error, {
        message: `--where is not a condition on ${quoted(labelOf(table))}. Correct it, or name its tables with --table. ${error.message}`,
      })
    })
  }

  /** Checks an output that answers for no row of the source. */
  private async checkLeftover({ stored, successor }: Pairing): Promise<Check> {
    const check = await checkIntact(this.job, stored)
    const label = quoted(labelOf(tableNameOf(stored)))
    const cause = successor ? `The rows of ${label} now go to ${successor.place}.` : `The source has no table ${label}.`
    const removal = `A ${stored.kind} with --prune removes it.`
    const advice = isCopy(stored.kind) ? ` This folder is left over, and is not kept up to date. ${removal}` : ''
    return { ...check, notes: [...check.notes, cause + advice] }
  }

  /** A session serves one table after the other, until something fails in it. */
  private async withSession<T>(inUtc: boolean, task: (session: Session) => Promise<T>): Promise<T> {
    const { access, runtime, scope } = this.job
    if (!this.sessions.has(inUtc))
      this.sessions.set(
        inUtc,
        await Session.open(
          access.connection,
          { ...access, inUtc, isAsPsql: scope.where !== undefined, log: runtime.log },
          runtime.signal,
        ),
      )
    return task(this.sessions.get(inUtc)!).catch(error => {
      this.sessions.get(inUtc)!.close()
      this.sessions.delete(inUtc)
      throw error
    })
  }
}

/** Compares the outputs of tables at a PATH with a database. */
export async function checkDatabase(job: DatabaseProof, all: Stored[]): Promise<Account> {
  const check = new DatabaseCheck(job)
  return check.run(all).finally(() => check.close())
}
