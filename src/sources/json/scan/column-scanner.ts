import { ByteSink } from '../../../common/byte-sink.js'
import { newDoubles, Numbers, Span, Texts } from '../../../parquet/values.js'
import { Kind } from '../../../schema/kinds.js'
import { found, Found } from './classify.js'
import { Byte, sanitized } from './json-syntax.js'
import type { LineParser } from './line-parser.js'
import { NestedNode, NestedScanner } from './nested-scanner.js'
import { nothingObserved, type Observed, observeNumber, observeString } from './observed.js'
import type { ColumnId, SpoolOptions } from './task.js'
import { type ParsedValues, type SpooledParts, typedParts } from './typed.js'

const EXAMPLE_BYTES = 60

/** Holds the values that had to be unescaped, sanitized or copied out of the block. */
const rewritten = new ByteSink()

/** One column of a block. */
export class BlockColumn {
  readonly seen: Observed = nothingObserved()
  /** The nulls that no envelope lists in `nullKeys`. */
  readonly nulls: Texts

  /**
   * `cells` has the JSON text of each value. A value that has an escape or is not finite is flagged by storing `~end`.
   */
  constructor(
    readonly id: ColumnId,
    readonly cells: Texts,
  ) {
    this.nulls = new Texts(cells.source)
  }

  addNull(row: number, start: number, isUnlisted: boolean): void {
    this.seen.nulls++
    if (isUnlisted) this.nulls.add(row, start, start + 'null'.length)
  }
}

/** The state of the pass over one column's cells. */
interface ColumnScan extends ParsedValues {
  seen: Observed
  cells: Texts
  kinds: Float64Array
  /** The content of the strings that have an escape. */
  unescaped: Texts
  node: NestedNode | undefined
}

function addKind({ seen, cells: { source, spans } }: ColumnScan, kind: number, index: number): void {
  const [start, end] = spans.subarray(index * Span.size + Span.start)
  const text = source.bytes.toString('utf8', start, Math.min(end, start + EXAMPLE_BYTES))
  seen.examples.push({ kind, text: end - start > EXAMPLE_BYTES ? `${text}...` : text, row: spans[index * Span.size] })
  seen.kinds |= kind
}

/** Takes the quotes off strings, in place. */
function unquoted(strings: Texts): Texts {
  const { spans, count } = strings
  for (let at = 0; at < count * Span.size; at += Span.size) {
    spans[at + Span.start]++
    spans[at + Span.end]--
  }
  return strings
}

/** The content of the strings among some cells, and the text of the others. */
function splitStrings({ cells, seen, unescaped }: ColumnScan): { string?: Texts; json?: Texts } {
  const { source, spans, count } = cells
  if (seen.strings === 0) return { json: cells }
  if (unescaped.count === count) return { string: unescaped }
  if (seen.strings === count && unescaped.count === 0) return { string: unquoted(cells) }
  const string = new Texts(rewritten, seen.strings)
  const json = new Texts(source, count - seen.strings)
  for (let at = 0, next = 0; at < count * Span.size; at += Span.size) {
    const row = spans[at]
    const start = spans[at + Span.start]
    const end = spans[at + Span.end]
    if (source.bytes[start] !== Byte.quote) {
      json.add(row, start, end)
    } else if (next < unescaped.count * Span.size && unescaped.spans[next] === row) {
      string.add(row, unescaped.spans[next + Span.start], unescaped.spans[next + Span.end])
      next += Span.size
    } else {
      const from = rewritten.length
      rewritten.copyText(source, start + 1, end - 1)
      string.add(row, from, rewritten.length)
    }
  }
  return { string, json }
}

/**
 * Observes a block's values and sorts them into spooled parts. It takes one column at a time, which is the quickest.
 */
export class ColumnScanner {
  private readonly nested: NestedScanner | undefined

  /** `nonStandardRows` have a value that other readers of JSON refuse: NaN, an infinity or half a surrogate pair. */
  constructor(
    private readonly parser: LineParser,
    private readonly options: SpoolOptions,
    private readonly nonStandardRows: Set<number>,
  ) {
    rewritten.length = 0
    this.nested = options.observesNested ? new NestedScanner(parser.json, parser.table, options.withPlaces) : undefined
  }

  partsOf(column: BlockColumn): SpooledParts {
    const { id, cells, seen } = column
    if (id !== 'envelope') seen.values = cells.count
    if (!id.startsWith('.')) {
      if (id !== 'envelope') seen.kinds = Kind.nested
      return { raw: this.rawOf(column), json: this.sanitize(column, cells) }
    }
    const scan = this.observe(column)
    const raw = this.rawOf(column)
    const kind = this.options.withKinds ? new Numbers('INT64', cells.spans, scan.kinds) : undefined
    if (cells.count === 0) return { raw }
    const { string, json } = splitStrings(scan)
    const typed = typedParts(id.slice(1), seen.kinds, string ?? json!, scan, this.options.unixTimestamps)
    return { raw, kind, ...(typed ?? { string, json: json && this.sanitize(column, json) }) }
  }

  private observe({ cells, seen }: BlockColumn): ColumnScan {
    const { source, spans, count } = cells
    const [values, widths, kinds] = [count, count, count].map(newDoubles)
    const node = this.nested && new NestedNode(seen)
    const scan = { seen, cells, values, widths, kinds, node, unescaped: new Texts(rewritten) }
    for (let index = 0; index < count;) {
      const first = source.bytes[spans[index * Span.size + Span.start]]
      if (first === Byte.quote) index = this.strings(scan, index)
      else index = first <= Byte.N ? this.numbers(scan, index) : this.others(scan, index)
    }
    return scan
  }

