// Goes through a block's records once, and passes each value to the column of its key.
import { placeText, heap } from '../../../parquet/heap.js'
import { Texts, type Values } from '../../../parquet/values.js'
import { BlockColumn, KeyColumn } from './block-column.js'
import { EnvelopeScanner, type NullKeys } from './envelope.js'
import { EventShape } from './event-shape.js'
import { Byte, JsonSyntaxError } from './json-syntax.js'
import { Field, type Member, type Members } from './line-members.js'
import type { LineParser } from './line-parser.js'
import { NestedScanner } from './nested-scanner.js'
import { type ColumnId, MAX_KEY_COLUMNS, type Part, type ScanTask, Spooled, spooledName } from './task.js'

/** The columns have taken values that turn out not to count, as the first of a repeated key does. */
export class MisreadError extends Error {}

/** What the next record is expected to be: an event of the last one's shape, a bare object, or neither. */
const enum Expected {
  nothing,
  event,
  object,
}

/** Returns `start` or, if the object there repeats a key, the start of a copy that has only each key's last value. */
function withoutRepeats({ list, count, repeats }: Members, start: number): number {
  if (repeats === 0) return start
  const members = list.slice(0, count).map(({ keyStart, end }) => heap.bytes.toString('utf8', keyStart, end))
  return placeText(`{${members.join(',')}}\n`)[0]
}

export class BlockScanner {
  readonly columns: Map<ColumnId, BlockColumn> = new Map()
  readonly envelope: EnvelopeScanner
  rows: number = 0
  events: number = 0
  /** One text for all nulls, which a dictionary then need not compare. */
  private readonly nullAt: number = placeText('null')[0]
  private readonly withColumn: Set<ColumnId>
  private readonly places: Texts | undefined
  private readonly nested: NestedScanner | undefined
  private readonly shape: EventShape
  private expected: Expected = Expected.nothing
  // The rest describes the record that is being read.
  private isEvent: boolean = false
  private readonly nulls: NullKeys = { spans: [], count: 0 }
  private hasExtra: boolean = false

  /** With `parsesFirst` each record is parsed before any of its values is taken, which is slower and never misreads. */
  constructor(
    private readonly task: ScanTask,
    readonly parser: LineParser,
    private readonly parsesFirst: boolean,
  ) {
    this.withColumn = new Set(task.known)
    this.envelope = new EnvelopeScanner(parser, task)
    this.columns.set('envelope', new BlockColumn('envelope', this.envelope.json))
    this.places = task.withPlaces ? new Texts({ skipsDictionary: true }) : undefined
    this.nested = task.observesNested ? new NestedScanner(parser.json, parser.table, task.withPlaces) : undefined
    this.shape = new EventShape(parser, this)
  }

  /** Reads up to `most` records, or until one ends past a position, and says whether there may be more. */
  readRecords(most: number, until: number): boolean {
    const { parser, shape, nulls } = this
    const { json } = parser
    for (; most > 0 && parser.position <= until; most--) {
      const at = parser.seek()
      if (at < 0) return false
      const { nonStandardCount } = json
      const { expected } = this
      let end = -1
      nulls.count = 0
      this.isEvent = expected === Expected.event
      if (expected === Expected.event) {
        end = shape.read(at)
        if (shape.hasVaryingFields) this.envelope.forgetLast()
      } else if (expected === Expected.object && heap.bytes[at] === Byte.openObject) {
        end = this.readMembers(at)
        if (parser.payload.isEnvelope()) throw new MisreadError()
      }
      if (end >= 0) parser.movePast(at, end)
      else this.parseRecord(at, expected === Expected.event ? shape.payloadAt : -1)
      const row = this.rows++
      if (this.isEvent) {
        this.events++
        this.envelope.addEvent(row, nulls)
      } else if (nulls.count > 0) this.envelope.addNullKeys(row, nulls)
      if (this.hasExtra) this.closeExtra(row)
      if (this.places !== undefined) this.addPlace(this.places, row)
      if (json.nonStandardCount !== nonStandardCount) this.checkStandard(row)
    }
    return true
  }

