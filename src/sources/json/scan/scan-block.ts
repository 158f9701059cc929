import { ByteSink } from '../../../common/byte-sink.js'
import { releaseValues, Texts, type Values } from '../../../parquet/values.js'
import { Redactor } from '../redactor.js'
import { BlockColumn, ColumnScanner } from './column-scanner.js'
import { EnvelopeScanner } from './envelope.js'
import { Byte } from './json-syntax.js'
import { Field, LineError, LineParser, type Member, type Members } from './line-parser.js'
import { writeSpoolFile } from './spool-file.js'
import {
  type ColumnId,
  MAX_KEY_COLUMNS,
  type Part,
  type ScanResult,
  type ScanTask,
  Spooled,
  spooledName,
} from './task.js'

/** Buffers for the texts that the scan makes up, `_extra` and the places. All blocks of this thread reuse them. */
const [extraText, placeText] = [new ByteSink(), new ByteSink()]

/** Finds the values of a block's records, column by column. */
class BlockScanner {
  readonly columns: Map<ColumnId, BlockColumn> = new Map()
  readonly envelope: EnvelopeScanner
  rows: number = 0
  events: number = 0
  private nonStandardCount: number = 0
  private readonly nonStandardRows: Set<number> = new Set()
  /** The columns by the number of their key. Null marks a key past the limit, which goes to `_extra`. */
  private readonly byKey: (BlockColumn | null | undefined)[] = []
  private readonly withColumn: Set<ColumnId>
  private readonly places: Texts | undefined

  constructor(
    private readonly task: ScanTask,
    private readonly source: ByteSink,
    private readonly parser: LineParser,
  ) {
    extraText.length = placeText.length = 0
    this.withColumn = new Set(task.known)
    this.envelope = new EnvelopeScanner(parser, task)
    this.columns.set('envelope', new BlockColumn('envelope', this.envelope.json))
    this.places = task.withPlaces ? new Texts(placeText, 0, true) : undefined
  }

  addLine(): void {
    const { parser, source, task, envelope, rows } = this
    const isEvent = parser.isEvent()
    const { start, end } = isEvent ? parser.top.get(Field.payload)! : parser
    const members = source.bytes[start] !== Byte.openObject ? undefined : isEvent ? parser.payload : parser.top
    let hasNulls = false
    if (members) hasNulls = this.addMembers(members, !isEvent || !task.keepsEnvelope)
    else this.column('payload').cells.add(rows, start, end)
    if ((task.keepsEnvelope || task.withIds) && (isEvent || hasNulls))
      envelope.addJson(rows, isEvent, hasNulls ? members : undefined)
    if (isEvent) {
      this.events++
      envelope.addColumns(rows)
    }
    if (this.places) this.addPlace(this.places, isEvent)
    if (parser.json.nonStandardCount > this.nonStandardCount) {
      this.nonStandardCount = parser.json.nonStandardCount
      this.nonStandardRows.add(rows)
    }
    this.rows++
  }

  /** Observes the values that have been found, and returns them by the name of their spooled column. */
  spooled(): Map<string, Values> {
    const all: [string, Values | undefined][] = [...this.envelope.spooled(), [Spooled.place, this.places]]
    const scanner = new ColumnScanner(this.parser, this.task, this.nonStandardRows)
    for (const column of this.columns.values())
      for (const [part, values] of Object.entries(scanner.partsOf(column)))
        if (values?.count) all.push([spooledName(column.id, part as Part), values])
    return new Map(all.filter((entry): entry is [string, Values] => entry[1] !== undefined))
  }

  /** Notes where a payload's values are, its nulls too if asked, and says whether it had any nulls. */
  private addMembers({ list, count }: Members, withNulls: boolean): boolean {
    const { rows, byKey } = this
    const { bytes } = this.source
    let hasNulls = false
    let extraAt = 0
    for (let index = 0; index < count; index++) {
      const member = list[index]
      const { key, start, end, escaped } = member
      let column = key < byKey.length ? byKey[key] : undefined
      if (column === undefined) column = this.columnOfKey(key)
      const isNull = bytes[start] === Byte.n
      if (isNull) hasNulls = true
      if (column === null) extraAt = this.addExtra(member, extraAt)
      else if (isNull) column.addNull(rows, start, withNulls)
      else column.cells.add(rows, start, escaped ? ~end : end)
    }
    if (extraAt > 0) {
      extraText.byte(Byte.closeObject)
      this.column('extra').cells.close(rows, extraAt)
    }
    return hasNulls
  }

  /**
   * Adds a member to the row's `_extra` object, and returns where that starts. `start` is 0 for the row's first such
   * member.
   */
  private addExtra({ keyStart, end }: Member, start: number): number {
    const opened = start || this.column('extra').cells.open()
    extraText.byte(start ? Byte.comma : Byte.openObject)
    extraText.copyText(this.source, keyStart, end)
    return opened
  }

  private addPlace(places: Texts, isEvent: boolean): void {
    const start = places.open()
    const id = isEvent ? this.parser.top.get(Field.eventId) : undefined
    placeText.text(`${this.parser.line} `)
    if (id) placeText.copyText(this.source, id.start, id.end)
    places.close(this.rows, start)
  }

  private columnOfKey(key: number): BlockColumn | null {
    const id: ColumnId = `.${this.parser.table.strings[key]}`
    if (this.withColumn.size < MAX_KEY_COLUMNS) this.withColumn.add(id)
    while (this.byKey.length <= key) this.byKey.push(undefined)
    return (this.byKey[key] = this.withColumn.has(id) ? this.column(id) : null)
  }

  private column(id: ColumnId): BlockColumn {
    if (!this.columns.has(id))
      this.columns.set(id, new BlockColumn(id, id === 'extra' ? new Texts(extraText, 0, true) : new Texts(this.source)))
    return this.columns.get(id)!
  }
}

/** Scans a block of lines and writes its spool file. */
export async function scanBlock(task: ScanTask): Promise<ScanResult> {
  releaseValues()
  const block = new ByteSink(task.buffer)
  block.length = task.length
  const redactor = task.redactions && new Redactor(task.redactions)
  const { text: source, fault: redactionFault } = redactor?.redactLines(block) ?? { text: block }
  const parser = new LineParser(source, true)
  const scanner = new BlockScanner(task, source, parser)
  let fault = redactionFault
  try {
    while (parser.nextLine()) scanner.addLine()
  } catch (error) {
    if (!(error instanceof LineError)) throw error
    fault = error.fault
  }
  const { rows, events, envelope, columns } = scanner
  const written =
    fault || rows === 0
      ? { segments: [], sizes: new Map() }
      : await writeSpoolFile(task.path, scanner.spooled(), envelope.cuts(task.cuts, rows), rows)
  return {
    ...written,
    rows,
    lines: parser.lines,
    events,
    observed: new Map([...columns].map(([id, { seen }]) => [id, seen])),
    partitions: envelope.partitions(),
    repeatedKeys: parser.repeatedKeys,
    redacted: redactor?.report,
    fault,
  }
}
