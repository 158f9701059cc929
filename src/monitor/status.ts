const KEPT_ERRORS = 10

type ByteCount = 'written' | 'live' | 'retained'

/** What a long-running export has done and whether it can go on. The HTTP endpoints show it. */
export class Status {
  readonly rows: Map<string, number> = new Map()
  readonly lastErrors: string[] = []
  files: number = 0
  /** How many values went to `_exact` because their column cannot keep them. */
  rescued: number = 0
  /** How many times a published column has changed its type. */
  retyped: number = 0
  /** How many rows were read and left out, since they have been erased. */
  keptOut: number = 0
  /** The columns that are held back, by table. */
  readonly heldColumns: Map<string, string[]> = new Map()
  errorCount: number = 0
  exports: number = 0
  exportSeconds: number = 0
  lastExport?: Date
  /** Everything that the source held at this time has been published. */
  completeUntilMs: number = Date.now()
  /** The bytes of write-ahead log that a mirror's replication slot keeps on the server. */
  heldWalBytes?: number
  /** For a mirror, by table: what it has written so far, what the table has, and what is kept of its earlier versions. */
  readonly bytes: Map<string, Record<ByteCount, number>> = new Map()
  /** The checks that `/health` runs. Each rejects if the source or the store cannot be reached. */
  readonly probes: Map<'source' | 'store', () => Promise<void>> = new Map()

  published(rowsByName: Iterable<[string, number]>, files: number): void {
    for (const [name, rows] of rowsByName) this.rows.set(name, (this.rows.get(name) ?? 0) + rows)
    this.files += files
  }

  stored(name: string, writtenBytes: number, now: { liveBytes: number; retainedBytes: number }): void {
    const written = (this.bytes.get(name)?.written ?? 0) + writtenBytes
    this.bytes.set(name, { written, live: now.liveBytes, retained: now.retainedBytes })
  }

  /** Over all tables. It is undefined for any other export than a mirror. */
  totalBytes(count: ByteCount): number | undefined {
    return this.bytes.size > 0 ? [...this.bytes.values()].reduce((sum, each) => sum + each[count], 0) : undefined
  }

  /** Records a finished roll or cycle. */
  exported(startedMs: number): void {
    this.lastExport = new Date()
    this.exports++
    this.exportSeconds += (Date.now() - startedMs) / 1000
  }

  failed(message: string): void {
    this.errorCount++
    if (this.lastErrors.push(message) > KEPT_ERRORS) this.lastErrors.shift()
  }
}
