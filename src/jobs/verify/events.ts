// Checks outputs of events, all together, since one source may have been split over them.
import { isDeepStrictEqual } from 'node:util'

import { quoted, UsageError } from '../../common/errors.js'
import { formatCount } from '../../common/units.js'
import type { ProgressView } from '../../monitor/progress.js'
import type { Runtime } from '../../run/runtime.js'
import { eventTime } from '../../schema/event-columns.js'
import { keyOf } from '../../schema/redactions.js'
import { isStreamUrl, parseStreamUrl } from '../../sources/flowcore/stream-url.js'
import { readingOf, withReading } from '../../sources/json/input/reading.js'
import { TimeRange } from '../../sources/json/time-range.js'
import { Comparison, DigestWriter, type RowMark, Side, type ShownRow } from '../../stored/digest/comparison.js'
import { type RecordDigestOptions, RecordDigests } from '../../stored/digest/records.js'
import { digestOptionsFor, digestRows, eventText, textOfRow } from '../../stored/digest/rows.js'
import { ErasedRecords } from '../../stored/erased-records.js'
import { type EventSettings, LINES, oneOffFooter, type OneOffRecord, settingsOf } from '../../stored/events.js'
import type { Stored } from '../../stored/find.js'
import { ledgersOf } from '../../stored/ledgers.js'
import { slicesOf } from '../../stored/lines.js'
import { OtherVersions } from '../../stored/other-versions.js'
import { ErasedEvents } from '../../table/erasures.js'
import { batchesOf, type OpenFile } from '../../table/files.js'
import { type EventSourceOptions, NoCopyError, readSource } from './event-source.js'
import { type BackfillScope, backfillScope } from './backfill.js'
import { wrongCell } from './cells.js'
import { ErasedDigests } from './erased-digests.js'
import { accountForEvents, accountForInputs } from './inputs.js'
import { addFault, besideWriters, checkRecord, withSoundCopies } from './own-record.js'
import { addFindings, type Check, newCheck } from './report.js'
import { rangeText, type Scope } from './scope.js'
import { type SourceFindings, SourceSide } from './source-side.js'
import { SourceText } from './source-text.js'

export interface EventJob {
  runtime: Runtime
  scope: Scope
  /** A stream URL or JSON inputs. */
  source?: string[]
  options: EventSourceOptions
  progress: ProgressView
}

/** A file, with the number of its first row among all. */
type Placed = OpenFile & { stored: Stored; firstRow: number }

const sourceOf = (file: Placed): string | undefined => file.stored.table?.source ?? oneOffFooter(file).export?.source

class EventCheck {
  readonly check: Check
  private readonly files: Placed[] = []
  private options!: RecordDigestOptions
  private otherVersions!: OtherVersions
  private backfill?: BackfillScope
  private readonly text: SourceText

  constructor(
    private readonly job: EventJob,
    private readonly all: Stored[],
    readonly comparison: Comparison,
  ) {
    const { runtime } = job
    const keepsRows = all.every(({ kind }) => kind === 'dataset')
    this.check = newCheck(all.length === 1 ? all[0].place : runtime.store.locate(runtime.root), keepsRows)
    this.text = new SourceText(runtime.temp.path())
  }

  async readOutput(): Promise<this> {
    const { job, files, check, comparison } = this
    const { runtime } = job
    const { range } = job.scope
    let total = 0
    this.backfill = await backfillScope(this.all, job.scope.shard)
    for (const stored of this.all)
      for (const file of await checkRecord(runtime, this.backfill?.stored ?? stored, range, check))
        files.push({ ...file, stored, firstRow: (total += file.rows) - file.rows })
    // all rows of a shard may have been erased
    const table = files.length === 0 ? this.backfill?.stored.table : undefined
    const { schema: columns = [], settings } = table ?? {}
    this.options = digestOptionsFor(table ? [{ columns, footer: { columns, settings } }] : files)
    this.otherVersions = await OtherVersions.of(this.all.flatMap(({ table }) => table ?? []))
    const [digests, writer, progress] = [
      new RecordDigests(this.options),
      new DigestWriter(comparison, Side.output),
      job.progress('Reading the output', 'row'),
    ]
    const selectOf = (file: Placed): string => eventText(file, file.stored.table?.schema, range)
    try {
      for (const stored of this.all) {
        for (const batch of batchesOf(files.filter(file => file.stored === stored && file.footer))) {
          const { firstRow } = batch[0]
          const relieve = (rows: number): Promise<void> => (
            progress.update(firstRow + rows, (firstRow + rows) / (total + 1)),
            writer.flush(false)
          )
          await withSoundCopies(runtime, stored, batch, check, async paths => {
            const fault = await wrongCell(runtime, batch, paths, stored.table)
            if (fault) return addFault(check, fault)
            await digestRows(
              runtime,
              slicesOf(batch, paths).map(from => `SELECT ${selectOf(batch[0])} FROM ${from}`),
              digests,
              row => {
                this.otherVersions.hold(digests.words)
                writer.add(digests.words, firstRow + row, NaN)
              },
              relieve,
            )
          })
        }
      }
    } finally {
      progress.stop()
    }
    await writer.flush(true)
    check.rows = total
    return this
  }

