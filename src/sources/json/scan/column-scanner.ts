import { ByteSink } from '../../../common/byte-sink.js'
import { Numbers, Texts, type Values } from '../../../parquet/values.js'
import type { TimeForm, UnixUnit } from '../../../schema/column.js'
import { takesUnixTimes, unixUnitOf } from '../../../schema/infer.js'
import { Kind } from '../../../schema/kinds.js'
import { numberKind } from './classify.js'
import { Byte, mended } from './json-syntax.js'
import type { LineParser } from './line-parser.js'
import { nothingObserved, type Observed, observeString } from './observed.js'
import { Node, PartScanner } from './parts.js'
import type { ColumnId, Part, SpoolOptions } from './task.js'
import { booleansOf, doublesOf, integersOf, scaled, timesOf } from './typed.js'

const EXAMPLE_BYTES = 60
const TIME_FORMS = new Map<number, TimeForm>([
  [Kind.date, 'date'],
  [Kind.local, 'local'],
  [Kind.zoned, 'zoned'],
])
const MICROS: Partial<Record<UnixUnit, number>> = { seconds: 1e6, milliseconds: 1000, microseconds: 1 }

/** Holds the values that differ from their text in the block. */
const rewritten = new ByteSink()

/** One column of a block. */
export class Column {
  readonly seen: Observed = nothingObserved()
  /** Whether some value has an escape or is not finite. The end of such a cell is stored with its bits inverted. */
  hasEscapes: boolean = false

  /** `cells` has the JSON text of each value. */
  constructor(
    readonly id: ColumnId,
    readonly cells: Texts,
  ) {}
}

export type Parts = Partial<Record<Part, Values>>

/** Observes the values of a block's columns, and sorts them into parts. A loop over one column at a time is the quickest. */
export class ColumnScanner {
  private readonly inside: PartScanner | undefined

  /** `oddRows` are those with a value that other readers of JSON would refuse. */
  constructor(
    private readonly parser: LineParser,
    private readonly options: SpoolOptions,
    private readonly oddRows: Set<number>,
  ) {
    rewritten.length = 0
    this.inside = options.withParts ? new PartScanner(parser.json, parser.table, options.withPlaces) : undefined
  }

  partsOf(column: Column): Parts {
    const { id, cells, seen } = column
    const raw = new Texts(cells.source)
    if (id.startsWith('.')) {
      const parts = this.observe(column, raw)
      return this.typed(column, parts.string, this.mend(column, parts.json, raw), { ...parts, raw })
    }
    if (id !== 'envelope') Object.assign(seen, { kinds: Kind.nested, values: cells.count })
    return { json: this.mend(column, cells, raw), raw }
  }

  private observe(column: Column, raw: Texts): { string: Texts; json: Texts; kind?: Numbers } {
    const { cells, seen, hasEscapes } = column
    const { source, rows, starts, ends, count } = cells
    const { bytes } = source
    const { withKinds, withPlaces } = this.options
    const string = new Texts(hasEscapes ? rewritten : source, bytes[starts[0]] === Byte.quote ? count : 0)
    const json = new Texts(source, bytes[starts[0]] === Byte.quote ? 0 : count)
    const kinds = withKinds ? new Numbers('INT64') : undefined
    const hasOddRows = this.oddRows.size > 0
    const node = this.inside && new Node(seen)
    for (let index = 0; index < count; index++) {
      const row = rows[index]
      const start = starts[index]
      const isEscaped = ends[index] < 0
      const end = isEscaped ? ~ends[index] : ends[index]
      const first = bytes[start]
      let kind: number = Kind.boolean
      if (first === Byte.quote) {
        let from = start + 1
        let to = end - 1
        if (hasEscapes) {
          from = rewritten.length
          if (isEscaped) this.parser.json.unescape(start, end, rewritten)
          else rewritten.copyText(source, start + 1, to)
          to = rewritten.length
        }
        string.add(row, from, to)
        kind = observeString(seen, string.source.bytes, from, to, withPlaces)
      } else if (first === Byte.n) {
        raw.add(row, start, end)
        continue
      } else {
        json.add(row, start, end)
        if (first <= Byte.N) {
          kind = isEscaped ? Kind.notFinite : numberKind(bytes, start, end, withKinds ? 0 : seen.kinds)
        } else if (first === Byte.openObject || first === Byte.openArray) {
          kind = Kind.nested
          seen.nested++
          if (node) this.inside!.scan(node, start)
        }
      }
      if (hasOddRows && (first === Byte.quote || kind === Kind.nested)) this.keepOriginal(column, raw, row, start, end)
      if (kind & ~seen.kinds) addKind(seen, kind, bytes, start, end)
      kinds?.add(row, kind)
    }
    seen.values = string.count + json.count
    return { string, json, kind: kinds }
  }

  /** Keeps a raw copy of a value that has to be mended. */
  private keepOriginal({ seen }: Column, raw: Texts, row: number, start: number, end: number): void {
    const original = this.oddRows.has(row) ? raw.source.bytes.toString('utf8', start, end) : ''
    if (mended(original) === original) return
    raw.add(row, start, end)
    seen.mended++
  }

  /** JSON texts as every reader takes them. A number on its own is left to its column's type. */
  private mend(column: Column, json: Texts, raw: Texts): Texts {
    const { source, rows, starts, ends, count } = json
    const isKey = column.id.startsWith('.')
    if (!isKey && this.oddRows.size > 0)
      for (let index = 0; index < count; index++) this.keepOriginal(column, raw, rows[index], starts[index], ends[index])
    if (column.seen.mended === 0) return json
    const copy = new Texts(rewritten, count)
    for (let index = 0; index < count; index++) {
      const [start, end, from] = [starts[index], ends[index], rewritten.length]
      const isOdd = this.oddRows.has(rows[index]) && (!isKey || source.bytes[start] > Byte.N)
      if (isOdd) rewritten.text(mended(source.bytes.toString('utf8', start, end)))
      else rewritten.copyText(source, start, end)
      copy.add(rows[index], from, rewritten.length)
    }
    return copy
  }

  /** Adds the part that a file can take as it is, if all values have one type. */
  private typed({ id, seen: { kinds } }: Column, string: Texts, json: Texts, parts: Parts): Parts {
    const form = TIME_FORMS.get(kinds)
    if (form) return { ...parts, ...timesOf(string, form) }
    if (kinds === Kind.boolean) return { ...parts, json: undefined, boolean: booleansOf(json) }
    if (kinds === 0 || kinds & (~Kind.numbers | Kind.nonFinite)) return { ...parts, json }
    if (kinds & Kind.fraction) return kinds & Kind.inexact ? parts : { ...parts, ...doublesOf(json) }
    const integer = integersOf(json)
    if (!integer) return parts
    const unit = unixUnitOf(kinds)
    const factor = unit && takesUnixTimes(id.slice(1), this.options.unixTimestamps) && MICROS[unit]
    return { ...parts, json: undefined, integer, ...(factor && { [unit]: scaled(integer, factor) }) }
  }
}

function addKind(seen: Observed, kind: number, bytes: Buffer, start: number, end: number): void {
  const text = bytes.toString('utf8', start, Math.min(end, start + EXAMPLE_BYTES))
  seen.examples.push({ kind, text: end - start > EXAMPLE_BYTES ? `${text}...` : text })
  seen.kinds |= kind
}
