// Converts JSON objects and arrays to STRUCT and LIST. One call of json_transform types the fields that need only a
// cast. It leaves the others as JSON, and those are converted by the same rules as columns.
import escapeRegExp from 'escape-string-regexp'

import { identifier, literal } from '../parquet/sql.js'
import type { Cell, ValueFacts } from './cell.js'
import { childrenOf, type Column, isNested, storedType, UNTYPED } from './column.js'
import { holdsStrings, isUnixTime } from './join.js'
import { Kind } from './kinds.js'
import { mapMarked, markedType, splitJson, type SplitValue, STRING } from './print.js'

type FromJson = (column: Column, parts: SplitValue, seen: ValueFacts, castFailure?: string) => Cell

/**
 * The SQL for a nested value, with the conditions under which its cast fails and under which it cannot be printed back.
 */
interface Converted {
  value: string
  castFailures: string[]
  losses: string[]
}

/** The structure to ask json_transform for and, unless that gives the final type, how to convert its result. */
interface TransformPlan {
  structure: unknown
  convert?(value: string): Converted
}

/** In a structure, marks a field of strings that also has other values. To DuckDB it is another name for VARCHAR. */
const MIXED = 'TEXT'
/** The cost of a scalar that needs more than a cast. */
const CONVERTED_COST = 10

/** Up to this cost, each part of a column gets SQL of its own. */
const MOST_COST = 2000

const anyOf = (conditions: string[]): string => `(${conditions.map(each => `(${each})`).join(' OR ')})`

export const listType = (element: Column): string => `${storedType(element)}[]`
export const structType = (fields: Column[]): string =>
  `STRUCT(${fields.map(field => `${identifier(field.name)} ${storedType(field)}`).join(', ')})`

/**
 * Calls json_transform. It rounds the numbers in fields of text or JSON unless it is also asked for a DECIMAL,
 * so such a value is wrapped in an object with an unused DECIMAL field.
 */
function transformed(text: string, structure: unknown): string {
  const asked = JSON.stringify(structure)
  if (!asked.includes('"JSON"') && !asked.includes(`"${MIXED}"`)) return `json_transform(${text}, ${literal(asked)})`
  const wrapper = literal(`{"value":${asked},"digits":"DECIMAL(38,0)"}`)
  return `struct_extract(json_transform('{"value":' || ${text}::VARCHAR || '}', ${wrapper}), 'value')`
}

/** How many objects a JSON text has at all depths, and how many other values besides nulls. */
function valueCounts(json: string): string {
  const bare = String.raw`regexp_replace(regexp_replace(${json}, '${STRING}', 's', 'g'), 's\s*:|null', '', 'g')`
  return String.raw`[len(regexp_extract_all(${bare}, '\{')), len(regexp_extract_all(${bare}, '\[|[\w.+-]+'))]`
}

class Planner {
  private names: number = 0

  constructor(
    private readonly fromJson: FromJson,
    private readonly sanitized: boolean | undefined,
  ) {}

  /** Converts the JSON text of an object or array. */
  fromText(column: Column, text: string): Converted {
    const { structure, convert } = column.fields ? this.struct(column.fields) : this.list(column.element!)
    const castFailure = column.guarded ? `${text} IS NOT NULL AND NOT (${this.fits(column, text)})` : undefined
    const fitting = castFailure ? `CASE WHEN NOT (${castFailure}) THEN ${text} END` : text
    const typed = transformed(fitting, structure)
    const own = castFailure ? [castFailure] : []
    const unmixed = JSON.stringify(structure, (_, each: unknown) => (each === MIXED ? 'JSON' : each))
    const hasMixed = unmixed !== JSON.stringify(structure)
    // one comparison finds a value that is no string in any of the mixed fields
    const lost = hasMixed
      ? [...own, `to_json(${typed})::VARCHAR <> to_json(${transformed(fitting, JSON.parse(unmixed))})::VARCHAR`]
      : own
    if (!convert) return { value: typed, castFailures: own, losses: lost }
    // a lambda over a one-element list names the typed value, so that its SQL is not repeated for each field
    const { value, castFailures, losses } = this.overList(`[${typed}]`, convert)
    return { value: `${value}[1]`, castFailures: [...own, ...castFailures], losses: [...lost, ...losses] }
  }

