import { ByteSink } from '../../../common/byte-sink.js'
import { Byte } from './json-syntax.js'
import { Kind, numberKind, stringKind } from './kinds.js'
import { Field, FIELD_NAMES, LineError, LineParser, type Member, type Members } from './line-parser.js'
import { StagedColumn, writeStagedFile } from './spool-file.js'
import type { Spelling } from './string-table.js'
import {
  type ColumnId,
  MAX_KEY_COLUMNS,
  type ScanResult,
  type ScanTask,
  STAGED_ENVELOPE,
  STAGED_PARTITION,
  stagedName,
} from './task.js'

/** The columns of this thread's last block. Their buffers have grown to the right size, so the next block takes them. */
let spare: Map<string, StagedColumn> = new Map()

class Column {
  kinds: number = 0
  strings: StagedColumn | undefined = undefined
  json: StagedColumn | undefined = undefined

  constructor(readonly id: ColumnId) {}
}

/** Stands for every key that has no column of its own. */
const OVERFLOW = new Column('extra')

/** Classifies every value of a block and copies it to its staged column, in one pass over the bytes. */
class BlockScanner {
  readonly staged: Map<string, StagedColumn> = new Map()
  readonly columns: Map<ColumnId, Column> = new Map()
  readonly partitions: Set<string> = new Set()
  rows: number = 0
  events: number = 0
  private readonly byKey: (Column | undefined)[] = []
  private lastBucket: Spelling | undefined = undefined
  private readonly withColumn: Set<ColumnId>
  private readonly envelope: StagedColumn
  private readonly partition: StagedColumn | undefined

  constructor(
    private readonly task: ScanTask,
    private readonly source: ByteSink,
    private readonly parser: LineParser,
  ) {
    this.withColumn = new Set(task.known)
    this.envelope = this.stagedColumn(STAGED_ENVELOPE)
    this.partition = task.partitionDigits > 0 ? this.stagedColumn(STAGED_PARTITION) : undefined
  }

  addLine(): void {
    const { parser, source, task } = this
    const isEvent = parser.isEvent()
    const { start, end } = isEvent ? parser.top.get(Field.payload)! : parser
    const members = isEvent ? parser.payload : parser.top
    let hasNulls = false
    if (source.bytes[start] === Byte.openObject) hasNulls = this.addMembers(members)
    else this.nested('payload').add(this.rows, source, start, end)
    if (task.envelope && (isEvent || hasNulls)) this.addEnvelope(isEvent, hasNulls ? members : undefined)
    if (isEvent) {
      this.events++
      if (this.partition) this.addPartition(this.partition, parser.top.get(Field.timeBucket)!)
    }
    this.rows++
  }

  private addPartition(column: StagedColumn, { start, end }: Member): void {
    const { table } = this.parser
    const { partitionDigits } = this.task
    column.add(this.rows, this.source, start + 1, start + 1 + partitionDigits)
    if (this.lastBucket && table.matches(this.lastBucket, start)) return
    this.lastBucket = table.find(start, end)
    this.partitions.add(table.strings[this.lastBucket.id].slice(0, partitionDigits))
  }

  /** Stages a payload's values and says whether any was null. */
  private addMembers({ list, count }: Members): boolean {
    const { source, rows, byKey } = this
    const { bytes } = source
    let hasNulls = false
    let extra: StagedColumn | undefined
    for (let index = 0; index < count; index++) {
      const member = list[index]
      const { key, start, end } = member
      const column = (key < byKey.length ? byKey[key] : undefined) ?? this.columnOfKey(key)
      const first = bytes[start]
      if (first === Byte.n) hasNulls = true
      if (column === OVERFLOW) {
        const opens = extra === undefined
        extra ??= this.nested('extra')
        if (opens) extra.open(rows)
        extra.values.byte(opens ? Byte.openObject : Byte.comma)
        extra.values.copyText(source, member.keyStart, end)
      } else if (first === Byte.quote) {
        const strings = (column.strings ??= this.stagedColumn(stagedName(column.id, 'string')))
        const { values } = strings
        const from = strings.open(rows)
        if (member.escaped) this.parser.json.unescape(start, end, values)
        else values.copyText(source, start + 1, end - 1)
        strings.close()
        column.kinds |= stringKind(values.bytes, from, values.length)
      } else if (first !== Byte.n) {
        if (first <= Byte.nine) column.kinds |= numberKind(bytes, start, end, column.kinds)
        else column.kinds |= first === Byte.openObject || first === Byte.openArray ? Kind.nested : Kind.boolean
        column.json ??= this.stagedColumn(stagedName(column.id, 'json'))
        column.json.add(rows, source, start, end)
      }
    }
    extra?.values.byte(Byte.closeObject)
    extra?.close()
    return hasNulls
  }