  async finish(): Promise<Check> {
    const { job, check, files, all, comparison } = this
    if (check.faults.length > 0) return check
    if (job.source && !job.options.acceptNewSource) this.checkStream(job.source[0])
    const read = job.source && check.faults.length === 0 ? await this.readSource(job.source) : undefined
    const { erased = 0, repeatedKeyAt } = read ?? {}
    if (check.faults.length > 0) return check
    const isFromStream = files.every(file => (sourceOf(file) ?? LINES) !== LINES)
    const isUnique = (isFromStream || all.every(({ kind }) => kind === 'dataset')) && !this.options.ignoresIds
    const findings = await comparison.compare({
      hasSource: Boolean(job.source),
      byContent: this.options.content === 'bare' || Boolean(this.options.ignoresIds),
      isUnique,
      skipsRepeats: isUnique,
      keepsRows: check.keepsRows,
    })
    findings.erased += erased
    findings.sourceRows += erased
    if (repeatedKeyAt)
      addFault(
        check,
        `The source has a key twice with different values, first in ${repeatedKeyAt}, and only the last is exported. Rename one of them, or export with --drop-column if you need neither.`,
      )
    await addFindings(check, findings, Boolean(job.source), (side, mark) => this.show(side, mark))
    return check
  }

  /** What the outputs remember of their export. They must agree on what shapes the comparison. */
  private settings(): Partial<EventSettings> {
    const { files, all } = this
    const each = all.map(stored => {
      const file = files.findLast(own => own.stored === stored)
      return { ...(file && settingsOf(file)), ...stored.table?.settings } as Partial<EventSettings>
    })
    const telling = ({ payloadOnly = false, redactions, fields }: Partial<EventSettings>): unknown => ({
      payloadOnly,
      redactions,
      fields,
    })
    const other = each.findIndex(own => !isDeepStrictEqual(telling(own), telling(each[0])))
    if (other < 0) return each[0]
    throw new UsageError(
      `${all[0].place} and ${all[other].place} were exported with different options. Verify them one at a time.`,
    )
  }

  /** A data core without events would pass for one whose events have all been exported. */
  private checkStream(word: string): void {
    const coreOf = (url: string | undefined): string | undefined =>
      url && isStreamUrl(url) ? `${parseStreamUrl(url).tenant}/${parseStreamUrl(url).dataCore}` : undefined
    const sources = this.files.map(sourceOf)
    const other = coreOf(word) && [...new Set(sources)].map(coreOf).find(core => core && core !== coreOf(word))
    if (other)
      addFault(
        this.check,
        `It holds events of another data core, ${quoted(other)}. Check the URL, or pass --accept-new-source.`,
      )
  }

  /** The part of the source that is asked for. Where the proof sets no limit, that of a one-off export or a backfill holds. */
  private limits(): { range: TimeRange; max: number } {
    const { files, check } = this
    const asked = this.job.scope.range
    const {
      startMs = -Infinity,
      endMs = Infinity,
      max = Infinity,
    }: Partial<OneOffRecord> = (!asked.isBounded &&
      (this.backfill?.range ?? (files[0] && oneOffFooter(files[0]).export))) ||
    {}
    const remembered = new TimeRange(startMs, endMs)
    if (remembered.isBounded) check.limits.push(rangeText(remembered))
    if (max < Infinity) check.limits.push(`the first ${formatCount(max)}`)
    if (check.limits.length > 0) check.omissions.push({ kind: 'limits' })
    // rows without a time cannot be left out, so those outside the range look extra
    if (asked.isBounded && files.some(({ columns }) => !eventTime(columns))) check.keepsRows = true
    return { range: asked.isBounded ? asked : remembered, max }
  }