  /**
   * The same with SQL that grows with neither the number of parts nor the depth of their lists, though it runs slower.
   * It converts the scalars in the value's text, as `nestedJson` prints them.
   */
  byText(column: Column, text: string): Converted {
    const scalars = new Map<string, Converted>()
    const numberOf = (scalar: Column): number => {
      const json = `(piece.value ->> '$')`
      const made = this.leaf({ ...scalar, guarded: true }).convert?.(json) ?? {
        value: json,
        castFailures: [],
        losses: [],
      }
      return [...scalars.set(JSON.stringify(made), made).keys()].indexOf(JSON.stringify(made))
    }
    const structureOf = (part: Column, leaf: string): unknown => {
      if (!isNested(part)) return leaf
      if (part.element) return [structureOf(part.element, leaf)]
      return Object.fromEntries(part.fields!.map(field => [field.name, structureOf(field, leaf)]))
    }
    const [texts, marked] = [markedType(column, () => 'VARCHAR'), markedType(column, numberOf)]
    // JSON has no raw control character, so 1 can mark a failure and 2 a loss
    const sqls = [...scalars.values()].map(({ value, castFailures, losses }) => {
      const mark = `CASE WHEN ${anyOf(['false', ...castFailures])} THEN chr(1) WHEN ${anyOf(['false', ...losses])} THEN chr(2) END`
      return `concat(coalesce(to_json((${value})::VARCHAR)::VARCHAR, 'null'), ${mark})`
    })
    // json_transform drops unknown keys and what stands in place of an array, and makes any value the object that is due
    const drops = `${valueCounts(text)} <> ${valueCounts("coalesce(to_json(known)::VARCHAR, '')")}`
    const scalarsOfKnown = mapMarked(`to_json(known::${texts}::${marked})::VARCHAR`, sqls)
    const json = `list_transform([${transformed(text, structureOf(column, 'JSON'))}], lambda known: CASE WHEN ${drops} THEN 'null' || chr(1) ELSE ${scalarsOfKnown} END)[1]`
    const asked = literal(JSON.stringify(structureOf(column, 'VARCHAR')))
    return {
      value: String.raw`json_transform(regexp_replace(${json}, '[\x01\x02]', '', 'g'), ${asked})::${column.type}`,
      castFailures: [`contains(${json}, chr(1))`],
      // a null may be under an unknown key
      losses: [String.raw`regexp_matches(${text}, '"\s*:\s*null')`, String.raw`regexp_matches(${json}, '[\x01\x02]')`],
    }
  }

  private fits({ fields }: Column, text: string): string {
    if (!fields) return `json_type(${text}) = 'ARRAY'`
    const keys = `json_keys(${text})`
    const known = fields.map(({ name }) => literal(name))
    return `json_type(${text}) = 'OBJECT' AND list_has_all([${known}], ${keys}) AND list_unique(${keys}) = len(${keys})`
  }

  private plan(column: Column): TransformPlan {
    if (!isNested(column)) return this.leaf(column)
    if (column.guarded) return { structure: 'JSON', convert: json => this.fromText(column, json) }
    return column.fields ? this.struct(column.fields) : this.list(column.element!)
  }

  private struct(fields: Column[]): TransformPlan {
    const plans = fields.map(field => this.plan(field))
    const structure = Object.fromEntries(fields.map(({ name }, index) => [name, plans[index].structure]))
    if (plans.every(({ convert }) => !convert)) return { structure }
    const convert = (struct: string): Converted => {
      const parts = fields.map(({ name }, index) => {
        const value = `struct_extract(${struct}, ${literal(name)})`
        return plans[index].convert?.(value) ?? { value, castFailures: [], losses: [] }
      })
      const members = parts.map(({ value }, index) => `${identifier(fields[index].name)} := ${value}`)
      return {
        value: `CASE WHEN ${struct} IS NOT NULL THEN struct_pack(${members.join(', ')}) END`,
        castFailures: parts.flatMap(({ castFailures }) => castFailures),
        losses: parts.flatMap(({ losses }) => losses),
      }
    }
    return { structure, convert }
  }

  private list(element: Column): TransformPlan {
    const { structure, convert } = this.plan(element)
    return { structure: [structure], convert: convert && (list => this.overList(list, convert)) }
  }

