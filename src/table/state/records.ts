import { createHash } from 'node:crypto'
import { posix } from 'node:path'

import { DamageError, ExportError } from '../../common/errors.js'
import { mapSettled } from '../../common/tasks.js'
import { MIB } from '../../common/units.js'
import type { Writer } from '../../store/lease.js'
import {
  createOnce,
  isRecord,
  joinKey,
  type Staged,
  STATE_FOLDER,
  type Store,
  type StoredEntry,
} from '../../store/store.js'

export const FORMAT = 3
export const BACKUP_ENDING = '.spare'
/** Ends the advice to give up a table's state. An erasure is recorded only for rows that the table has. */
export const REAPPLY_ADVICE =
  'Then export again with all your rules about personal data, and after that repeat your erasures.'

/** A copy of a file, kept in `_export` until its commit has been published. */
export interface Backup {
  key: string
  /** The key at which it is restored: in a plain table if the commit is undone, and in a Delta table once it counts. */
  of?: string
}

/** One step in a folder's history. On the store its keys are relative, so that the folder can be moved. */
export interface CommitRecord {
  writer?: Writer
  /** Whether `state` is the whole state, which makes earlier records unnecessary. */
  whole?: boolean
  /** The record that this one builds on. It repeats the changes of those in between. Default: the one before. */
  after?: number
  /** Entries to set; null removes one. */
  state?: [string, unknown][]
  /** Groups of files to publish, one group after the other. */
  publish?: Staged[][]
  remove?: string[]
  /** The records that this commit creates in other folders. */
  others?: { folder: string; number: number; record: CommitRecord }[]
  /** What it takes to undo the commit. One that has no such list cannot be undone. */
  spares?: Backup[]
  /** Whether this commit takes back the one before. */
  undoes?: boolean
  /** Whether the records before it must go, since they hold values that it erases. */
  forgets?: boolean
  /** Set in the records of a table whose format keeps a log of its own for readers. */
  tableFormat?: string
  /** Set if a catalog keeps that log. */
  inCatalog?: boolean
  /** Set if the record counts only once that log names it. */
  awaitsLog?: boolean
  /** In any other: the record that the log named when this was written. It counts only while the log names that one. */
  logged?: number
}

/** A record as it was read. */
export interface StoredRecord extends CommitRecord {
  number: number
  format: number
}

/** The number of the last record, the records that the state is made of, starting from a whole one, and the backups. */
export interface Loaded {
  last: number
  records: StoredRecord[]
  backups: string[]
}

const checksum = (json: string | Buffer): string => createHash('sha256').update(json).digest('hex')

/** What comes before a record's JSON in its file. Only a closing brace follows. */
const headOf = (format: unknown, sha256: unknown): string => `{"format":${format},"sha256":"${sha256}","record":`

function mapKeys(record: CommitRecord, map: (key: string) => string): CommitRecord {
  return {
    ...record,
    writer: record.writer && { ...record.writer, home: map(record.writer.home) },
    publish: record.publish?.map(group =>
      group.map(({ key, bytes, handle, crc32, token }) => ({ key: map(key), bytes, handle, crc32, token })),
    ),
    remove: record.remove?.map(map),
    spares: record.spares?.map(({ key, of }) => ({ key: map(key), of: of && map(of) })),
    others: record.others?.map(other => ({ ...other, folder: map(other.folder), record: mapKeys(other.record, map) })),
  }
}

/** A takeover loads a state several times. So the large records that are still in memory are kept, by their files' entries. */
const largeRecords = new WeakMap<Store, Map<string, WeakRef<StoredRecord>>>()

/** The numbered commit records in a folder's `_export`. */
export class Records {
  constructor(
    private readonly store: Store,
    readonly folder: string,
  ) {}

  /** The numbers of the records, rising, their files, and the keys of the backups. */
  async list(): Promise<{ numbers: number[]; entries: StoredEntry[]; backups: string[] }> {
    const all = await this.store.list(joinKey(this.folder, STATE_FOLDER), 'shallow')
    const entries = all.filter(({ key }) => isRecord(key))
    return {
      numbers: entries.map(({ key }) => Number.parseInt(posix.basename(key), 10)),
      entries,
      backups: all.map(({ key }) => key).filter(key => key.endsWith(BACKUP_ENDING)),
    }
  }

  async numbers(): Promise<number[]> {
    return (await this.list()).numbers
  }