  /** Where the outputs lie: the folder of each table with a slash at its end, and each one-off file. */
  private ownPlaces(): string[] {
    const { store } = this.job.runtime
    return this.all.flatMap(({ table, files }) =>
      table ? `${table.locate()}/` : files.map(({ key }) => store.locate(key)),
    )
  }

  private get sourceOptions(): RecordDigestOptions {
    return { ...this.options, content: this.options.content === 'bare' ? 'payload' : 'event' }
  }

  /** Digests the source, and returns what it has met there, such as the events that have been erased from datasets. */
  private async readSource(words: string[]): Promise<SourceFindings> {
    const { job, comparison, text, check, backfill, otherVersions } = this
    const [settings, { range, max }] = [this.settings(), this.limits()]
    if (settings.redactions?.key) keyOf(settings.redactions.key, check.path)
    const reading = withReading(await readingOf(job.options), settings.reading)
    // a backfill's shards share out its input and not event types, and it keeps repeats
    const { exclude, shard, inShard } = backfill ? { ...job.scope, shard: undefined, inShard: () => true } : job.scope
    const tables = backfill ? [] : this.all.flatMap(({ table }) => table ?? [])
    const ledgers = otherVersions.mayReturn ? await ledgersOf(tables) : undefined
    const side = new SourceSide(comparison, text, this.sourceOptions, {
      ...{ settings, range, max, otherVersions },
      hasType: shard ? inShard : undefined,
      erasedEvents: await ErasedEvents.of(tables),
      erasedRecords: backfill && (await ErasedRecords.of(backfill.stored.table!, settings)),
      erasedDigests: new ErasedDigests(this.files, this.sourceOptions),
      knowsWhatWasRead: ledgers !== undefined,
      doubtsUnread: backfill?.readFiles !== undefined,
    })
    const wanted = {
      words,
      exclude,
      settings: { ...settings, reading },
      range,
      hasType: inShard,
      ledgers,
      share: backfill?.share,
      readFiles: backfill?.readFiles,
    }
    const progress = job.progress('Reading the source', 'row')
    const input = await readSource(
      job.runtime,
      wanted,
      { ...job.options, needsIds: tables.length > 0 },
      (block, place) => side.add(block, place).finally(() => progress.update(side.rows, place.share)),
    )
      .catch(error => (error instanceof NoCopyError ? void addFault(check, error.message) : Promise.reject(error)))
      .finally(() => progress.stop())
      .finally(() => side.close())
    const found = await side.end()
    if (found.otherVersions > 0) check.omissions.push({ kind: 'otherVersions', rows: found.otherVersions })
    const unread = Math.max(found.doubtful, found.excused - (backfill?.erased ?? Infinity))
    if (unread > 0)
      addFault(
        check,
        `The source has ${formatCount(unread, 'record')} that the run has not read, and that cannot be told from an erased one. Verify against the input as the run had it.`,
      )
    accountForEvents(check, settings, this.options, found)
    if (input) accountForInputs(check, input, reading, this.ownPlaces())
    return found
  }

  private async show(side: 'source' | 'output', mark: RowMark): Promise<ShownRow> {
    const { runtime } = this.job
    const place = Number(mark.place)
    const file = this.files.findLast(({ firstRow }) => firstRow <= place)!
    const { text, line } =
      side === 'source'
        ? this.text.at(place)
        : {
            text: await textOfRow(runtime, file, file.stored.table?.schema, place - file.firstRow),
            line: `row ${place - file.firstRow + 1} of ${runtime.store.locate(file.key)}`,
          }
    const { id, members } = new RecordDigests(side === 'source' ? this.sourceOptions : this.options).show(text)
    const name = id === undefined ? line! : `the event ${id.slice(0, 100)}${line ? `, on ${line}` : ''}`
    return { name, hasId: id !== undefined && this.options.content === 'event', values: members }
  }
}

export async function checkEvents(job: EventJob, all: Stored[]): Promise<Check> {
  const opened: Comparison[] = []
  const attempt = async (stored: Stored[]): Promise<EventCheck> => {
    opened.push(await Comparison.open(await job.runtime.engine('grouping')))
    return new EventCheck(job, stored, opened.at(-1)!).readOutput()
  }
  try {
    return await (await besideWriters(job.runtime, all, attempt, ({ check }) => check.faults.length > 0)).finish()
  } finally {
    for (const comparison of opened) await comparison.close()
  }
}
