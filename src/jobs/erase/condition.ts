// Takes the condition of `erase` apart with DuckDB's parser, so that each predicate can be tried on each column that it may mean.
import { type Engine, SqlError } from '../../parquet/engine.js'
import { helperName, literal } from '../../parquet/sql.js'

/** A column that a predicate reads, with the keys that lead to a value inside it. An element of an array is an empty key. */
export interface ColumnRef {
  name: string
  path: string[]
  /** What stands for the column in the predicate's SQL. */
  placeholder: string
}

export interface Constant {
  sql: string
  text: string
  isString: boolean
}

/** A part of the condition that is no AND, OR or NOT. */
export interface Predicate {
  sql: string
  refs: ColumnRef[]
  /** Set if it may read further columns, through `COLUMNS` or a subquery. */
  isOpaque: boolean
  /** The names inside its subqueries, any of which may be that of a column of the row. */
  innerNames: string[]
  /** Set if it compares its one use with constants, by `=` or `IN`. */
  equality?: { left: string; constants: Constant[] }
}

export type Condition = Predicate | { operator: 'AND' | 'OR' | 'NOT'; parts: Condition[] }

/** An expression as `json_serialize_sql` gives it, with the fields that are read here. */
interface Node {
  class: string
  type: string
  children: Node[]
  child: Node
  subquery: unknown
  left: Node
  right: Node
  lhs: Node
  expr: Node
  syntax_type: string
  function_name: string
  arguments: { expression: Node }[]
  column_names: string[]
  literal: { kind: string; text: string }
}

interface Parsed {
  error?: boolean
  error_message?: string
  statements: { node: { select_list?: Node[]; from_table: { type: string }; where_clause: unknown } }[]
}

const OPERATORS: Record<string, 'AND' | 'OR' | 'NOT' | undefined> = {
  CONJUNCTION_AND: 'AND',
  CONJUNCTION_OR: 'OR',
  OPERATOR_NOT: 'NOT',
}
const EXTRACTS = /^(->>|json_(extract(_string|_path|_path_text)?|value)|struct_extract)$/
/** These are written like columns. */
const KEYWORDS = /^(current_(date|time|timestamp)|localtime(stamp)?)$/i

export const predicatesIn = (condition: Condition): Predicate[] =>
  'parts' in condition ? condition.parts.flatMap(predicatesIn) : [condition]

export const labelOf = ({ name, path }: ColumnRef): string => [name, ...path.filter(Boolean)].join('.')

/** The keys in the constant that an extraction takes: one key, an index, a JSON path or a JSON pointer. */
function keysIn({ kind, text }: Node['literal']): string[] {
  if (kind !== 'STRING') return ['']
  if (!/^[$/]/.test(text)) return [text]
  return [...text.slice(1).matchAll(/"([^"]*)"|\[[^\]]*]|[^"./[]+/g)].map(
    ([step, quotedKey]) => quotedKey ?? step.replace(/^(\[.*|\d+)$/, ''),
  )
}

/** The column that an expression reads and the path into it, if that is all that it does. */
function accessOf(node: Node): { column: Node; path: string[] } | undefined {
  if (node.class === 'COLUMN_REF')
    return KEYWORDS.test(node.column_names[0]) ? undefined : { column: node, path: node.column_names.slice(1) }
  const [from, key] =
    node.class === 'FUNCTION' && EXTRACTS.test(node.function_name)
      ? node.arguments.map(({ expression }) => expression)
      : /^(ARRAY|STRUCT)_EXTRACT$/.test(node.type)
        ? node.children
        : node.syntax_type === 'SINGLE_ARROW'
          ? [node.lhs, node.expr]
          : []
  const outer = key?.class === 'CONSTANT' ? accessOf(from) : undefined
  return outer && { ...outer, path: [...outer.path, ...keysIn(key.literal)] }
}

const namesIn = (value: unknown): string[] =>
  value && typeof value === 'object' ? ((value as Node).column_names ?? Object.values(value).flatMap(namesIn)) : []