  /** Reads a payload that is an object. It is one function, too large for V8 to inline, so that its readers are inlined in it. */
  readMembers(at: number): number {
    const { parser } = this
    const { json, payload } = parser
    const { bytes, view } = heap
    const row = ++payload.row
    if (bytes[++at] !== Byte.quote && bytes[json.space(at)] === Byte.closeObject) return json.space(at) + 1
    for (let member = payload.opening; ; at = (at + 1) | 0) {
      const { next } = member
      member = next !== undefined && next.isAt(at, view) ? next : parser.memberAt(at, payload, member)
      if (member.row === row) throw new MisreadError()
      member.row = row
      at = (at + member.prefixBytes) | 0
      if (member.column === undefined) member.column = this.columnOfKey(member.key)
      const column = member.column as KeyColumn | null
      const first = bytes[at]
      if (column === null || first === Byte.n) at = this.readNullOrExtra(member, column, at) | 0
      else if (first === Byte.quote) at = column.readString(this.rows, at) | 0
      else if (first <= Byte.N) at = column.readNumber(this.rows, at) | 0
      else if ((first | 0x20) === Byte.openObject) at = column.readNested(this.rows, at) | 0
      else at = column.readBoolean(this.rows, at) | 0
      if (bytes[at] === Byte.comma) continue
      if (bytes[at] <= Byte.space && bytes[(at = json.space(at) | 0)] === Byte.comma) continue
      if (bytes[at] === Byte.closeObject) return at + 1
      throw new JsonSyntaxError(at)
    }
  }

  /** The values by the name of their spooled column. */
  spooled(): Map<string, Values> {
    const all = new Map(this.envelope.spooled())
    if (this.places) all.set(Spooled.place, this.places)
    for (const column of this.columns.values())
      for (const [part, values] of Object.entries(column.finish()))
        if (values?.count) all.set(spooledName(column.id, part as Part), values)
    return all
  }

  /** Reads a record that is not as expected. Unless `takenAt` is -1, the columns already have the payload that starts there. */
  private parseRecord(at: number, takenAt: number): void {
    const { parser } = this
    const { json, repeatedKeys } = parser
    const { nonStandardCount } = json
    parser.readLine(at)
    const isEvent = (this.isEvent = parser.isEvent())
    const { start, end } = isEvent ? parser.top.get(Field.payload)! : parser
    const isObject = json.bytes[start] === Byte.openObject
    if (takenAt >= 0 && takenAt !== start) throw new MisreadError()
    if (!isObject) this.wholeColumn('payload').json.addInPlace(this.rows, start, end)
    else if (takenAt < 0) this.readMembers(withoutRepeats(isEvent ? parser.payload : parser.top, start))
    const canPredictNext =
      isObject && parser.repeatedKeys === repeatedKeys && json.nonStandardCount === nonStandardCount
    this.expected = this.parsesFirst || !canPredictNext ? Expected.nothing : isEvent ? Expected.event : Expected.object
    if (this.expected === Expected.event) this.shape.learn()
  }

  /** Reads a null, or the value of a key that has no column. */
  private readNullOrExtra({ keyFrom, keyTo }: Member, column: KeyColumn | null, at: number): number {
    const { nulls } = this
    const end = this.parser.json.value(at)
    if (heap.bytes[at] === Byte.n) {
      nulls.spans[2 * nulls.count] = at - keyFrom
      nulls.spans[2 * nulls.count++ + 1] = at - keyTo
    }
    if (column === null) this.addExtra(at - keyFrom, end)
    else {
      column.seen.nulls++
      // a kept envelope lists the nulls of its payload
      if (!this.isEvent || !this.envelope.isKept) column.raw.addInPlace(this.rows, this.nullAt, this.nullAt + 4)
    }
    return end
  }

  private addExtra(start: number, end: number): void {
    const extra = this.wholeColumn('extra').json
    if (!this.hasExtra) extra.open()
    extra.appendByte(this.hasExtra ? Byte.comma : Byte.openObject)
    extra.append(start, end)
    this.hasExtra = true
  }

  private checkStandard(row: number): void {
    for (const id of ['envelope', 'payload', 'extra'] as const) this.columns.get(id)?.checkStandard(row)
  }

  private closeExtra(row: number): void {
    const extra = this.wholeColumn('extra').json
    extra.appendByte(Byte.closeObject)
    extra.close(row)
    this.hasExtra = false
  }

  private addPlace(places: Texts, row: number): void {
    const { parser, isEvent } = this
    places.open()
    const id = isEvent ? parser.top.get(Field.eventId) : undefined
    places.appendText(`${parser.line} `)
    if (id) places.append(id.start, id.end)
    places.close(row)
  }

  /** Null for a key past the limit, which goes to `_extra`. */
  private columnOfKey(key: number): KeyColumn | null {
    const { parser, withColumn, columns } = this
    const id: ColumnId = `.${parser.table.strings[key]}`
    if (withColumn.size < MAX_KEY_COLUMNS) withColumn.add(id)
    if (!withColumn.has(id)) return null
    const column = new KeyColumn(id, parser.json, this.task, this.nested)
    columns.set(id, column)
    return column
  }

  private wholeColumn(id: 'payload' | 'extra'): BlockColumn {
    if (!this.columns.has(id)) this.columns.set(id, new BlockColumn(id, new Texts({ skipsDictionary: id === 'extra' })))
    return this.columns.get(id)!
  }
}
