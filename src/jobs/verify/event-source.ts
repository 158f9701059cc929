// The source's side of a comparison of events: its own text, redacted as the output was.
import { ByteSink } from '../../common/byte-sink.js'
import { ExportError, listed } from '../../common/errors.js'
import type { Runtime } from '../../run/runtime.js'
import { keyOf, withSecret } from '../../schema/redactions.js'
import { planReads } from '../../sources/flowcore/reader.js'
import { Source, type SourceOptions } from '../../sources/flowcore/source.js'
import { isStreamUrl, parseStreamUrl } from '../../sources/flowcore/stream-url.js'
import { typeLabel } from '../../sources/json/event-line.js'
import { JsonInput } from '../../sources/json/input/input.js'
import { Ledger } from '../../sources/json/input/ledger.js'
import { basisOf, type Reading, readSettings, withInputs } from '../../sources/json/input/reading.js'
import type { InputReport } from '../../sources/json/input/report.js'
import { filesOf, shareOf } from '../../sources/json/input/shares.js'
import { explainLine, type PlaceOf } from '../../sources/json/line-events.js'
import { RecordEvents } from '../../sources/json/record-events.js'
import { Redactor } from '../../sources/json/redactor.js'
import { Byte } from '../../sources/json/scan/json-syntax.js'
import { LineError } from '../../sources/json/scan/line-parser.js'
import { Scanner } from '../../sources/json/scan/scanner.js'
import { TimeRange } from '../../sources/json/time-range.js'
import type { S3Options } from '../../store/s3-client.js'
import type { EventSettings } from '../../stored/events.js'
import { itemOfFile, NEW_RUN_ADVICE, notAmong, type WorkItem } from '../../stored/runs.js'
import type { Share } from './backfill.js'

export interface EventSourceOptions extends SourceOptions, Reading {
  s3?: S3Options
  acceptNewSource?: boolean
}

/** What to read of a source. */
export interface SourceWanted {
  words: string[]
  exclude: string[]
  settings: Partial<EventSettings>
  range: TimeRange
  hasType(label: string): boolean
  share?: Share
  /** The files that a backfill's run has read. A block then tells which of its lines are in those. */
  readFiles?: WorkItem[]
  /** Given if the order of an event's versions matters. They tell which files the export has read. */
  ledgers?: Ledger[]
}

/**
 * A block of records. `lines` come before it, and `share` of the source has been read. `isRead` tells whether the export
 * has read all of a line's file. It returns its number of lines, or NaN for "enough".
 */
export type TakeBlock = (
  block: ByteSink,
  where: { lines: number; share?: number; placeOf?: PlaceOf; isRead?(line: number): boolean },
) => Promise<number>

export const MALFORMED = 'is not valid JSON, so no output has it. Correct or remove it'

/** The output cannot be a copy of the source, as is known before any record is read. */
export class NoCopyError extends ExportError {}

/** Those of a source's files or buckets that are in a share. Every shard fails on one that is in none. */
function inShare<T>(share: Share | undefined, all: T[], nameOf: (each: T) => string, flag: string): T[] {
  if (!share) return all
  const unlisted = [...new Set(all.map(nameOf))].filter(name => !share.all.has(name))
  if (unlisted.length > 0)
    throw new NoCopyError(
      `The run's list of work lacks ${listed(unlisted)}. If that is meant, leave it out with ${flag}. Otherwise: ${NEW_RUN_ADVICE}`,
    )
  return all.filter(each => share.own.has(nameOf(each)))
}

