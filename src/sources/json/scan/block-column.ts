// One column of a block. Each value is checked, typed and appended where it is met.
import { ByteSink } from '../../../common/byte-sink.js'
import { grown, newDoubles, Numbers, Span, Texts } from '../../../parquet/values.js'
import { Kind } from '../../../schema/kinds.js'
import { found, Found, numberEnd } from './classify.js'
import { type JsonSyntax, sanitized } from './json-syntax.js'
import { NestedNode, type NestedScanner } from './nested-scanner.js'
import { nothingObserved, type Observed, observeNumber, observeString } from './observed.js'
import type { ColumnId, SpoolOptions } from './task.js'
import { type SpooledParts, typedParts } from './typed.js'

const EXAMPLE_BYTES = 60
/** A column with any of these has no typed part. */
const UNTYPED_KINDS = Kind.text | Kind.nested
const SMALL_SINK_BYTES = 64 * 1024

/** The buffers of the last block's columns, and of this one's, by name. Fresh memory is slower to fill. */
let [spareSinks, sinks] = [new Map<string, ByteSink>(), new Map<string, ByteSink>()]

/** Lets the next block of this thread use the buffers again, but for those that are far too large. */
export function releaseSinks(): void {
  spareSinks = new Map([...sinks].filter(([, { bytes, length }]) => bytes.length < 4 * length + SMALL_SINK_BYTES))
  sinks = new Map()
}

/** Texts that lie in a buffer of their own, as in a page. */
export function pageTexts(name: string, areDistinct: boolean = false): Texts {
  const sink = spareSinks.get(name) ?? new ByteSink()
  sinks.set(name, sink)
  sink.length = 0
  return new Texts(sink, 0, true, areDistinct)
}

/** A column of JSON texts that the scan makes up or copies, such as the envelope. */
export class BlockColumn {
  readonly seen: Observed = nothingObserved()
  /** The nulls that no envelope lists, and the originals of the values that have to be sanitized. */
  readonly raw: Texts
  private readonly sanitizedRows: Set<number> = new Set()

  /** `json` has the values that are no strings. The originals lie in `source`. */
  constructor(
    readonly id: ColumnId,
    public json: Texts,
    source: ByteSink = json.source,
  ) {
    this.raw = new Texts(source)
  }

  /** Keeps the original of a row's value if other readers of JSON would refuse that. The row must be the last. */
  checkStandard(row: number): void {
    const { spans, count } = this.json
    const at = (count - 1) * Span.size
    if (count > 0 && spans[at] === row) this.keepOriginal(row, spans[at + Span.start], spans[at + Span.end])
  }

  parts(): SpooledParts {
    if (this.id !== 'envelope') Object.assign(this.seen, { values: this.json.count, kinds: Kind.nested })
    return { raw: this.raw, json: this.sanitizedJson() }
  }

  protected keepOriginal(row: number, start: number, end: number): void {
    const text = this.raw.source.bytes.toString('utf8', start, end)
    if (sanitized(text) === text) return
    this.raw.add(row, start, end)
    this.sanitizedRows.add(row)
    this.seen.sanitized++
  }

  protected sanitizedJson(): Texts {
    const { json, sanitizedRows } = this
    const { source, spans, count } = json
    if (sanitizedRows.size === 0) return json
    const copy = pageTexts(`sanitized${this.id}`)
    for (let at = 0; at < count * Span.size; at += Span.size) {
      const [row, start, end, opening] = [spans[at], spans[at + Span.start], spans[at + Span.end], copy.open()]
      if (sanitizedRows.has(row)) copy.source.text(sanitized(source.bytes.toString('utf8', start, end)))
      else copy.source.copyText(source, start, end)
      copy.close(row, opening)
    }
    return copy
  }
}

/** The column of a payload key. Each method takes a position and returns the one after what it read. */
export class KeyColumn extends BlockColumn {
  private readonly strings: Texts
  /** The value and the width of each cell, as `Found` describes them, for as long as all may have one type. */
  private values: Float64Array = newDoubles(0)
  private widths: Float64Array = newDoubles(0)
  private readonly kinds: Numbers | undefined
  private readonly node: NestedNode | undefined

