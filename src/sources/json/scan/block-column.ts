// One column of a block. Each value is checked, typed and appended where it is met.
import { heap } from '../../../parquet/heap.js'
import { Integers, Span, Texts } from '../../../parquet/values.js'
import { Kind } from '../../../schema/kinds.js'
import { Found, found, foundValue } from './classify.js'
import { copyString } from './copy-string.js'
import { isLikeDate } from './iso-time.js'
import { Byte, type JsonSyntax, sanitized } from './json-syntax.js'
import { NestedNode, type NestedScanner } from './nested-scanner.js'
import { nothingObserved, type Observed, observeNumber, observeString, observeTime } from './observed.js'
import type { ColumnId, SpoolOptions } from './task.js'
import { type SpooledParts, typedParts } from './typed.js'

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
    this.raw.addInPlace(row, start, end)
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
  /** `strings` and `json` keep each value's number too, until the column can no longer have one type. */
  private readonly strings: Texts = new Texts({ hasNumbers: true })
  /** The numbers that SQL could not print back from their values, and whether there is such a time. */
  private readonly unprintable: Texts = new Texts()
  private hasUnprintableTime: boolean = false
  private readonly kinds: Integers | undefined
  private readonly node: NestedNode | undefined
  private readonly parsesAllTimes: boolean
  /** The kinds for which `addKind` has nothing left to do. It stays 0 if each value's kind is spooled. */
  private settledKinds: number = 0
  /** The length of the last ISO 8601 time, as a guess for the next string, or 0 for no guess. */
  private timeBytes: number = 0
  /** `syntax.nonStandardCount` when this column last checked a value. */
  private nonStandardCount: number = 0

  constructor(
    id: ColumnId,
    private readonly syntax: JsonSyntax,
    private readonly options: SpoolOptions,
    private readonly nested: NestedScanner | undefined,
  ) {
    super(id, new Texts({ hasNumbers: true }))
    this.kinds = options.withKinds ? new Integers() : undefined
    this.node = nested && new NestedNode(this.seen)
    this.parsesAllTimes = Boolean(options.withPlaces)
  }

  readString(row: number, at: number): number {
    const { strings, timeBytes } = this
    if (timeBytes > 0 && this.readTime(row, at)) return (at + timeBytes + 2) | 0
    const end = copyString(this.syntax, at, strings)
    const start = (strings.pageEnd + 4) | 0
    const stop = found[Found.end]
    strings.addWritten(row, stop)
    // the lengths differ only if the string has an escape, which may be half a surrogate pair
    if (((end - at - 2) | 0) !== ((stop - start) | 0)) this.checkValue(row, at, end)
    if (!(this.settledKinds & Kind.text) || isLikeDate(start, stop)) this.observeString(row, at, end)
    return end
  }

  readNumber(row: number, at: number): number {
    const { settledKinds, json } = this
    const kind = observeNumber(this.seen, at, settledKinds) || Kind.nonFiniteNumber
    const end = kind === Kind.nonFiniteNumber ? this.syntax.value(at) : found[Found.end]
    json.addInPlace(row, at, end)
    if (json.hasNumbers) heap.doubles[json.lastNumberAt] = foundValue[0]
    if (found[Found.isPrintable] === 0) this.unprintable.addInPlace(row, at, end)
    if (kind & ~settledKinds) this.addKind(kind, row, at, end)
    return end
  }

  readBoolean(row: number, at: number): number {
    const { json } = this
    const end = this.syntax.boolean(at, heap.view)
    json.addInPlace(row, at, end)
    if (json.hasNumbers) heap.doubles[json.lastNumberAt] = ('false'.length - end + at) | 0
    if (!(this.settledKinds & Kind.boolean)) this.addKind(Kind.boolean, row, at, end)
    return end
  }

  readNested(row: number, at: number): number {
    const { syntax, json } = this
    const end = syntax.container(at, heap.view)
    this.seen.nested++
    json.addCopy(row, at, end)
    if (syntax.nonStandardCount !== this.nonStandardCount) this.checkValue(row, at, end)
    if (this.node !== undefined) this.nested!.scan(this.node, at)
    if (!(this.settledKinds & Kind.nested)) this.addKind(Kind.nested, row, at, end)
    return end
  }

  override finish(): SpooledParts {
    const { id, seen, strings, json, raw, unprintable, hasUnprintableTime, options } = this
    seen.strings = strings.count
    if ((seen.values = strings.count + json.count) === 0) return { raw }
    const isAlike = (strings.count === 0 || json.count === 0) && !(seen.kinds & UNTYPED_KINDS)
    const cells = { texts: json.count ? json : strings, unprintable, hasUnprintableTime }
    const typed = isAlike && typedParts(id.slice(1), seen.kinds, cells, options.unixTimestamps)
    return { raw, kind: this.kinds?.all, ...(typed || { string: strings, json: this.sanitizedJson() }) }
  }

  /** Reads a time as long as the last, if that is what stands there. Its text is seldom needed, so it stays in the block. */
  private readTime(row: number, at: number): boolean {
    const start = (at + 1) | 0
    const stop = (start + this.timeBytes) | 0
    const kind = heap.bytes[stop] === Byte.quote ? observeTime(this.seen, start, stop) : Kind.text
    if (!(kind & Kind.times)) return false
    this.strings.addInPlace(row, start, stop)
    this.addStringKind(kind, row, at, stop + 1)
    return true
  }

  /** Finds the kind of the last string, which may be a time. */
  private observeString(row: number, at: number, end: number): void {
    const start = this.strings.last(Span.start)
    const stop = this.strings.pageEnd
    const kind = observeString(this.seen, start, stop, this.parsesAllTimes)
    this.timeBytes = kind & Kind.times && !(kind & Kind.nonIso) ? stop - start : 0
    this.addStringKind(kind, row, at, end)
  }

  private addStringKind(kind: number, row: number, at: number, end: number): void {
    const { strings } = this
    if (strings.hasNumbers) heap.doubles[strings.lastNumberAt] = foundValue[0]
    if (found[Found.isPrintable] === 0) this.hasUnprintableTime = true
    if (kind & ~this.settledKinds) this.addKind(kind, row, at, end)
  }

  /** Keeps the original of a value that is not standard JSON. */
  private checkValue(row: number, start: number, end: number): void {
    const { nonStandardCount } = this.syntax
    if (nonStandardCount !== this.nonStandardCount) this.keepOriginal(row, start, end)
    this.nonStandardCount = nonStandardCount
  }

  private addKind(kind: number, row: number, start: number, end: number): void {
    const { seen } = this
    if (kind & ~seen.kinds) this.addExample(kind, row, start, end)
    if (seen.kinds & UNTYPED_KINDS) {
      this.strings.dropNumbers()
      this.json.dropNumbers()
    }
    if (this.kinds !== undefined) this.kinds.addInteger(row, kind)
    else this.settledKinds = this.parsesAllTimes ? seen.kinds & ~Kind.text : seen.kinds
  }

  private addExample(kind: number, row: number, start: number, end: number): void {
    const text = heap.bytes.toString('utf8', start, Math.min(end, start + EXAMPLE_BYTES))
    this.seen.examples.push({ kind, text: end - start > EXAMPLE_BYTES ? `${text}...` : text, row })
    this.seen.kinds |= kind
  }
}
