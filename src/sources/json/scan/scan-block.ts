import { ByteSink } from '../../../common/byte-sink.js'
import { Kind } from '../../../schema/kinds.js'
import { Redactor } from '../redactor.js'
import { numberKind } from './classify.js'
import { EnvelopeScanner } from './envelope.js'
import { Byte, mended } from './json-syntax.js'
import { Field, LineError, LineParser, type Member, type Members } from './line-parser.js'
import { nothingObserved, type Observed, observeString } from './observed.js'
import { Node, PartScanner } from './parts.js'
import { type SpoolColumn, SpoolColumns, writeSpoolFile } from './spool-file.js'
import {
  type ColumnId,
  MAX_KEY_COLUMNS,
  type Part,
  type ScanResult,
  type ScanTask,
  Spooled,
  spooledName,
} from './task.js'

const EXAMPLE_BYTES = 60

/** A column of one block. Each part is made when it is first needed. */
class Column implements Record<Part, SpoolColumn | undefined> {
  readonly seen: Observed = nothingObserved()
  node: Node | undefined = undefined
  string: SpoolColumn | undefined = undefined
  json: SpoolColumn | undefined = undefined
  raw: SpoolColumn | undefined = undefined
  kind: SpoolColumn | undefined = undefined

  constructor(readonly id: ColumnId) {}
}

/** Stands for every key that has no column of its own. */
const OVERFLOW = new Column('extra')

/** Classifies every value of a block and copies it to the spool, in one pass over the bytes. */
class BlockScanner {
  readonly spool: SpoolColumns = new SpoolColumns()
  readonly columns: Map<ColumnId, Column> = new Map()
  readonly envelope: EnvelopeScanner
  rows: number = 0
  events: number = 0
  private oddities: number = 0
  private readonly byKey: (Column | undefined)[] = []
  private readonly withColumn: Set<ColumnId>
  private readonly places: SpoolColumn | undefined
  private readonly parts: PartScanner | undefined

  constructor(
    private readonly task: ScanTask,
    private readonly source: ByteSink,
    private readonly parser: LineParser,
  ) {
    this.withColumn = new Set(task.known)
    this.envelope = new EnvelopeScanner(parser, this.spool, task)
    this.column('envelope').json = this.envelope.json
    this.places = task.withPlaces ? this.spool.add(Spooled.place) : undefined
    this.parts = task.withParts ? new PartScanner(parser.json, parser.table, task.withPlaces) : undefined
  }

  addLine(): void {
    const { parser, source, task, envelope, rows } = this
    const isEvent = parser.isEvent()
    const { start, end } = isEvent ? parser.top.get(Field.payload)! : parser
    const members = source.bytes[start] !== Byte.openObject ? undefined : isEvent ? parser.payload : parser.top
    let hasNulls = false
    if (members) hasNulls = this.addMembers(members, !isEvent || !task.keepsEnvelope)
    else this.nested('payload').addText(rows, source, start, end)
    if ((task.keepsEnvelope || task.withIds) && (isEvent || hasNulls))
      envelope.addJson(rows, isEvent, hasNulls ? members : undefined)
    if (isEvent) {
      this.events++
      envelope.addColumns(rows)
    }
    if (this.places) this.addPlace(this.places, isEvent ? parser.top.get(Field.eventId) : undefined)
    if (parser.json.oddities > this.oddities) this.mendLine(members)
    this.rows++
  }

  /** Spools a payload's values, its nulls too if asked, and says whether it had any nulls. */
  private addMembers({ list, count }: Members, withNulls: boolean): boolean {
    const { source, rows, byKey } = this
    const { bytes } = source
    const { withKinds } = this.task
    let hasNulls = false
    let extra: SpoolColumn | undefined
    for (let index = 0; index < count; index++) {
      const member = list[index]
      const { key, start, end } = member
      const column = (key < byKey.length ? byKey[key] : undefined) ?? this.columnOfKey(key)
      const { seen } = column
      const first = bytes[start]
      if (first === Byte.n) hasNulls = true
      if (column === OVERFLOW) {
        const opens = extra === undefined
        extra ??= this.nested('extra')
        if (opens) extra.open(rows)
        extra.values.byte(opens ? Byte.openObject : Byte.comma)
        extra.values.copyText(source, member.keyStart, end)
        continue
      }
      if (first === Byte.n) {
        seen.nulls++
        if (withNulls) (column.raw ?? this.part(column, 'raw')).addText(rows, source, start, end)
        continue
      }
      let kind: number = Kind.boolean
      if (first === Byte.quote) {
        kind = this.addString(column, member)
      } else {
        if (first <= Byte.N)
          kind = member.escaped ? Kind.notFinite : numberKind(bytes, start, end, withKinds ? 0 : seen.kinds)
        if (first === Byte.openObject || first === Byte.openArray) {
          kind = Kind.nested
          seen.nested++
          this.parts?.scan((column.node ??= new Node(seen)), start)
        }
        const json = column.json ?? this.part(column, 'json')
        json.addText(rows, source, start, end)
      }
      if (kind & ~seen.kinds) this.addKind(seen, kind, member)
      seen.values++
      if (withKinds) (column.kind ?? this.part(column, 'kind')).addInteger(rows, kind)
    }
    extra?.values.byte(Byte.closeObject)
    extra?.close()
    return hasNulls
  }