class Parser {
  private placeholders: number = 0

  constructor(
    private readonly engine: Engine,
    private readonly parsed: Parsed,
  ) {}

  async condition(node: Node): Promise<Condition> {
    const operator = OPERATORS[node.type]
    if (operator) return { operator, parts: await Promise.all(node.children.map(each => this.condition(each))) }
    const predicate: Predicate = { sql: '', refs: [], isOpaque: false, innerNames: [] }
    this.findRefs(node, predicate, [])
    predicate.sql = await this.print(node)
    predicate.equality = await this.equalityIn(node)
    return predicate
  }

  /** Notes the columns that an expression reads, and puts placeholders for them. `bound` are the parameters of lambdas. */
  private findRefs(value: unknown, predicate: Predicate, bound: string[]): void {
    if (!value || typeof value !== 'object') return
    const node = value as Node
    const access = node.class ? accessOf(node) : undefined
    const [name] = access?.column.column_names ?? []
    if (access && bound.includes(name)) return
    if (access) {
      const placeholder = (access.column.column_names[0] = helperName(`use${this.placeholders++}`))
      return void predicate.refs.push({ name, path: access.path, placeholder })
    }
    predicate.isOpaque ||= node.class === 'STAR' || (node.class === 'SUBQUERY' && !node.child)
    if (node.class === 'SUBQUERY') {
      predicate.innerNames.push(...namesIn(node.subquery))
      this.findRefs(node.child, predicate, bound)
    } else if (node.syntax_type === 'LAMBDA_KEYWORD')
      this.findRefs(node.expr, predicate, [...bound, ...namesIn(node.lhs)])
    else for (const each of Object.values(node)) this.findRefs(each, predicate, bound)
  }

  private async equalityIn({ class: kind, type, left, right, children }: Node): Promise<Predicate['equality']> {
    const sides =
      kind === 'COMPARISON' && type === 'COMPARE_EQUAL' ? (accessOf(left) ? [left, right] : [right, left]) : []
    const [subject, ...values] = type === 'COMPARE_IN' ? children : sides
    const literals = values.map(each => (each.class === 'CAST' ? each.child : each).literal)
    if (!subject || !accessOf(subject) || literals.some(each => !each || each.kind === 'NULL_LITERAL')) return undefined
    const constants = values.map(async (each, index): Promise<Constant> => {
      const { kind: own, text } = literals[index]
      const isString = own === 'STRING' && each.class === 'CONSTANT'
      const sql = isString
        ? literal(text)
        : /^(INTEGER|NUMERIC)$/.test(own) && each.class === 'CONSTANT'
          ? text
          : await this.print(each)
      return { sql, text, isString }
    })
    return { left: await this.print(subject), constants: await Promise.all(constants) }
  }

  private async print(node: Node): Promise<string> {
    const [statement] = this.parsed.statements
    const json = JSON.stringify({
      ...this.parsed,
      statements: [{ ...statement, node: { ...statement.node, select_list: [node] } }],
    })
    const [sql] = await this.engine.firstRow([`json_deserialize_sql(${literal(json)}::JSON)`], '')
    return sql!.slice('SELECT '.length)
  }
}

export async function parseCondition(engine: Engine, where: string): Promise<Condition> {
  // it may end in a comment
  const [json] = await engine.firstRow([`json_serialize_sql(${literal(`SELECT (${where}\n)`)})`], '')
  // a location that is not known is too large a number for JavaScript
  const parsed = JSON.parse(json!, (key, value) => (key.startsWith('query_location') ? undefined : value)) as Parsed
  if (parsed.error) throw new SqlError(`Parser Error: ${parsed.error_message!.split('\n')[0]}`, 'invalid')
  const [{ node }, second] = parsed.statements
  if (second || node.select_list?.length !== 1 || node.from_table.type !== 'EMPTY' || node.where_clause)
    throw new SqlError('it is not one expression', 'invalid')
  return new Parser(engine, parsed).condition(node.select_list[0])
}
