// What `verify` has found, as data and in words.
import { quoted } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { Category, Findings, RowMark, ShownRow } from '../../stored/digest/comparison.js'
import type { Omission } from '../../stored/digest/omissions.js'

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
  /** Set for a mirror. */
  isMirror?: boolean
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
  /** The columns that a range went by in the tables without an output. */
  rangeColumns: string[]
}

export const newAccount = (): Account => ({ checks: [], faults: [], notes: [], omissions: [], rangeColumns: [] })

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
