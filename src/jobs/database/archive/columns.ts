// How an archive's columns follow those of its table.
import { type Column, sourceNameOf } from '../../../schema/column.js'
import { isNumber, join } from '../../../schema/join.js'
import { ColumnNames } from '../../../schema/names.js'
import { columnFacts, type Mapping } from '../../../sources/postgres/columns.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import type { ColumnPlan } from '../../../sources/postgres/types.js'

/** Readers would replace a column of such a name with the value in its file's folders. `hour` is taken only where a folder has it. */
const FOLDER_KEYS = ['table', 'year', 'month', 'day']
const TEXT = /^(text|character varying(\(\d+\))?)$/

/** A column of the archive in this cycle. */
export interface Evolved {
  /** With the type that fetched rows are written in. */
  column: Column
  /** As the files have it. A column that the table has just gained has none. */
  old?: Column
  /** A column that the table has dropped has none. */
  plan?: ColumnPlan
  /** Set if its type has changed. Unless the change is `exact`, the database may have changed its values too. */
  retyped?: 'exact' | 'inexact'
}

function changeOfType(old: Column, { source: { declared, base }, type }: ColumnPlan): Evolved['retyped'] {
  const { sourceType, readAs = old.type } = old
  // a column with no source type on record may have the names of objects as another role saw them
  const isSameSource =
    sourceType === undefined
      ? !base.settings.includes('search_path')
      : (sourceType === declared || (TEXT.test(sourceType) && TEXT.test(declared))) && old.labels === base.labels
  if (isSameSource && readAs === type && !old.needsRehash) return undefined
  const isWider = isNumber(old.type) && old.type !== type && join({ type: old.type }, { type }).type === type
  return isWider ? 'exact' : 'inexact'
}

/** A column keeps its name while the table's does. One that was dropped gives its name up to a column that needs it. */
function withNames(evolved: Evolved[], folderKeys: string[]): Evolved[] {
  const wanted = evolved.filter(({ old, plan }) => plan && (!old || sourceNameOf(old) !== plan.source.name))
  const needed = new Set(wanted.map(({ plan }) => plan!.source.name.toLowerCase()))
  const displaced = evolved.filter(({ old, plan }) => !plan && needed.has(old!.name.toLowerCase()))
  const changing = new Set([...wanted, ...displaced])
  const names = new ColumnNames([
    ...FOLDER_KEYS,
    ...folderKeys,
    ...evolved.filter(each => !changing.has(each)).map(({ old }) => old!.name),
  ])
  for (const each of changing) {
    const { plan, column } = each
    const named = plan
      ? names.column(plan.source.name)
      : { name: names.claim(`${column.name}_dropped`), source: sourceNameOf(column) }
    each.column = { ...column, source: undefined, ...named }
  }
  return evolved
}

/** The archive's columns once they also hold the planned ones. A column that the table has dropped stays. */
export function evolveColumns(
  known: Column[],
  mapping: Mapping,
  table: TableInfo,
  plans: ColumnPlan[],
  folderKeys: string[],
): Evolved[] {
  const version = Math.max(0, ...known.map(({ since = 0 }) => since)) + 1
  const planned = new Map(plans.map(plan => [mapping.get(plan.source), plan]))
  const facts = (plan: ColumnPlan): Partial<Column> => columnFacts(table, plan)
  const kept = known.map((old): Evolved => {
    const plan = planned.get(old)
    if (!plan) return { old, column: { ...old, number: undefined, key: undefined } }
    const retyped = changeOfType(old, plan)
    return {
      old,
      plan,
      retyped,
      column: { ...old, ...facts(plan), ...(retyped && { type: plan.type, readAs: undefined }) },
    }
  })
  const added = plans
    .filter(({ source }) => !mapping.has(source))
    .map((plan): Evolved => ({
      plan,
      column: { name: plan.source.name, type: plan.type, ...facts(plan), since: version },
    }))
  return withNames([...kept, ...added], folderKeys)
}

/** The names that the files use for renamed columns, by their new names. */
export function oldNamesOf(evolved: Evolved[]): Map<string, string> {
  return new Map(
    evolved.flatMap(({ column, old }) => (old && old.name !== column.name ? [[column.name, old.name]] : [])),
  )
}
