const KEPT_ERRORS = 10

/** What a long-running export has done and whether it can go on. The HTTP endpoints show it. */
export class Status {
  readonly rows: Map<string, number> = new Map()
  readonly lastErrors: string[] = []
  files: number = 0
  /** How many values went to `_exact` because their column cannot keep them. */
  rescued: number = 0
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
  /** The checks that `/health` runs. Each rejects if the source or the store cannot be reached. */
  readonly probes: Map<'source' | 'store', () => Promise<void>> = new Map()

  published(rowsByName: Iterable<[string, number]>, files: number): void {
    for (const [name, rows] of rowsByName) this.rows.set(name, (this.rows.get(name) ?? 0) + rows)
    this.files += files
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