  /** Observes the cells from an index on while they are strings, and returns the index of the first that is not. */
  private strings(scan: ColumnScan, index: number): number {
    const { seen, cells, values, widths, kinds } = scan
    const { source, spans, count } = cells
    const { bytes } = source
    const parsesAllTimes = this.options.withPlaces
    for (; index < count; index++) {
      const start = spans[index * Span.size + Span.start]
      const end = spans[index * Span.size + Span.end]
      if (bytes[start] !== Byte.quote) break
      const kind =
        end < 0 ? this.escapedString(scan, index) : observeString(seen, bytes, start + 1, end - 1, parsesAllTimes)
      if (kind & ~seen.kinds) addKind(scan, kind, index)
      kinds[index] = kind
      if (kind === Kind.text) continue
      values[index] = found[Found.value]
      widths[index] = found[Found.width]
    }
    return index
  }

  private escapedString({ seen, cells: { spans }, unescaped }: ColumnScan, index: number): number {
    const at = index * Span.size
    const from = rewritten.length
    this.parser.json.unescape(spans[at + Span.start], (spans[at + Span.end] = ~spans[at + Span.end]), rewritten)
    unescaped.add(spans[at], from, rewritten.length)
    return observeString(seen, rewritten.bytes, from, rewritten.length, this.options.withPlaces)
  }

  /** Like `strings`, for a run of numbers. */
  private numbers(scan: ColumnScan, index: number): number {
    const { seen, cells, values, widths, kinds } = scan
    const { source, spans, count } = cells
    const { bytes } = source
    const mask = this.options.withKinds ? 0 : -1
    for (; index < count; index++) {
      const start = spans[index * Span.size + Span.start]
      const end = spans[index * Span.size + Span.end]
      if (bytes[start] === Byte.quote || bytes[start] > Byte.N) break
      if (end < 0) spans[index * Span.size + Span.end] = ~end
      const kind = end < 0 ? Kind.nonFiniteNumber : observeNumber(seen, bytes, start, end, seen.kinds & mask)
      if (kind & ~seen.kinds) addKind(scan, kind, index)
      kinds[index] = kind
      values[index] = found[Found.value]
      widths[index] = found[Found.width]
    }
    return index
  }

  /** Like `strings`, for a run of booleans, objects and arrays. */
  private others(scan: ColumnScan, index: number): number {
    const { seen, cells, values, kinds, node } = scan
    const { source, spans, count } = cells
    const { bytes } = source
    for (; index < count; index++) {
      const start = spans[index * Span.size + Span.start]
      const end = spans[index * Span.size + Span.end]
      const first = bytes[start]
      if (first <= Byte.N) break
      if (end < 0) spans[index * Span.size + Span.end] = ~end
      const kind = first === Byte.openObject || first === Byte.openArray ? Kind.nested : Kind.boolean
      if (kind === Kind.boolean) values[index] = first === Byte.f ? 0 : 1
      else seen.nested++
      if (node && kind === Kind.nested) this.nested!.scan(node, start)
      if (kind & ~seen.kinds) addKind(scan, kind, index)
      kinds[index] = kind
    }
    return index
  }

  /**
   * The row and span of each cell that has to be sanitized. A bare NaN or infinity is left out, since a DOUBLE keeps
   * it.
   */
  private nonStandardCells({ id, cells: { source, spans, count } }: BlockColumn): [number, number, number][] {
    const cells: [number, number, number][] = []
    for (let at = 0; this.nonStandardRows.size > 0 && at < count * Span.size; at += Span.size) {
      if (!this.nonStandardRows.has(spans[at])) continue
      const [row, start, end] = spans.subarray(at, at + Span.size)
      const text = source.bytes.toString('utf8', start, end)
      if ((!id.startsWith('.') || /^["[{]/.test(text)) && sanitized(text) !== text) cells.push([row, start, end])
    }
    return cells
  }

  /** The `raw` part: the nulls, and the originals of the values that have to be sanitized. */
  private rawOf(column: BlockColumn): Texts {
    const { nulls, seen } = column
    const all = this.nonStandardCells(column)
    if ((seen.sanitized = all.length) === 0) return nulls
    for (let at = 0; at < nulls.count * Span.size; at += Span.size)
      all.push([nulls.spans[at], nulls.spans[at + Span.start], nulls.spans[at + Span.end]])
    const raw = new Texts(nulls.source, all.length)
    for (const cell of all.sort(([a], [b]) => a - b)) raw.add(...cell)
    return raw
  }

  /** A column's JSON texts, sanitized so that every reader of JSON takes them. */
  private sanitize({ id, seen }: BlockColumn, json: Texts): Texts {
    const { source, spans, count } = json
    if (seen.sanitized === 0) return json
    const copy = new Texts(rewritten, count)
    for (let at = 0; at < count * Span.size; at += Span.size) {
      const [row, start, end, from] = [spans[at], spans[at + Span.start], spans[at + Span.end], rewritten.length]
      const isNonStandard = this.nonStandardRows.has(row) && (!id.startsWith('.') || source.bytes[start] > Byte.N)
      if (isNonStandard) rewritten.text(sanitized(source.bytes.toString('utf8', start, end)))
      else rewritten.copyText(source, start, end)
      copy.add(row, from, rewritten.length)
    }
    return copy
  }
}