  constructor(
    id: ColumnId,
    private readonly syntax: JsonSyntax,
    private readonly options: SpoolOptions,
    private readonly nested: NestedScanner | undefined,
  ) {
    // the text of a number is seldom needed, so it stays in the block
    super(id, new Texts(syntax.source))
    this.strings = pageTexts(`string${id}`)
    this.kinds = options.withKinds ? new Numbers('INT64') : undefined
    this.node = nested && new NestedNode(this.seen)
  }

  readString(row: number, at: number): number {
    const { syntax, strings, seen } = this
    const { source } = strings
    const { nonStandardCount } = syntax
    const start = strings.open()
    const end = syntax.copyString(at, source)
    strings.close(row, start)
    this.addKind(observeString(seen, source.bytes, start, source.length, this.options.withPlaces), row, at, end)
    if (!(seen.kinds & UNTYPED_KINDS)) this.addFound(strings.count - 1)
    if (syntax.nonStandardCount !== nonStandardCount) this.keepOriginal(row, at, end)
    return end
  }

  readNumber(row: number, at: number): number {
    const { syntax, seen } = this
    const kind = observeNumber(seen, syntax.bytes, at, this.kinds === undefined ? seen.kinds : 0)
    const end = kind === 0 ? syntax.value(at) : numberEnd[0]
    this.addTyped(kind || Kind.nonFiniteNumber, row, at, end)
    return end
  }

  readBoolean(row: number, at: number): number {
    const end = this.syntax.value(at)
    found[Found.value] = end - at === 'true'.length ? 1 : 0
    this.addTyped(Kind.boolean, row, at, end)
    return end
  }

  readNested(row: number, at: number): number {
    const { syntax, node } = this
    const { nonStandardCount } = syntax
    const end = syntax.value(at)
    if (this.json.count === 0) this.json = pageTexts(`json${this.id}`)
    this.addJson(row, at, end)
    this.seen.nested++
    if (syntax.nonStandardCount !== nonStandardCount) this.keepOriginal(row, at, end)
    if (node !== undefined) this.nested!.scan(node, at)
    this.addKind(Kind.nested, row, at, end)
    return end
  }

  override parts(): SpooledParts {
    const { id, seen, strings, json, raw, kinds: kind, options } = this
    const count = (seen.values = strings.count + json.count)
    if (count === 0) return { raw }
    const isAlike = (strings.count === 0 || json.count === 0) && !(seen.kinds & UNTYPED_KINDS)
    const parsed = { values: this.values.subarray(0, count), widths: this.widths.subarray(0, count) }
    const typed =
      isAlike && typedParts(id.slice(1), seen.kinds, json.count ? json : strings, parsed, options.unixTimestamps)
    return { raw, kind, ...(typed || { string: strings, json: this.sanitizedJson() }) }
  }

  private addTyped(kind: number, row: number, start: number, end: number): void {
    this.addJson(row, start, end)
    this.addKind(kind, row, start, end)
    if (!(this.seen.kinds & UNTYPED_KINDS)) this.addFound(this.json.count - 1)
  }

  private addJson(row: number, start: number, end: number): void {
    const { json } = this
    if (!json.isPlainEncoded) return json.add(row, start, end)
    const opening = json.open()
    json.source.copyText(this.syntax.source, start, end)
    json.close(row, opening)
  }

  private addFound(index: number): void {
    if (index === this.values.length) this.grow()
    this.values[index] = found[Found.value]
    this.widths[index] = found[Found.width]
  }

  private grow(): void {
    this.values = grown(this.values, newDoubles)
    this.widths = grown(this.widths, newDoubles)
  }

  private addKind(kind: number, row: number, start: number, end: number): void {
    if (kind & ~this.seen.kinds) this.addExample(kind, row, start, end)
    if (this.kinds !== undefined) this.kinds.add(row, kind)
  }

  private addExample(kind: number, row: number, start: number, end: number): void {
    const text = this.syntax.bytes.toString('utf8', start, Math.min(end, start + EXAMPLE_BYTES))
    this.seen.examples.push({ kind, text: end - start > EXAMPLE_BYTES ? `${text}...` : text, row })
    this.seen.kinds |= kind
  }
}