  /** Reads the state as of the last record, or of the last that `counts`. */
  async load(counts?: (record: StoredRecord) => boolean): Promise<Loaded> {
    const { numbers, entries, backups } = await this.list()
    const last = numbers.at(-1) ?? 0
    const files = new Map(
      await mapSettled(
        numbers.entries(),
        16,
        async ([at, number]) => [number, await this.fetch(entries[at], number)] as const,
      ),
    )
    const records: StoredRecord[] = []
    const head = numbers.findLast(number => !counts || !files.get(number) || counts(files.get(number)!())) ?? 0
    for (let number = head; head > 0 && !records[0]?.whole; number = records[0].after ?? number - 1) {
      const file = files.get(number)
      // a living writer removes old records as it goes
      if (!file && (await this.numbers()).at(-1) !== last) return this.load(counts)
      if (!file) throw this.damaged(`record ${number} is missing`)
      records.unshift(file())
    }
    return { last, records, backups }
  }

  /** Creates a record and says whether its number was free. */
  async create(number: number, record: CommitRecord): Promise<boolean> {
    const stored = mapKeys(record, key => posix.relative(`/${this.folder}`, `/${key}`))
    const json = Buffer.from(JSON.stringify(stored))
    const file = Buffer.concat([Buffer.from(headOf(FORMAT, checksum(json))), json, Buffer.from('}')])
    return createOnce(this.store, this.key(number), file)
  }

  async remove(numbers: number[]): Promise<void> {
    await mapSettled(numbers, 16, number => this.store.remove(this.key(number)))
  }

  damaged(reason: string): DamageError {
    const place = this.store.locate(joinKey(this.folder, STATE_FOLDER))
    return new DamageError(
      `The state in ${place} is damaged: ${reason}. The Parquet files are untouched. Delete the numbered .json files there and run again, which rebuilds the state from the Parquet files. ${REAPPLY_ADVICE}`,
    )
  }

  /** The error for records that are older than the log of their table's format. */
  outdated(): DamageError {
    const [table, place] = [this.folder, joinKey(this.folder, STATE_FOLDER)].map(key => this.store.locate(key))
    return new DamageError(
      `The state in ${place} is older than the log of ${table}, as after it was restored or copied, and may lack later rules and erasures. Use the newest copy. To go on with this one, delete the numbered .json files there. ${REAPPLY_ADVICE}`,
    )
  }

  /** The error for a log that has lost commits, or is gone. */
  aheadOfLog(hasLog: boolean): DamageError {
    const [table, place] = [this.folder, joinKey(this.folder, STATE_FOLDER)].map(key => this.store.locate(key))
    return new DamageError(
      `The log of ${table} has lost commits, whose rows may be nowhere else. Restore it. To go on without those rows, ${hasLog ? `delete the numbered .json files in ${place}` : 'move that folder away'}. ${REAPPLY_ADVICE}`,
    )
  }

  private key(number: number): string {
    return joinKey(this.folder, STATE_FOLDER, `${String(number).padStart(12, '0')}.json`)
  }

  /** Reads a record's file, unless it is gone, and returns what decodes that. */
  private async fetch(entry: StoredEntry, number: number): Promise<(() => StoredRecord) | undefined> {
    const large = largeRecords.get(this.store) ?? largeRecords.set(this.store, new Map()).get(this.store)!
    let record = large.get(JSON.stringify(entry))?.deref()
    const file = record ? undefined : await this.store.read(entry.key)
    if (!record && !file) return undefined
    return () => {
      record ??= this.decode(file!, number)
      if (entry.bytes > MIB && record.format === FORMAT) large.set(JSON.stringify(entry), new WeakRef(record))
      return record
    }
  }

  private decode(file: Buffer, number: number): StoredRecord {
    let stored: { format?: number; sha256?: string; record?: CommitRecord & { isDelta?: boolean } } | null
    try {
      stored = JSON.parse(file.toString())
    } catch {
      throw this.damaged(`record ${number} is not JSON`)
    }
    if (Number(stored?.format) > FORMAT) {
      throw new ExportError(
        `${this.store.locate(this.folder)} was written by a later release (format ${stored?.format}). Upgrade export-parquet.`,
      )
    }
    // a large record is not printed again, unless a tool has laid its file out anew
    const isIntact = (json: string | Buffer): boolean => stored?.sha256 === checksum(json)
    const written = file.subarray(headOf(stored?.format, stored?.sha256).length, -1)
    if (!stored?.record || !(isIntact(written) || isIntact(JSON.stringify(stored.record))))
      throw this.damaged(`record ${number} fails its checksum`)
    const record = mapKeys(stored.record, key => posix.join(this.folder, key).replace(/^\.$/, ''))
    // format 2 had a flag in place of the format's name
    const tableFormat = stored.record.isDelta ? 'delta' : record.tableFormat
    return { ...record, tableFormat, number, format: Number(stored.format) }
  }
}
