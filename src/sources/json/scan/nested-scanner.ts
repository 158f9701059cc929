import { Texts } from '../../../parquet/values.js'
import { Kind } from '../../../schema/kinds.js'
import { Found, found } from './classify.js'
import { copyString } from './copy-string.js'
import { Byte, type JsonSyntax } from './json-syntax.js'
import { makeOpaque, MOST_FIELDS, nothingObserved, type Observed, observeNumber, observeString } from './observed.js'
import { StringToken, type StringTable } from './string-table.js'

/** Objects and arrays below this many levels stay JSON. */
const DEEPEST_LEVEL = 12
/** A column with more nested fields and elements than this, over all levels, stays JSON. */
export const MOST_DESCENDANTS = 2000

/** A column or nested field, while a block is scanned. */
export class NestedNode {
  element: NestedNode | undefined = undefined
  readonly fields: Map<number, NestedNode> = new Map()
  /**
   * Guesses for the next key: the first field of this node's last object, and the field that last followed this one.
   */
  first: NestedNode | undefined = undefined
  next: NestedNode | undefined = undefined
  /** The number of the last object that had this field, which reveals a repeated key. */
  lastObject: number = 0
  /** In a column's root node, how many nodes lie below it. */
  descendants: number = 0

  constructor(
    readonly seen: Observed,
    readonly key: StringToken = new StringToken(-1, 0, 0),
  ) {}
}

/** Observes the fields and elements of objects and arrays whose syntax has been checked. */
export class NestedScanner {
  private readonly unescaped: Texts = new Texts()
  private root!: NestedNode

  constructor(
    private readonly json: JsonSyntax,
    private readonly table: StringTable,
    private readonly parsesAllTimes: boolean,
  ) {}

  scan(column: NestedNode, at: number): void {
    this.container((this.root = column), at, 1)
    if (column.descendants > MOST_DESCENDANTS) makeOpaque(column.seen)
  }

  private container(node: NestedNode, at: number, depth: number): number {
    const { json } = this
    const { seen } = node
    const isObject = json.bytes[at] === Byte.openObject
    if (isObject) seen.objects++
    if (depth > DEEPEST_LEVEL) makeOpaque(seen)
    if (seen.isOpaque || this.root.descendants > MOST_DESCENDANTS) return json.value(at)
    return isObject ? this.object(node, at, depth) : this.array(node, at, depth)
  }

  private array(node: NestedNode, at: number, depth: number): number {
    const { json } = this
    const element = (node.element ??= this.newNode())
    node.seen.element = element.seen
    for (at = json.space(at + 1); json.bytes[at] !== Byte.closeArray;) {
      at = json.space(this.value(element, at, depth))
      if (json.bytes[at] === Byte.comma) at = json.space(at + 1)
    }
    return at + 1
  }

  private object(node: NestedNode, start: number, depth: number): number {
    const { json, table } = this
    const { seen } = node
    let previous: NestedNode | undefined
    let at = json.space(start + 1)
    while (json.bytes[at] !== Byte.closeObject) {
      let field = previous === undefined ? node.first : previous.next
      if (field !== undefined && table.matches(field.key, at)) {
        at += field.key.length
      } else {
        const key = table.find(at, (at = json.string(at)))
        field = node.fields.get(key.id) ?? this.newField(node, key)
        if (previous === undefined) node.first = field
        else previous.next = field
      }
      // an object with a repeated key stays JSON, since readers differ on which of the two values counts
      if (field.lastObject === seen.objects || node.fields.size > MOST_FIELDS) {
        makeOpaque(seen)
        return json.value(start)
      }
      field.lastObject = seen.objects
      previous = field
      at = json.space(this.value(field, json.expect(at, Byte.colon), depth))
      if (json.bytes[at] === Byte.comma) at = json.space(at + 1)
    }
    return at + 1
  }

  private value(node: NestedNode, at: number, depth: number): number {
    const { json, unescaped } = this
    const { bytes } = json
    const { seen } = node
    const first = bytes[at]
    if (first === Byte.n) {
      seen.nulls++
      return at + 4
    }
    seen.values++
    if (first === Byte.openObject || first === Byte.openArray) {
      seen.kinds |= Kind.nested
      seen.nested++
      return this.container(node, at, depth + 1)
    }
    if (first === Byte.quote) {
      const end = copyString(json, at, unescaped)
      seen.strings++
      seen.kinds |= observeString(seen, unescaped.pageEnd + 4, found[Found.end], this.parsesAllTimes)
      return end
    }
    const kind = first > Byte.N ? 0 : observeNumber(seen, at, seen.kinds)
    seen.kinds |= kind || (first > Byte.N ? Kind.boolean : Kind.nonFiniteNumber)
    return kind ? found[Found.end] : json.value(at)
  }

  private newField(parent: NestedNode, key: StringToken): NestedNode {
    const field = this.newNode(key)
    parent.fields.set(key.id, field)
    ;(parent.seen.fields ??= new Map()).set(this.table.strings[key.id], field.seen)
    return field
  }

  private newNode(key?: StringToken): NestedNode {
    this.root.descendants++
    return new NestedNode(nothingObserved(), key)
  }
}
