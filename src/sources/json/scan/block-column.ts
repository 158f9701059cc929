// One column of a block. Each value is checked, typed and appended where it is met.
import { sharedHeap } from '../../../parquet/heap.js'
import { Doubles, Integers, Span, Texts } from '../../../parquet/values.js'
import { Kind } from '../../../schema/kinds.js'
import { Found, sharedFound } from './classify.js'
import { copyString } from './copy-string.js'
import { type JsonSyntax, sanitized } from './json-syntax.js'
import { NestedNode, type NestedScanner } from './nested-scanner.js'
import { nothingObserved, type Observed, observeNumber, observeString } from './observed.js'
import type { ColumnId, SpoolOptions } from './task.js'
import { type SpooledParts, typedParts } from './typed.js'

const heap = sharedHeap
const found = sharedFound

const EXAMPLE_BYTES = 60
/** A column with any of these has no typed part. */
const UNTYPED_KINDS = Kind.text | Kind.nested

/** A column of JSON texts that the scan makes up or copies, such as the envelope. */
export class BlockColumn {
  readonly seen: Observed = nothingObserved()
  /** The nulls that no envelope lists, and the originals of the values that have to be sanitized. */
  readonly raw: Texts = new Texts()
  private readonly sanitizedRows: Set<number> = new Set()

  /** `json` has the values that are no strings. */
  constructor(
    readonly id: ColumnId,
    readonly json: Texts,
  ) {}

  /** Keeps the original of a row's value if other readers of JSON would refuse that. The row must be the last. */
  checkStandard(row: number): void {
    const { json } = this
    if (json.count > 0 && json.last(Span.row) === row)
      this.keepOriginal(row, json.last(Span.start), json.last(Span.end))
  }

  /** Completes `seen`, and gives what is to be spooled. */
  finish(): SpooledParts {
    if (this.id !== 'envelope') Object.assign(this.seen, { values: this.json.count, kinds: Kind.nested })
    return { raw: this.raw, json: this.sanitizedJson() }
  }

  protected keepOriginal(row: number, start: number, end: number): void {
    const text = heap.bytes.toString('utf8', start, end)
    if (sanitized(text) === text) return
    this.raw.add(row, start, end)
    this.sanitizedRows.add(row)
    this.seen.sanitized++
  }

  protected sanitizedJson(): Texts {
    const { json, sanitizedRows } = this
    if (sanitizedRows.size === 0) return json
    const [copy, { spans }] = [new Texts(), json]
    for (let at = 0; at < spans.length; at += Span.size) {
      const [row, start, end] = [spans[at], spans[at + Span.start], spans[at + Span.end]]
      copy.open()
      if (sanitizedRows.has(row)) copy.appendText(sanitized(heap.bytes.toString('utf8', start, end)))
      else copy.append(start, end)
      copy.close(row)
    }
    return copy
  }
}

/** The column of a payload key. Each method takes a position and returns the one after what it read. */
export class KeyColumn extends BlockColumn {
  private readonly strings: Texts = new Texts()
  /** The value and the width of each cell, as `Found` describes them, for as long as all may have one type. */
  private readonly values: Doubles = new Doubles()
  private readonly widths: Doubles = new Doubles()
  private readonly kinds: Integers | undefined
  private readonly node: NestedNode | undefined
  private readonly parsesAllTimes: boolean
  /** The text of a number is seldom needed, so it stays in the block, unless the column has started with an object or array. */
  private copiesJson: boolean = false

  constructor(
    id: ColumnId,
    private readonly syntax: JsonSyntax,
    private readonly options: SpoolOptions,
    private readonly nested: NestedScanner | undefined,
  ) {
    super(id, new Texts())
    this.kinds = options.withKinds ? new Integers() : undefined
    this.node = nested && new NestedNode(this.seen)
    this.parsesAllTimes = Boolean(options.withPlaces)
  }

  readString(row: number, at: number): number {
    const { syntax, strings } = this
    const { nonStandardCount } = syntax
    const end = copyString(syntax, at, strings)
    const kind = observeString(this.seen, heap.bytes, strings.pageEnd + 4, syntax.copyEnd, this.parsesAllTimes)
    strings.addWritten(row, syntax.copyEnd)
    if (syntax.nonStandardCount !== nonStandardCount) this.keepOriginal(row, at, end)
    return this.addKind(kind, row, at, end)
  }

  readNumber(row: number, at: number): number {
    const { seen } = this
    const kind = observeNumber(seen, heap.bytes, at, this.kinds === undefined ? seen.kinds : 0)
    const end = kind === 0 ? this.syntax.value(at) : found[Found.end] | 0
    this.addJson(row, at, end)
    return this.addKind(kind || Kind.nonFiniteNumber, row, at, end)
  }

  readBoolean(row: number, at: number): number {
    const end = this.syntax.value(at)
    found[Found.value] = 'false'.length - (end - at)
    this.addJson(row, at, end)
    return this.addKind(Kind.boolean, row, at, end)
  }

  readNested(row: number, at: number): number {
    const { syntax, node, seen } = this
    const { nonStandardCount } = syntax
    const end = syntax.container(at, heap.view)
    if (seen.nested++ === 0) this.copiesJson = this.json.count === 0
    this.addJson(row, at, end)
    if (syntax.nonStandardCount !== nonStandardCount) this.keepOriginal(row, at, end)
    if (node !== undefined) this.nested!.scan(node, at)
    return this.addKind(Kind.nested, row, at, end)
  }

  override finish(): SpooledParts {
    const { id, seen, strings, json, raw, options } = this
    if ((seen.values = strings.count + json.count) === 0) return { raw }
    const isAlike = (strings.count === 0 || json.count === 0) && !(seen.kinds & UNTYPED_KINDS)
    const parsed = { values: this.values.all, widths: this.widths.all }
    const typed =
      isAlike && typedParts(id.slice(1), seen.kinds, json.count ? json : strings, parsed, options.unixTimestamps)
    return { raw, kind: this.kinds?.all, ...(typed || { string: strings, json: this.sanitizedJson() }) }
  }

  private addJson(row: number, start: number, end: number): void {
    if (this.copiesJson) this.json.addCopy(row, start, end)
    else this.json.add(row, start, end)
  }

  /** Also adds what has been `found`, and returns `end`. */
  private addKind(kind: number, row: number, start: number, end: number): number {
    const { seen } = this
    if (kind & ~seen.kinds) this.addExample(kind, row, start, end)
    if (this.kinds !== undefined) this.kinds.add(row, kind)
    if (seen.kinds & UNTYPED_KINDS) return end
    this.values.add(found[Found.value])
    this.widths.add(found[Found.width])
    return end
  }

  private addExample(kind: number, row: number, start: number, end: number): void {
    const text = heap.bytes.toString('utf8', start, Math.min(end, start + EXAMPLE_BYTES))
    this.seen.examples.push({ kind, text: end - start > EXAMPLE_BYTES ? `${text}...` : text, row })
    this.seen.kinds |= kind
  }
}
