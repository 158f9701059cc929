// What `verify` has found, as data and in words.
import { quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { Category, Findings, RowMark } from './comparison.js'
import { merged, type Omission } from './omissions.js'
import type { Scope } from './scope.js'

const SHOWN_LENGTH = 120

/** The first row of its kind. */
export interface Difference {
  kind: Category
  /** Names it by its event id, line or key. */
  row: string
  /** For a row that differs: the first such column, and its values. One that is absent has none. */
  column?: string
  source?: string
  output?: string
}

/** The check of one output, or of all the events at the PATH. */
export interface Check {
  path: string
  equal: boolean
  rows: number
  files: number
  /** The files that have no checksum on record, and were only read. */
  unsummed: number
  /** The files before the range that are gone. */
  removed: string[]
  /** What is wrong, other than rows. */
  faults: string[]
  notes: string[]
  omissions: Omission[]
  /** How its export has narrowed the source, in words. */
  limits: string[]
  /** The columns that a range went by, if it is of a table. */
  rangeColumns?: string[]
  /** Set if it answers for no row of the source. */
  isLeftover?: boolean
  /** How many rows differed until a running mirror had caught up. */
  rechecked: number
  /** Set once it has been compared with a source. */
  sourceRows?: number
  missing: number
  /** The rows that the source does not have. They are a difference unless the output `keepsRows`. */
  extra: number
  keepsRows: boolean
  repeated: number
  different: number
  erased: number
  /** Whether the missing rows are all newer than the last export. */
  areNewer: boolean
  differences: Difference[]
}

/** The checks of some outputs, and what has been found of the source besides. */
export interface Account {
  checks: Check[]
  /** What the source has that no output answers for. */
  faults: string[]
  notes: string[]
  omissions: Omission[]
}

export const newAccount = (): Account => ({ checks: [], faults: [], notes: [], omissions: [] })

export interface VerifyResult extends Account {
  equal: boolean
  rows: number
  /** The part of the source that was asked for, in words. It is empty for the whole. */
  scope: string[]
  /** What the user has left out of that part, for all outputs. */
  omissions: ReturnType<typeof merged>
  /** What was proved, in one sentence. */
  verdict: string
}

export function newCheck(path: string, keepsRows: boolean): Check {
  const counts = {
    rows: 0,
    files: 0,
    unsummed: 0,
    missing: 0,
    extra: 0,
    repeated: 0,
    different: 0,
    erased: 0,
    rechecked: 0,
  }
  return {
    path,
    equal: false,
    ...counts,
    keepsRows,
    areNewer: false,
    removed: [],
    faults: [],
    notes: [],
    omissions: [],
    limits: [],
    differences: [],
  }
}

/** A row's values by column. Equal values have equal digests. */
export interface ShownRow {
  name: string
  hasId: boolean
  values: { key: string; text?: string; digest: string }[]
}

/** The part of two long texts in which they begin to differ. */
function excerpts(source: string | undefined, output: string | undefined): (string | undefined)[] {
  let same = 0
  while (source && output && same < source.length && source[same] === output[same]) same++
  const start = Math.max(same - SHOWN_LENGTH / 2, 0)
  return [source, output].map(
    text =>
      text &&
      `${start > 0 ? '...' : ''}${text.slice(start, start + SHOWN_LENGTH)}${text.length > start + SHOWN_LENGTH ? '...' : ''}`.toWellFormed(),
  )
}

function differing(source: ShownRow, output: ShownRow): Pick<Difference, 'column' | 'source' | 'output'>[] {
  const [ours, theirs] = [source, output].map(({ values }) => new Map(values.map(value => [value.key, value])))
  return [...new Set([...ours.keys(), ...theirs.keys()])].flatMap(column => {
    const [a, b] = [ours.get(column), theirs.get(column)]
    const [inSource, inOutput] = excerpts(a?.text, b?.text)
    return a?.digest === b?.digest ? [] : [{ column, source: inSource, output: inOutput }]
  })
}

/** Puts findings into a check. `show` finds a row again. */
export async function addFindings(
  check: Check,
  { first, sourceRows, outputRows, ...counts }: Findings,
  hasSource: boolean,
  show: (side: 'source' | 'output', mark: RowMark) => Promise<ShownRow>,
): Promise<void> {
  Object.assign(check, counts, { rows: outputRows, sourceRows: hasSource ? sourceRows : undefined })
  if (counts.erased > 0) check.omissions.push({ kind: 'erased', rows: counts.erased })
  const missing = first.missing && (await show('source', first.missing.source!))
  const extra = hasSource && !check.keepsRows && first.extra ? await show('output', first.extra.output!) : undefined
  let pair = first.different && [
    await show('source', first.different.source!),
    await show('output', first.different.output!),
  ]
  // without ids, a row that has changed shows as one that is missing and a similar one that is extra
  if (
    missing &&
    extra &&
    !missing.hasId &&
    differing(missing, extra).length <= Math.max(missing.values.length / 2, 1)
  ) {
    const changed = Math.min(check.missing, check.extra)
    Object.assign(check, {
      missing: check.missing - changed,
      extra: check.extra - changed,
      different: check.different + changed,
      areNewer: false,
    })
    pair ??= [missing, extra]
  }
  const isPaired = missing !== undefined && pair?.[0] === missing
  if (missing && !isPaired) check.differences.push({ kind: 'missing', row: missing.name })
  if (extra && !isPaired) check.differences.push({ kind: 'extra', row: extra.name })
  if (first.repeated)
    check.differences.push({ kind: 'repeated', row: (await show('output', first.repeated.output!)).name })
  if (pair) check.differences.push({ kind: 'different', row: pair[0].name, ...differing(pair[0], pair[1])[0] })
  check.equal =
    check.faults.length + check.missing + check.repeated + check.different + (check.keepsRows ? 0 : check.extra) === 0
}

function describeRows({ kind, row, column, source, output }: Difference): string {
  const values =
    column === undefined
      ? ''
      : `: ${quoted(column)} is ${source ?? 'absent'} in the source and ${output ?? 'absent'} in the output`
  return ` The first is ${row}${kind === 'different' ? values : ''}.`
}

/** The lines about one check. */
export function checkLines(check: Check): string[] {
  const { path, rows, files, removed, differences, keepsRows } = check
  const counted = (kind: Category, what: string): string[] => {
    const first = differences.find(each => each.kind === kind)
    return check[kind] > 0 ? [`${formatCount(check[kind], 'row')} ${what}.${first ? describeRows(first) : ''}`] : []
  }
  const shown = [...removed.slice(0, 5), ...(removed.length > 5 ? ['...'] : [])]
  const lines = [
    ...check.faults,
    ...counted('missing', `missing${check.areNewer ? ', all newer than the last export' : ''}`),
    ...counted('extra', keepsRows ? 'that the source no longer has' : 'extra'),
    ...counted('repeated', 'repeated'),
    ...counted('different', 'different'),
    ...(check.erased > 0 ? [`${formatCount(check.erased, 'row')} erased.`] : []),
    ...(removed.length > 0 ? [`${formatCount(removed.length, 'old file')} removed: ${shown.join(', ')}`] : []),
    ...(check.unsummed > 0
      ? [`${formatCount(check.unsummed, 'file')} without a checksum on record could be read whole.`]
      : []),
    ...check.notes,
  ]
  return [`${path}: ${formatCount(rows, 'row')} in ${formatCount(files, 'file')}`, ...lines.map(line => `  ${line}`)]
}

const total = (checks: Check[], count: (check: Check) => number): number =>
  checks.reduce((sum, check) => sum + count(check), 0)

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
  return `Not proved: ${found.join(', ')}${within}. ${isBehind ? 'They are all newer than the last export, so export again.' : 'Keep the source.'}`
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
  return `Proved: the output has each of the source's ${rows}${within} once, ${extent}.${rechecked > 0 ? busy : ''}`
}

/** Whether a range or a condition has met no row. The tables that a range cannot narrow count only if there is no other. */
function selectsNothing(checks: Check[], scope: Scope): boolean {
  const narrowed = checks.filter(({ rangeColumns }) => scope.where !== undefined || rangeColumns?.length !== 0)
  return scope.selectsRows && total(narrowed.length > 0 ? narrowed : checks, each => each.sourceRows ?? each.rows) === 0
}

/** What an account proves. */
export function resultOf(account: Account, asked: Scope, hasSource: boolean): VerifyResult {
  const { checks } = account
  const current = checks.filter(({ isLeftover }) => !isLeftover)
  const isSound = account.faults.length === 0 && checks.every(({ equal }) => equal)
  const faults = [...account.faults]
  if (isSound && selectsNothing(current, asked))
    faults.push(
      `No row ${asked.where === undefined ? 'lies in that range. Check -s and -e' : 'meets the condition. Check --where'}.`,
    )
  else if (isSound && checks.length === 0)
    faults.push('No output at this path is among those that are asked for. Check the path and the flags.')
  const columns = [...new Set(current.flatMap(({ rangeColumns = [] }) => rangeColumns))]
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
  return { ...account, equal, rows, faults, scope, omissions, verdict }
}
