import type { ByteSink } from '../../../common/byte-sink.js'
import { ExportError, quoted } from '../../../common/errors.js'
import { Byte } from '../scan/json-syntax.js'
import { BLOCK_BYTES } from '../scan/scanner.js'
import type { InputFile } from './file.js'
import { type Framer, NOTED_KEYS } from './framer.js'
import { firstByteAt, likelyDialect, likelyRecords } from './layout.js'
import type { Reading, ReadSettings } from './reading.js'
import type { InputReport } from './report.js'

/** How many files were JSON and were not, how many documents had something at `--records` and had not, and what was carried. */
export interface Matched extends Pick<InputReport, 'files' | 'passedOver' | 'unmatched'> {
  matched: number
  carried: string[]
}

/** Reports how well the options for reading fit the input. */
export class OptionChecks {
  hasSampled: boolean = false
  private matched: number = 0
  private readonly carried: Set<string> = new Set()

  constructor(
    private readonly settings: ReadSettings,
    private readonly report: InputReport,
  ) {}

  noteDocuments({ documents, otherKeys, carrier }: Framer, { label }: InputFile): void {
    const { report } = this
    this.matched += documents.matched
    for (const text of carrier.found) this.carried.add(text)
    report.unmatched += documents.unmatched
    if (documents.unmatched > 0) report.unmatchedFiles.push(label)
    for (const key of otherKeys)
      if (report.otherKeys.length < NOTED_KEYS && !report.otherKeys.includes(key)) report.otherKeys.push(key)
  }

  /** Derives the suggested options from the first record. `isFileEnd` says that the block ends where its file does. */
  sample(block: ByteSink, isFileEnd: boolean): void {
    const text = block.contents()
    const start = firstByteAt(text)
    if (this.hasSampled || start >= text.length) return
    this.hasSampled = true
    const ends = [Byte.newline, Byte.return, Byte.separator]
      .map(byte => text.indexOf(byte, start))
      .filter(at => at >= 0)
    const end = Math.min(...ends, text.length)
    const { records, dialect } = this.settings
    const record = text.subarray(start, Math.min(end, start + BLOCK_BYTES))
    this.report.suggested = {
      records: records
        ? undefined
        : likelyRecords(record, (isFileEnd || record.length >= BLOCK_BYTES) && firstByteAt(text, end) >= text.length),
      dialect: dialect ? undefined : likelyDialect(record.toString('utf8', 0, 1 << 16)),
    }
  }

  get found(): Matched {
    const { files, passedOver, unmatched } = this.report
    return { files, passedOver, matched: this.matched, unmatched, carried: [...this.carried] }
  }
}

export function joinMatched(all: Matched[]): Matched {
  const sum = (key: keyof Omit<Matched, 'carried'>): number => all.reduce((total, each) => total + each[key], 0)
  const carried = all.flatMap(each => each.carried)
  return {
    files: sum('files'),
    passedOver: sum('passedOver'),
    matched: sum('matched'),
    unmatched: sum('unmatched'),
    carried,
  }
}

/** Fails if an option has found nothing or, unless it `mayLackFiles`, if no file has been JSON. */
export function checkMatched(
  { files, passedOver, matched, unmatched, carried }: Matched,
  { records, carry = [] }: Reading = {},
  mayLackFiles: boolean = false,
): void {
  if (files === 0 && passedOver > 0 && !mayLackFiles)
    throw new ExportError(`None of the ${passedOver} files is JSON. Check the name of the folder.`)
  if (records !== undefined && matched === 0 && unmatched > 0)
    throw new ExportError(
      `No document has anything at --records ${quoted(records)}. Check the path, or leave it out for a suggestion.`,
    )
  const lacking = carry.find(text => !carried.includes(text))
  if (lacking && matched > 0)
    throw new ExportError(`No document has anything at --carry ${quoted(lacking)}. Check the path.`)
}