async function fromStream(
  runtime: Runtime,
  { words, settings, range, hasType, exclude, share }: SourceWanted,
  options: SourceOptions,
  take: TakeBlock,
): Promise<undefined> {
  const { temp, log, signal } = runtime
  const context = { range, hasType, exclude, temp, log, onFailure: (message: string) => log.debug(message) }
  // real values show up fake ones, also where the output does not say which it has
  const source = new Source(
    parseStreamUrl(words[0]),
    { ...options, includeSensitiveData: settings.sensitive !== false },
    context,
  )
  await source.catalog.resolve(signal)
  const types = await source.catalog.eventTypes(true, signal)
  const masked = types.filter(({ isMasked }) => isMasked).map(typeLabel)
  if (masked.length > 0 && settings.sensitive === false)
    throw new NoCopyError(
      `It was exported without -i, so the masked fields of ${listed(masked)} hold fake values. That is no copy of the source. Export again with -i.`,
    )
  const reads = planReads(inShare(share, await source.buckets(types, signal), ({ bucket }) => bucket, '-e'))
  const block = new ByteSink()
  let [done, lines] = [0, 0]
  for await (const { events, last } of source.reader.read(reads, { signal })) {
    block.length = 0
    for (const event of events) {
      block.copyText(event.source, event.start, event.end)
      block.byte(Byte.newline)
    }
    if (Number.isNaN((lines += await take(block, { lines, share: (done += Number(last)) / reads.length })))) return
  }
}

async function fromFiles(
  runtime: Runtime,
  { words, exclude, settings, range, ledgers, share, readFiles }: SourceWanted,
  options: EventSourceOptions & { needsIds: boolean },
  take: TakeBlock,
): Promise<InputReport> {
  const scanner = new Scanner()
  const reading = await readSettings(settings.reading, Boolean(settings.redactions))
  return withInputs({ words, exclude, s3: options.s3 }, runtime.log, async inputs => {
    // for a dataset, a copy of a log is no second one
    const logs = options.needsIds
      ? {
          ledger: new Ledger(''),
          secret: '',
          basis: '',
          range: new TimeRange(-Infinity, Infinity),
          choosesVersions: Boolean(ledgers),
        }
      : undefined
    const files =
      share &&
      inShare(share, await filesOf(inputs, settings.reading, runtime.signal), ({ place }) => place ?? '-', '--exclude')
    const input = new JsonInput(
      files ? shareOf(inputs, files) : inputs,
      { ...reading, logs, unpacksArrays: settings.unpacksArrays, isProof: true },
      scanner,
      runtime.signal,
    )
    const [{ placeOf }, basis] = [input.lines, basisOf(settings.reading)]
    const isRead = (line: number): boolean => {
      const { file } = input.lines.partAt(line)
      if (readFiles)
        return (
          notAmong(
            [itemOfFile(file)],
            readFiles.filter(({ name }) => name === file.place),
          ).length === 0
        )
      return Boolean(ledgers?.length) && ledgers!.every(ledger => ledger.unchanged(file, basis, range)?.log)
    }
    let lines = 0
    for await (const block of input.blocks()) {
      const taken = await take(block, { lines, share: input.share(), placeOf, isRead }).catch(error => {
        // the export's advice names a flag that this command lacks
        if (error instanceof LineError && error.fault.code)
          error = new LineError({ ...error.fault, problem: MALFORMED })
        throw explainLine(error, line => placeOf(lines + line), reading.hidesText)
      })
      if (Number.isNaN((lines += taken))) break
      scanner.recycle(block)
    }
    return input.report
  })
}

/**
 * Passes on a source's records, redacted and with the envelopes that their fields give. A `LineError` counts from its
 * block's start. For files it returns what else they held.
 */
export async function readSource(
  runtime: Runtime,
  wanted: SourceWanted,
  options: EventSourceOptions & { needsIds: boolean },
  take: TakeBlock,
): Promise<InputReport | undefined> {
  const { settings, range, words } = wanted
  const [redactor, forIds] = [settings.redactions, options.needsIds ? settings.idRedactions : undefined].map(
    rules => rules && new Redactor(withSecret(rules)!),
  )
  const idSecret = options.needsIds && settings.idKey ? keyOf(settings.idKey, 'The dataset') : undefined
  const needs = { range, types: false, ids: options.needsIds, idSecret }
  const wrapper = settings.fields && new RecordEvents(settings.fields, needs)
  const wrapped = new ByteSink()
  const prepared: TakeBlock = async (block, where) => {
    const { text, fault } = redactor?.redactLines(block, Boolean(wrapper)) ?? { text: block }
    if (fault) throw new LineError(fault)
    wrapped.length = 0
    wrapper?.wrap(text, wrapped, forIds?.redactLines(block, true).text)
    return take(wrapper ? wrapped : text, where)
  }
  return (isStreamUrl(words[0]) ? fromStream : fromFiles)(runtime, wanted, options, prepared)
}
