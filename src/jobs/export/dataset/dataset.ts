import { ExportError, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import { readFooter } from '../../../parquet/footer.js'
import type { StagedRows } from '../../../parquet/output.js'
import { literal } from '../../../parquet/sql.js'
import { finishWidening, startWidening } from '../../../parquet/widen.js'
import { Journal } from '../../../table/journal.js'
import type { Entry } from '../../../store/store.js'
import { type EventColumn, EventColumns } from '../columns.js'
import { type EventLine, type Origin, typeLabel } from '../../../sources/json/event-line.js'
import type { OutputReport } from '../options.js'
import { type EventRun, stampOf } from '../run.js'
import { Staging } from '../../../sources/json/spool.js'
import { IdHasher, type IdSet, originKey } from './id-set.js'
import type { DatasetFooter, Identity, Layout } from './layout.js'
import { Ledger } from './ledger.js'
import type { PublishedIds } from './published-ids.js'
import { Roll } from './roll.js'

/** The guess at a file's size over that of its input, until a file has shown the real figure. */
const FIRST_SHRINK = 0.25
const ROLL_EVENTS = 3_000_000

export interface Published {
  files: StagedRows[]
  rowsByType: [string, number][]
}

function checkIdentity(stored: Identity | undefined, wanted: Identity, place: string): void {
  const refuse = (difference: string): ExportError =>
    new ExportError(`The dataset ${place} ${difference}, or choose another name with --filename or -o.`)
  if (!stored) return
  if (stored.source !== wanted.source) {
    throw refuse(
      `holds events from ${stored.source === 'lines' ? 'JSON Lines or the library' : `another stream, ${quoted(stored.source)}`}. Give that source`,
    )
  }
  if (stored.payloadOnly !== wanted.payloadOnly)
    throw refuse(`was started ${stored.payloadOnly ? 'with' : 'without'} -p. Do the same`)
  if (stored.partitionBy !== wanted.partitionBy) {
    throw refuse(
      `was started ${stored.partitionBy ? `with --partition-by ${stored.partitionBy}` : 'without --partition-by'}. Do the same`,
    )
  }
}

/** A folder of files that holds each event once, with one type for each column. Calls must not overlap. */
export class Dataset {
  readonly ledger: Ledger
  /** Whether the first catch-up has finished. */
  caughtUp: boolean
  private readonly columns: EventColumns
  private readonly asked: Map<string, string>
  private roll: Roll
  private lastStampMs: number = 0

  private constructor(
    private readonly run: EventRun,
    private readonly layout: Layout,
    private readonly journal: Journal,
    private readonly published: PublishedIds,
  ) {
    this.ledger = new Ledger(journal)
    this.caughtUp = journal.get('caughtUp') ?? false
    // a type that was asked for once stays, since the files may have lost what a narrower or wider one needs
    this.asked = new Map([...(journal.get<[string, string][]>('asked') ?? []), ...run.settings.rules.asked])
    this.columns = new EventColumns({ ...run.settings.rules, asked: this.asked }, layout.partitionKeys)
    this.columns.restore(journal.get('columns') ?? [])
    this.roll = this.newRoll()
  }

  static async open(run: EventRun, layout: Layout, published: PublishedIds): Promise<Dataset> {
    const { store, lease } = run.output
    const journal = await Journal.open(
      store,
      lease,
      layout.folder,
      key => layout.isDataKey(key) || key.endsWith('.ids'),
    )
    checkIdentity(journal.get('identity'), layout.identity, store.locate(layout.folder))
    const dataset = new Dataset(run, layout, journal, published)
    await dataset.adoptUnknownFiles()
    await dataset.widen()
    return dataset
  }

  /** Whether what is staged is likely to make a file of the threshold's size, or has as many ids as memory should hold. */
  get isDue(): boolean {
    const { staging, ids } = this.roll
    return (
      staging.inputBytes * (this.journal.get<number>('shrink') ?? FIRST_SHRINK) >= this.run.settings.fileBytes ||
      ids.size >= ROLL_EVENTS
    )
  }

  /** Stages up to `limit` of the events that the dataset does not hold yet, and returns how many. */
  async add(events: EventLine[], limit: number): Promise<number> {
    const { staging, ids, counts } = this.roll
    const lookups = new Map<
      Origin,
      { key: string; hasher: IdHasher; files: string[]; earlier: IdSet[]; rows: number }
    >()
    for (const { origin } of events) {
      if (lookups.has(origin!)) continue
      const key = originKey(origin!)
      const files = this.ledger.get(key)?.rolls.map(stamp => this.idsOf(stamp, origin!.bucket)) ?? []
      lookups.set(origin!, { key, hasher: new IdHasher(key), files, earlier: [], rows: 0 })
    }
    const sets = await this.published.of(new Set([...lookups.values()].flatMap(({ files }) => files)))
    for (const lookup of lookups.values()) lookup.earlier = lookup.files.map(file => sets.get(file)!)
    let taken = 0
    for (const event of events) {
      if (taken >= limit) break
      const lookup = lookups.get(event.origin!)!
      const id = lookup.hasher.hash(event.id)
      if (lookup.earlier.some(set => set.has(id)) || !ids.add(id)) continue
      staging.add(event)
      lookup.rows++
      taken++
    }
    for (const [origin, { key, rows }] of lookups) {
      if (rows === 0) continue
      counts.set(key, { origin, rows: rows + (counts.get(key)?.rows ?? 0) })
      if (this.caughtUp) this.ledger.update(key, { changedMs: Date.now() })
    }
    return taken
  }

  /** Publishes the staged events, if any, and records the state. After a failure the dataset must be opened again. */
  async publish(): Promise<Published> {
    const { journal, layout, roll } = this
    const stampMs = (this.lastStampMs = Math.max(Date.now(), this.lastStampMs + 1))
    let files: StagedRows[] = []
    const idFiles: StagedRows[] = []
    if (roll.ids.size > 0) {
      await roll.staging.settle()
      if (layout.identity.payloadOnly && this.filled().length === 0) this.columns.addPlaceholder()
      // written first, so that a value which a `--column-type` cannot keep stops the export before anything changes
      files = await roll.stageFiles({ dataset: layout.identity, columns: this.filled() }, stampMs, journal.stateFolder)
      if (layout.identity.payloadOnly) idFiles.push(await roll.stageIds(stampMs, journal.stateFolder))
      await this.widen()
      for (const key of roll.counts.keys()) this.ledger.addRoll(key, stampMs)
      // a tiny file is mostly footer, which says nothing about the next
      journal.set('shrink', Math.min(files.reduce((sum, file) => sum + file.bytes, 0) / roll.staging.inputBytes, 1))
      journal.set('identity', layout.identity)
      this.storeColumns()
    }
    if (this.caughtUp && !journal.get('caughtUp')) journal.set('caughtUp', true)
    this.ledger.release()
    await journal.commit([idFiles, files])
    if (files.length === 0) return { files, rowsByType: [] }
    this.published.remember(this.rollKey(stampMs), roll.ids)
    this.published.trim(1)
    await this.discard()
    return { files, rowsByType: [...roll.counts.values()].map(({ origin, rows }) => [typeLabel(origin), rows]) }
  }

  /** Drops what is staged. */
  async discard(): Promise<void> {
    const { staging } = this.roll
    this.roll = this.newRoll()
    await staging.discard()
  }

  report(): OutputReport {
    const path = this.run.output.store.locate(this.layout.folder)
    const columns = this.columns.report(this.filled(), !this.layout.identity.payloadOnly)
    return {
      path,
      columns,
      query: `SELECT * FROM read_parquet(${literal(`${path}/**/*.parquet`)}, union_by_name = true)`,
    }
  }

  /** The name under which the ids of all of a roll's files are remembered. */
  private rollKey(stampMs: number): string {
    return `${this.layout.folder} ${stampMs}`
  }

  /** Where to look for the ids that a roll has of a bucket. */
  private idsOf(stampMs: number, bucket: string): string {
    const whole = this.rollKey(stampMs)
    return this.published.has(whole) ? whole : this.layout.idsKey(stampMs, bucket)
  }

  private newRoll(): Roll {
    const staging = new Staging(this.run, this.columns, {
      envelope: true,
      partitionDigits: this.layout.partitionDigits,
    })
    return new Roll(staging, this.run.output, this.layout)
  }

  /** The columns that have had a value. The type of the others is not known yet. */
  private filled(): EventColumn[] {
    return this.columns.all().filter(({ kinds }) => kinds !== 0)
  }

  private storeColumns(): void {
    const columns = this.columns.all()
    if (JSON.stringify(columns) !== JSON.stringify(this.journal.get('columns'))) this.journal.set('columns', columns)
    if (this.asked.size > 0) this.journal.set('asked', [...this.asked])
  }

  /** Brings the published files to the columns' present types. */
  private async widen(): Promise<void> {
    if (
      this.journal.get<EventColumn[]>('columns')?.some(column => column.kinds !== 0 && this.columns.fromStored(column))
    ) {
      this.storeColumns()
      startWidening(this.journal)
    }
    await finishWidening<EventColumn>(this.run.output, this.journal, {
      files: () => this.dataFiles(),
      convert: column => this.columns.fromStored(column),
    })
  }

  private async dataFiles(): Promise<Entry[]> {
    return (await this.run.output.store.list(this.layout.folder, 'deep')).filter(({ key }) =>
      this.layout.isDataKey(key),
    )
  }

  /** Rebuilds the state for files that it does not know, which is all of them when the state has been lost. */
  private async adoptUnknownFiles(): Promise<void> {
    const {
      layout,
      journal,
      run: {
        output: { store, log },
      },
    } = this
    const known = this.ledger.rolls()
    let adopted = 0
    for (const file of await this.dataFiles()) {
      const stampMs = stampOf(file.key)
      this.lastStampMs = Math.max(this.lastStampMs, stampMs)
      const footer = known.has(stampMs) ? undefined : (await readFooter<DatasetFooter>(store, file))?.footer
      if (!footer?.dataset) continue
      checkIdentity(footer.dataset, layout.identity, store.locate(layout.folder))
      const idsKey = layout.identity.payloadOnly ? layout.idsKey(stampMs, '') : file.key
      const origins = await this.published.originsIn(idsKey)
      if (origins.length === 0) {
        throw new ExportError(
          `${store.locate(idsKey)} is missing, and without it the events of ${store.locate(file.key)} would be repeated. Restore it, or start a new dataset.`,
        )
      }
      for (const origin of origins) this.ledger.addRoll(originKey(origin), stampMs)
      for (const { name, type, form } of footer.columns)
        if (form === 'asked' && !this.asked.has(name)) this.asked.set(name, type)
      this.columns.restore(footer.columns)
      adopted++
    }
    if (adopted === 0) return
    log.warn(
      `The state of ${store.locate(layout.folder)} did not cover ${formatCount(adopted, 'file')}, so it was rebuilt from them.`,
    )
    journal.set('identity', layout.identity)
    this.storeColumns()
    this.ledger.release()
    startWidening(journal)
  }
}
