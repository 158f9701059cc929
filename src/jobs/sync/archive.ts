import { ExportError, quoted } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'
import { type Footer, readFooter } from '../../parquet/footer.js'
import type { Output } from '../../parquet/output.js'
import { identifier } from '../../parquet/sql.js'
import { finishWidening, startWidening } from '../../parquet/widen.js'
import { Journal } from '../../table/journal.js'
import { type Entry, joinKey } from '../../store/store.js'
import type { ColumnPlan } from '../../sources/postgres/types.js'
import { type ArchiveColumn, commonType, evolveColumns, sourceNameOf, widened } from './evolve.js'
import { type Checked, type Span, spanOf, UNDATED_FOLDER, type Window, windowPath } from './windows.js'

const WINDOW = 'window '

export interface SyncFooter extends Footer<ArchiveColumn> {
  sync: { timestamp: string; version: number }
}

/** The rows without a usable timestamp. Each cycle that finds new ones adds a file. */
export interface Undated {
  checked?: Checked
  version: number
  paths: string[]
}

/** When the table was last checked from the lookback on, and as a whole, by the database's clock. */
export interface Checks {
  lastMs: number
  fullMs: number
}

/** One table's folder: its state, and the columns that all its files share. */
export class Archive {
  private constructor(
    private readonly output: Output,
    readonly journal: Journal,
  ) {}

  static async open(output: Output, folder: string): Promise<Archive> {
    const journal = await Journal.open(output.store, output.lease, folder, key =>
      Boolean(spanOf(key.slice(folder.length + 1))),
    )
    const archive = new Archive(output, journal)
    await archive.adoptUnknownFiles()
    await archive.finishWidening()
    return archive
  }

  /** The source column that the windows are by. */
  get timestamp(): string | undefined {
    return this.journal.get('timestamp')
  }

  get columns(): ArchiveColumn[] {
    return this.journal.get('columns') ?? []
  }

  /** Rises whenever the table gains a column. */
  get version(): number {
    return Math.max(0, ...this.columns.map(({ since }) => since))
  }

  get undated(): Undated | undefined {
    return this.journal.get('undated')
  }

  get windows(): Window[] {
    return [...this.journal.entries<Window>(WINDOW)].map(([, window]) => window)
  }

  setWindow(window: Window): void {
    this.journal.set(`${WINDOW}${window.start} ${window.end}`, window)
  }

  keyOf(path: string | Span): string {
    return joinKey(this.journal.folder, typeof path === 'string' ? path : windowPath(path))
  }

  footer(version: number): SyncFooter {
    return { sync: { timestamp: this.timestamp!, version }, columns: this.columns }
  }

  /** Takes in the table's present columns, first rewriting the files of any whose type must widen. */
  async evolve(plans: ColumnPlan[]): Promise<void> {
    const known = this.columns
    const columns = evolveColumns(known, plans, this.version + 1)
    if (JSON.stringify(columns) === JSON.stringify(known)) return
    this.journal.set('columns', columns)
    for (const { name, source } of columns.slice(known.length))
      if (source) this.output.log.info(`Column ${quoted(source)} is named ${quoted(name)} in the files.`)
    if (known.some(({ type }, index) => type !== columns[index].type)) startWidening(this.journal)
    await this.finishWidening()
  }

  private async finishWidening(): Promise<void> {
    const byName = new Map(this.columns.map(column => [column.name, column]))
    await finishWidening<ArchiveColumn>(this.output, this.journal, {
      files: async () => {
        const own = new Set(
          [...this.windows.filter(({ foreign }) => !foreign), ...(this.undated?.paths ?? [])].map(each =>
            this.keyOf(each),
          ),
        )
        return (await this.files()).filter(({ key }) => own.has(key))
      },
      convert: stored => {
        const { type, digits } = byName.get(stored.name) ?? stored
        if (type === stored.type) return undefined
        return {
          column: { ...stored, type, digits },
          sql: widened(identifier(stored.name), stored.type, type, sourceNameOf(stored)),
        }
      },
    })
  }

  private async files(): Promise<(Entry & { path: string; span: Span })[]> {
    const { folder } = this.journal
    return (await this.output.store.list(folder, 'deep')).flatMap(file => {
      const path = file.key.slice(folder.length + 1)
      const span = spanOf(path)
      return span ? [{ ...file, path, span }] : []
    })
  }

  /** Takes in the files that the state does not know: another tool's, or all of them when the state has been lost. */
  private async adoptUnknownFiles(): Promise<void> {
    const {
      journal,
      output: { store, log },
    } = this
    const unknown = (await this.files()).filter(({ path, span }) =>
      path.startsWith(UNDATED_FOLDER)
        ? !this.undated?.paths.includes(path)
        : !journal.get(`${WINDOW}${span.start} ${span.end}`),
    )
    const footers = await mapSettled(unknown, 16, async file => (await readFooter<SyncFooter>(store, file))?.footer)
    const own: SyncFooter[] = []
    for (const [index, { path, span, key }] of unknown.entries()) {
      const footer = footers[index]?.sync ? footers[index] : undefined
      if (footer && footer.sync.timestamp !== (this.timestamp ?? footer.sync.timestamp)) {
        throw new ExportError(
          `${store.locate(key)} is by the column ${quoted(footer.sync.timestamp)}, and other files by ${quoted(this.timestamp!)}. Move it away.`,
        )
      }
      const version = footer?.sync.version ?? 0
      if (footer) journal.set('timestamp', own[own.push(footer) - 1].sync.timestamp)
      if (!path.startsWith(UNDATED_FOLDER)) this.setWindow({ ...span, version, foreign: !footer || undefined })
      else if (footer)
        journal.set('undated', {
          version: Math.min(version, this.undated?.version ?? version),
          paths: [...(this.undated?.paths ?? []), path],
        })
    }
    if (own.length < unknown.length)
      log.info(
        `Counting ${formatCount(unknown.length - own.length, 'file')} of another tool in ${store.locate(journal.folder)} as complete.`,
      )
    if (own.length === 0) return
    log.warn(
      `The state of ${store.locate(journal.folder)} did not cover ${formatCount(own.length, 'file')}, so it was rebuilt from them.`,
    )
    const columns = new Map(this.columns.map(column => [column.name, column]))
    for (const column of own.flatMap(footer => footer.columns)) {
      const other = columns.get(column.name) ?? column
      const digits =
        column.digits && other.digits && column.type === other.type
          ? {
              whole: Math.max(column.digits.whole, other.digits.whole),
              decimals: Math.max(column.digits.decimals, other.digits.decimals),
            }
          : undefined
      const latest = column.since > other.since ? column : other
      columns.set(column.name, {
        ...latest,
        type: commonType(column.type, other.type),
        digits,
        wasNumber: column.wasNumber ?? other.wasNumber,
      })
    }
    journal.set('columns', [...columns.values()])
    startWidening(journal)
  }
}
