// Decides what an account proves, and says so in one line.
import { formatCount } from '../../common/units.js'
import { merged } from '../../stored/digest/omissions.js'
import type { Account, Check } from './report.js'
import type { Scope } from './scope.js'

export interface VerifyResult extends Omit<Account, 'rangeColumns'> {
  equal: boolean
  rows: number
  /** The part of the source that was asked for, in words. It is empty for the whole. */
  scope: string[]
  /** What the user has left out of that part, for all outputs. */
  omissions: ReturnType<typeof merged>
  /** What was proved, in one sentence. */
  verdict: string
}

const total = (checks: Check[], count: (check: Check) => number): number =>
  checks.reduce((sum, check) => sum + count(check), 0)

const areMirrors = (checks: Check[]): boolean => checks.length > 0 && checks.every(({ isMirror }) => isMirror)

function refusal({ checks, faults }: Account, within: string): string {
  const counts: [number, string][] = [
    [total(checks, ({ missing }) => missing), 'missing'],
    [total(checks, ({ extra, keepsRows }) => (keepsRows ? 0 : extra)), 'extra'],
    [total(checks, ({ repeated }) => repeated), 'repeated'],
    [total(checks, ({ different }) => different), 'different'],
  ]
  const others = faults.length + total(checks, check => check.faults.length)
  const found = [
    ...counts.flatMap(([count, what]) => (count > 0 ? `${formatCount(count, 'row')} ${what}` : [])),
    ...(others > 0 ? [formatCount(others, 'fault')] : []),
  ]
  const isBehind = others === 0 && found.length === 1 && checks.every(({ equal, areNewer }) => equal || areNewer)
  const advice = areMirrors(checks)
    ? `The mirror ${isBehind ? 'is behind, so run it again' : 'is no copy of the database as it is now'}.`
    : isBehind
      ? 'They are all newer than the last export, so export again.'
      : 'Keep the source.'
  return `Not proved: ${found.join(', ')}${within}. ${advice}`
}

function proof(checks: Check[], within: string, omissions: VerifyResult['omissions']): string {
  const rows = formatCount(
    total(checks, check => check.sourceRows ?? 0),
    'row',
  )
  const extent =
    omissions.length > 0
      ? `apart from ${omissions.map(({ description }) => description).join('; ')}`
      : 'with every value equal'
  const rechecked = total(checks, check => check.rechecked)
  const busy = ` The source is still being written, so the mirror had to catch up with ${formatCount(rechecked, 'row')}. Stop the writes and verify again before you delete it.`
  return `Proved: the ${areMirrors(checks) ? 'mirror' : 'output'} has each of the source's ${rows}${within} once, ${extent}.${rechecked > 0 ? busy : ''}`
}

/** Whether a range or a condition has met no row. The tables that a range cannot narrow count only if there is no other. */
function selectsNothing(checks: Check[], scope: Scope): boolean {
  const narrowed = checks.filter(({ rangeColumns }) => scope.where !== undefined || rangeColumns?.length !== 0)
  return scope.selectsRows && total(narrowed.length > 0 ? narrowed : checks, each => each.sourceRows ?? each.rows) === 0
}

/** What an account proves. */
export function resultOf(account: Account, asked: Scope, hasSource: boolean): VerifyResult {
  const { checks } = account
  // superseded rows, and the outputs of tables that are gone, have not been compared
  const current = checks.filter(({ sourceRows, equal }) => !hasSource || sourceRows !== undefined || !equal)
  const isSound = account.faults.length === 0 && checks.every(({ equal }) => equal)
  const faults = [...account.faults]
  if (isSound && selectsNothing(current, asked))
    faults.push(
      `No row ${asked.where === undefined ? 'lies in that range. Check -s and -e' : 'meets the condition. Check --where'}.`,
    )
  else if (isSound && checks.length === 0)
    faults.push('No output at this path is among those that are asked for. Check the path and the flags.')
  const columns = [...new Set([...current, account].flatMap(({ rangeColumns = [] }) => rangeColumns))]
  const scope = [...new Set([...asked.describe(columns), ...checks.flatMap(({ limits }) => limits)])]
  const within = scope.length > 0 ? ` (${scope.join('; ')})` : ''
  const omissions = merged([...checks.flatMap(check => check.omissions), ...account.omissions])
  const [equal, rows] = [isSound && faults.length === 0, total(current, check => check.rows)]
  const state = checks.some(({ unsummed }) => unsummed > 0)
    ? 'can be read, and those with a checksum are intact'
    : 'are intact'
  const verdict = !equal
    ? refusal({ ...account, faults }, within)
    : hasSource
      ? proof(current, within, omissions)
      : `The files${within}, with ${formatCount(rows, 'row')}, ${state}. No source was compared. Pass --source for that.`
  return { equal, rows, checks, faults, notes: account.notes, scope, omissions, verdict }
}
