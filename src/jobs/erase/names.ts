// What a name in the condition of `erase` stands for in one output: which columns, and what the rules have done to them.
import { listed, quoted, UsageError } from '../../common/errors.js'
import { type Column, isNested, sourceNameOf } from '../../schema/column.js'
import { Kind } from '../../schema/kinds.js'
import { appliesAtAnyDepth, isPattern } from '../../schema/name-patterns.js'
import { RuleNode } from '../../sources/json/rule-tree.js'
import type { Entries, TableSettings } from '../../table/state/entries.js'
import type { ColumnRef } from './condition.js'

/** What is known of an output's columns. */
export interface OutputSchema extends Pick<Entries, 'schema' | 'formerNames'> {
  place: string
  settings: TableSettings
  isOfEvents: boolean
  /** The keys of its folders. */
  partitions: string[]
  /** The columns that the same table of the database has in a later folder. */
  successors: Column[]
}

/** `mixed` is a value that holds ruled ones, or a part of one that is hashed whole. */
export type Protection = 'plain' | 'hashed' | 'withheld' | 'mixed'

const isSame = (a: string, b: string): boolean => a.toLowerCase() === b.toLowerCase()

/** Whether a name is one that a column of the output has had. */
export const isFormerName = ({ name }: ColumnRef, { formerNames }: OutputSchema): boolean =>
  formerNames.some(([former]) => isSame(former, name))

/** The column that a name means in SQL. Of those whose names differ only in case, the first is `name_1`. */
function columnNamed(name: string, columns: Column[], { schema, place, isOfEvents }: OutputSchema): Column | undefined {
  const clashing = (wanted: string): Column[] => {
    const present = schema.filter(({ role, number }) => !role && (isOfEvents || number !== undefined))
    const own = present.filter(column => isSame(sourceNameOf(column), wanted))
    return own.length > 1 ? own : []
  }
  const own = clashing(name)
  if (own.length > 0) {
    const ways = own.map(
      column =>
        `${quoted(isSame(column.name, name) ? `${column.name}_1` : column.name)} for ${quoted(sourceNameOf(column))}`,
    )
    throw new UsageError(
      `${quoted(name)} may mean any of ${listed(own.map(sourceNameOf))} in ${place}, since SQL ignores case. Nothing was erased. Write ${ways.join(' and ')}.`,
    )
  }
  const first = name.replace(/_1$/, '')
  const wanted = columns.some(column => isSame(column.name, name)) || clashing(first).length === 0 ? name : first
  return columns.find(column => isSame(column.name, wanted))
}

/**
 * The columns of a file that a name may mean: that with the name, and then those that had it before they were dropped or
 * renamed, or that have since been renamed to it.
 */
export function columnsFor(name: string, columns: Column[], searched: OutputSchema): Column[] {
  const { schema, formerNames, successors } = searched
  const own = columnNamed(name, columns, searched)
  const names = [
    own ? sourceNameOf(own) : name,
    ...formerNames.flatMap(([former, now]) => (isSame(former, name) ? (now ?? []) : [])),
  ]
  const isNamed = (column: Column): boolean => !column.role && names.some(each => isSame(each, sourceNameOf(column)))
  const numbers = [...schema, ...successors].filter(isNamed).map(({ number }) => number)
  const formers = formerNames.flatMap(([former, now]) =>
    now !== null && names.some(each => isSame(each, now)) ? former : [],
  )
  const isRenamed = (column: Column): boolean =>
    (column.number !== undefined && numbers.includes(column.number)) ||
    (formers.includes(sourceNameOf(column)) && !schema.some(each => each.name === column.name))
  // the user has told apart the columns that differ in case
  const isOther = (column: Column): boolean =>
    Boolean(own) &&
    sourceNameOf(column) !== sourceNameOf(own!) &&
    isSame(sourceNameOf(column), sourceNameOf(own!)) &&
    (searched.isOfEvents || column.number !== undefined)
  return [
    ...(own ? [own] : []),
    ...columns.filter(column => column !== own && (isNamed(column) || isRenamed(column)) && !isOther(column)),
  ]
}

/** Where the rules stand at a column, or at a name that has none. */
function nodeOf(name: string, column: Column | undefined, { settings, isOfEvents }: OutputSchema): RuleNode {
  const { redactions = { drop: [], hash: [] }, redacted = [] } = settings
  if (isOfEvents) {
    const root = RuleNode.root(redactions)
    if (column?.role)
      return column.role === 'envelope'
        ? root.envelope()
        : column.role === 'extra' || column.role === 'payload'
          ? root
          : RuleNode.root({ drop: [], hash: [] })
    return column ? root.child(sourceNameOf(column)) : root.childInAnyCase(name)
  }
  const own = redacted.filter(each =>
    column ? each.name === sourceNameOf(column) : isSame(each.name, name) && each.number !== 0,
  )
  const pathOf = ({ path }: { path: string }): string => (path ? `column.${path}` : 'column')
  const [drop, hash] = [own.filter(({ action }) => action !== 'hash'), own.filter(({ action }) => action === 'hash')]
  const anyCase = own.filter(({ rule }) => isPattern(rule)).map(pathOf)
  return RuleNode.root({ drop: drop.map(pathOf), hash: hash.map(pathOf), anyCase }).child('column')
}

/** What the output's rules have done to the value that a reference reads in a column. */
export function protectionOf(
  { name, path }: Pick<ColumnRef, 'name' | 'path'>,
  column: Column | undefined,
  searched: OutputSchema,
): Protection {
  let node = nodeOf(name, column, searched)
  for (const key of path) {
    if (node.action === 'drop') break
    if (node.action === 'hash' || (node.action && key !== '')) return 'mixed'
    if (key !== '') node = node.childInAnyCase(key)
  }
  if (node.action) return node.action === 'drop' ? 'withheld' : 'hashed'
  const isContainer =
    path.length === 0 &&
    column &&
    (!searched.isOfEvents || column.role || isNested(column) || column.kinds! & Kind.nested)
  return node.remaining.some(rest => isContainer || !appliesAtAnyDepth(rest.path)) ? 'mixed' : 'plain'
}