  private overList(list: string, convert: (element: string) => Converted): Converted {
    const name = `n${this.names++}`
    const { value, castFailures, losses } = convert(name)
    const each = (sql: string): string => `list_transform(${list}, lambda ${name}: ${sql})`
    const inAny = (conditions: string[]): string[] =>
      conditions.length > 0 ? [`list_contains(${each(anyOf(conditions))}, true)`] : []
    return { value: each(value), castFailures: inAny(castFailures), losses: inAny(losses) }
  }

  leaf(column: Column): TransformPlan {
    const { type, form, kinds = 0, guarded } = column
    if (type === UNTYPED && !guarded) return { structure: storedType(column) }
    const cellOf = (json: string): Omit<Cell, 'column' | 'text'> => {
      const text = `${json}::VARCHAR`
      if (type === UNTYPED) return { value: 'NULL::VARCHAR', castFailure: `${text} IS NOT NULL`, exact: text }
      const split = splitJson(text)
      const seen = { kinds, offset: column.hasOtherOffsets ? NaN : column.offset, sanitized: this.sanitized }
      if (form === 'json') return this.fromJson(column, { json: text }, seen)
      if (guarded) {
        const isOther = `${holdsStrings(column) ? split.json : split.string} IS NOT NULL`
        const other = type === 'VARCHAR' ? undefined : type === 'BOOLEAN' ? `${text} NOT IN ('true', 'false')` : isOther
        return this.fromJson({ ...column, chosen: true }, split, { ...seen, kinds: Kind.all }, other)
      }
      const hasOthers = kinds & ~(Kind.strings | Kind.formats)
      const parts = {
        string: kinds & Kind.strings ? split.string : undefined,
        json: hasOthers ? split.json : undefined,
      }
      return this.fromJson(column, parts, seen)
    }
    if (!cellOf('value').exact && !isUnixTime(column)) return { structure: type }
    if (type === 'VARCHAR' && form === 'string' && !guarded) return { structure: MIXED }
    const convert = (json: string): Converted => {
      const { value, castFailure, exact } = cellOf(json)
      return { value, castFailures: castFailure ? [castFailure] : [], losses: exact ? [`${exact} IS NOT NULL`] : [] }
    }
    return { structure: 'JSON', convert }
  }
}

/**
 * What converting JSON to a column costs DuckDB, counted in parts that need only a cast. A list with any other part
 * takes a lambda, and DuckDB holds the body of each lambda twice.
 */
export function conversionCost(column: Column, fromJson: FromJson): number {
  const planner = new Planner(fromJson, column.mended)
  const measure = (part: Column): { cost: number; converts: boolean } => {
    if (!isNested(part))
      return planner.leaf(part).convert ? { cost: CONVERTED_COST, converts: true } : { cost: 1, converts: false }
    const children = childrenOf(part).map(measure)
    const converts = children.some(child => child.converts)
    const sum = children.reduce((total, { cost }) => total + cost, 0)
    return { cost: 1 + (converts && part.element ? 2 * sum : sum), converts }
  }
  return measure(column).cost - 1
}

/** The fields that have been both null and absent. Their NULL prints as absent, so a null there needs `_exact`. */
function hiddenNulls(column: Column): string[] {
  return childrenOf(column).flatMap(part => [...(part.nulls && part.absent ? [part.name] : []), ...hiddenNulls(part)])
}

/**
 * Converts JSON text to a STRUCT or LIST column. If any field cannot be printed back, `_exact` takes the whole value.
 */
export function fromNested(column: Column, text: string, fromJson: FromJson): Cell {
  const planner = new Planner(fromJson, column.mended)
  // only a column that must keep its type gets that costly
  const isCostly = conversionCost(column, fromJson) > MOST_COST
  const { value, castFailures, losses } = isCostly ? planner.byText(column, text) : planner.fromText(column, text)
  const keys = [...new Set(hiddenNulls(column))].map(key => escapeRegExp(key))
  // a key that is written with an escape could be any of these keys, so it matches too
  const nullKey = String.raw`("(${keys.join('|')})"|\\.[^"]*")\s*:\s*null`
  const lost = keys.length > 0 ? [`regexp_matches(${text}, ${literal(nullKey)})`, ...losses] : losses
  return {
    column,
    value,
    text,
    castFailure: castFailures.length > 0 ? anyOf(castFailures) : undefined,
    exact: lost.length > 0 ? `CASE WHEN ${anyOf(lost)} THEN ${text} END` : undefined,
  }
}