  private addKind(seen: Observed, kind: number, { start, end }: Member): void {
    const text = this.source.bytes.toString('utf8', start, Math.min(end, start + EXAMPLE_BYTES))
    seen.examples.push({ kind, text: end - start > EXAMPLE_BYTES ? `${text}...` : text })
    seen.kinds |= kind
  }

  private addString(column: Column, { start, end, escaped }: Member): number {
    const { seen } = column
    const strings = column.string ?? this.part(column, 'string')
    const { values } = strings
    const from = strings.open(this.rows)
    if (escaped) this.parser.json.unescape(start, end, values)
    else values.copyText(this.source, start + 1, end - 1)
    strings.close()
    return observeString(seen, values.bytes, from, values.length, this.task.withPlaces)
  }

  private addPlace(places: SpoolColumn, id: Member | undefined): void {
    places.open(this.rows)
    places.values.text(`${this.parser.line} `)
    if (id) places.values.copyText(this.source, id.start, id.end)
    places.close()
  }

  /** Mends each value of this line that other readers would refuse, and keeps a raw copy. A number on its own is left to its column's type. */
  private mendLine(members: Members | undefined): void {
    const { rows } = this
    this.oddities = this.parser.json.oddities
    const keepRaw = (column: Column, original: string): void => {
      const raw = column.raw ?? this.part(column, 'raw')
      raw.open(rows)
      raw.values.text(original)
      raw.close()
      column.seen.mended++
    }
    for (const column of this.columns.values()) {
      const original = column.json?.textOf(rows)?.toString()
      if (!original || (column.id.startsWith('.') && !/^[[{]/.test(original)) || mended(original) === original) continue
      column.json!.replaceText(mended(original))
      keepRaw(column, original)
    }
    // the content of strings was mended as it was unescaped
    for (const { key, start, end, escaped } of members?.list.slice(0, members.count) ?? []) {
      const original =
        escaped && this.byKey[key]!.string?.textOf(rows) ? this.source.bytes.toString('utf8', start, end) : ''
      if (mended(original) !== original) keepRaw(this.byKey[key]!, original)
    }
  }

  private columnOfKey(key: number): Column {
    const id: ColumnId = `.${this.parser.table.strings[key]}`
    if (this.withColumn.size < MAX_KEY_COLUMNS) this.withColumn.add(id)
    while (this.byKey.length <= key) this.byKey.push(undefined)
    return (this.byKey[key] = this.withColumn.has(id) ? this.column(id) : OVERFLOW)
  }

  private column(id: ColumnId): Column {
    if (!this.columns.has(id)) this.columns.set(id, new Column(id))
    return this.columns.get(id)!
  }

  /** Counts a value of `_payload` or `_extra`, and returns where to spool it. */
  private nested(id: ColumnId): SpoolColumn {
    const column = this.column(id)
    column.seen.kinds = Kind.nested
    column.seen.values++
    return column.json ?? this.part(column, 'json')
  }

  private part(column: Column, part: Part): SpoolColumn {
    return (column[part] = this.spool.add(spooledName(column.id, part)))
  }
}

/** Scans a block of lines and writes its spool file. */
export function scanBlock(task: ScanTask): ScanResult {
  const block = new ByteSink(task.buffer)
  block.length = task.length
  const redactor = task.redactions && new Redactor(task.redactions)
  const { text: source, fault: malformed } = redactor?.redactLines(block) ?? { text: block }
  const parser = new LineParser(source, true)
  const scanner = new BlockScanner(task, source, parser)
  const { spool } = scanner
  let fault = malformed
  try {
    while (parser.nextLine()) scanner.addLine()
  } catch (error) {
    if (!(error instanceof LineError)) throw error
    fault = error.fault
  }
  spool.release()
  return {
    buffer: task.buffer,
    rows: scanner.rows,
    lines: parser.lines,
    events: scanner.events,
    bytes: fault ? 0 : writeSpoolFile(task.path, spool.all, scanner.rows),
    names: [...spool.all.keys()],
    observed: new Map([...scanner.columns].map(([id, { seen }]) => [id, seen])),
    partitions: [...scanner.envelope.partitions].sort(),
    repeatedKeys: parser.repeatedKeys,
    redacted: [...(redactor?.matched ?? [])],
    fault,
  }
}