  /** Writes the `flowcore` value: the usual fields in a fixed order, any unknown ones, then the keys that were null. */
  private addEnvelope(isEvent: boolean, withNulls: Members | undefined): void {
    const { envelope, source } = this
    const { values } = envelope
    const { top } = this.parser
    const opening = envelope.open(this.rows)
    if (isEvent) {
      for (let field = Field.eventId; field <= Field.validTime; field++) {
        const member = top.get(field)
        if (member === undefined) {
          if (field === Field.dataCoreId) this.copyRenamed(field, top.get(Field.dataCore))
          if (field === Field.flowType) this.copyRenamed(field, top.get(Field.aggregator))
          continue
        }
        // fields that already follow each other go in one copy
        let { end } = member
        for (
          let next;
          field < Field.validTime && (next = top.get(field + 1)) !== undefined && next.keyStart === end + 1;
          field++
        )
          end = next.end
        this.copyMember(member, end)
      }
      for (let index = 0; index < top.count; index++)
        if (top.list[index].key > Field.aggregator) this.copyMember(top.list[index], top.list[index].end)
    }
    if (withNulls) {
      let separator = Byte.openArray
      values.copyText(NULL_KEYS, 0, NULL_KEYS.length)
      for (let index = 0; index < withNulls.count; index++) {
        const member = withNulls.list[index]
        if (source.bytes[member.start] !== Byte.n) continue
        values.byte(separator)
        values.copyText(source, member.keyStart, member.keyEnd)
        separator = Byte.comma
      }
      values.byte(Byte.closeArray)
    }
    values.bytes[opening] = Byte.openObject
    values.byte(Byte.closeObject)
    envelope.close()
  }

  private copyMember({ keyStart }: Member, end: number): void {
    this.envelope.values.byte(Byte.comma)
    this.envelope.values.copyText(this.source, keyStart, end)
  }

  private copyRenamed(field: Field, member: Member | undefined): void {
    if (!member) return
    this.envelope.values.text(`,"${FIELD_NAMES[field]}":`)
    this.envelope.values.copyText(this.source, member.start, member.end)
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

  private nested(id: ColumnId): StagedColumn {
    const column = this.column(id)
    column.kinds = Kind.nested
    return (column.json ??= this.stagedColumn(stagedName(id, 'json')))
  }

  private stagedColumn(name: string): StagedColumn {
    const column = spare.get(name) ?? new StagedColumn()
    column.clear()
    this.staged.set(name, column)
    return column
  }
}

const NULL_KEYS = new ByteSink()
NULL_KEYS.text(',"nullKeys":')

/** Scans a block of lines and writes its staged file. */
export function scanBlock(task: ScanTask): ScanResult {
  const source = new ByteSink(task.buffer)
  source.length = task.length
  const parser = new LineParser(source, true)
  const scanner = new BlockScanner(task, source, parser)
  let fault
  try {
    parser.checkText()
    while (parser.nextLine()) scanner.addLine()
  } catch (error) {
    if (!(error instanceof LineError)) throw error
    fault = error.fault
  }
  spare = scanner.staged
  return {
    buffer: task.buffer,
    rows: scanner.rows,
    lines: parser.lines,
    events: scanner.events,
    bytes: fault ? 0 : writeStagedFile(task.path, scanner.staged, scanner.rows),
    parts: [...scanner.columns.values()].flatMap(({ strings, json }) => [strings, json]).filter(Boolean).length,
    kinds: new Map([...scanner.columns].map(([id, { kinds }]) => [id, kinds])),
    partitions: [...scanner.partitions].sort(),
    loneSurrogates: parser.json.loneSurrogates,
    repeatedKeys: parser.repeatedKeys,
    fault,
  }
}
