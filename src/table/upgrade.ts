// Gives a table of format 1 or 2 what format 3 records. Nothing above this folder needs to know that there were others.
import { posix } from 'node:path'

import { partitionAt, partitionKeysFor, partitionOf } from '../common/partitions.js'
import { type Span, UNDATED } from '../common/spans.js'
import { readParquet } from '../parquet/sql.js'
import { keyColumns } from '../schema/column.js'
import { namesIn } from '../schema/redactions.js'
import { joinKey } from '../store/store.js'
import { openFiles } from './files.js'
import { LAYOUTS } from './layouts.js'
import { type Manifest, readManifest } from './manifest.js'
import { nameInFolder, prefixOf, spanStem, stampOf } from './names.js'
import {
  type Changes,
  type Descriptor,
  Key,
  type Lineage,
  type SourceTableName,
  type TableFile,
  type TableSettings,
} from './state/entries.js'
import type { Table, TableView } from './table.js'
import { Transaction } from './transaction.js'

/** The writers' limits of that time, which now stand in the descriptor. */
const [KEYED_FILE_BYTES, MIRROR_FILE_BYTES] = [32 * 2 ** 20, 16 * 2 ** 20]
const NULL_PARTITION = '=__HIVE_DEFAULT_PARTITION__/'

/** The settings of all writers, as far as they told what a table was. */
export interface OldSettings extends TableSettings {
  payloadOnly?: boolean
  partitionBy?: string
  split?: boolean
  timestamp?: string | null
  fallback?: string
}

/** What a table is, as its settings or those in a footer tell. `path` is that of one of its files. */
export function describeOld(source: string | undefined, settings: OldSettings, path?: string): Descriptor | undefined {
  const { timestamp, fallback, partitionBy, payloadOnly } = settings
  const bare = { time: [], partitions: [] }
  if (timestamp === null) return { ...bare, kind: 'archive', maxFileBytes: KEYED_FILE_BYTES }
  if (timestamp !== undefined) {
    const time = fallback === undefined ? [timestamp] : [timestamp, fallback]
    return { kind: 'archive', time, partitions: partitionKeysFor(partitionBy ?? 'day') }
  }
  if (payloadOnly !== undefined) {
    const partitions = partitionKeysFor(partitionBy)
    return {
      kind: 'dataset',
      time: [],
      partitions,
      prefix: path && prefixOf(path),
      hasIdFiles: payloadOnly || undefined,
    }
  }
  if (settings.hasChosenColumns !== undefined) return { ...bare, kind: 'mirror', maxFileBytes: MIRROR_FILE_BYTES }
  if (source !== undefined) return { ...bare, kind: 'snapshot' }
  return path && LAYOUTS.superseded.matches(path) ? { ...bare, kind: 'superseded' } : undefined
}

function upgradeDataset(table: TableView<OldSettings>, descriptor: Descriptor, set: Changes['set']): void {
  const buckets = table.positions<{ rolls: number[] }>('bucket ')
  const [first] = buckets.keys()
  if (table.settings.split && first) descriptor.eventType = (JSON.parse(first) as string[]).slice(0, 2).join('/')
  // the ids for a file that another engine had merged stayed under stamps that only the buckets knew
  for (const [path, file] of descriptor.hasIdFiles ? table.files() : []) {
    if (!file.isReordered) continue
    const idStamps = [...new Set([...buckets.values()].flatMap(({ rolls }) => rolls))]
    set(Key.file + path, { ...file, covers: [0, stampOf(path)], idStamps } satisfies TableFile)
  }
}

async function upgradeArchive(table: TableView, set: Changes['set']): Promise<void> {
  const { kin, ...relation } = table.position<Omit<Lineage, 'related'> & { kin: string[] }>('relation') ?? {}
  set(Key.sourceTable, nameInFolder(table.folder) ?? null)
  set(Key.lineage, kin ? { ...relation, related: kin } : null)
  for (const key of ['relation', 'undated']) set(Key.position + key, null)
  // in format 1 each window had one file, so a window without its file is one that the user has removed
  type OldWindow = Span & { version?: unknown; foreign?: boolean; checked?: { count: number } }
  const windows = [...table.positions<OldWindow>('window ')].filter(([, window]) => 'version' in window)
  const present = new Set(windows.length > 0 ? (await table.list()).unknown.map(({ path }) => path) : [])
  for (const [key, window] of windows) {
    const path = `${partitionAt(partitionKeysFor('day'), window.start)}/${spanStem(window, false, 0)}.parquet`
    if (!present.has(path) && !window.foreign && !table.file(path))
      set(Key.file + path, { rows: window.checked?.count ?? 0, bytes: 0, removed: true } satisfies TableFile)
    set(`${Key.position}window ${key}`, { ...window, version: undefined })
  }
}

function upgradeMirror(table: TableView, descriptor: Descriptor, set: Changes['set']): void {
  type Mirrored = SourceTableName & Pick<Lineage, 'origin' | 'oid'> & { shape: string; formerFolders: string[] }
  const { schema, name, origin, oid, shape, formerFolders } = table.position<Mirrored>('mirror')!
  // mirrors named each other by their folders, so those names serve as their ids
  const id = posix.basename(table.folder)
  set(Key.sourceTable, { schema, name })
  set(Key.lineage, { id, origin, oid, members: [oid], former: [], related: formerFolders } satisfies Lineage)
  set(`${Key.position}shape`, shape)
  set(`${Key.position}mirror`, null)
  if (table.position('ranges')) descriptor.maxFileBytes = 0
}

/** This also brings back the state of a later snapshot that has lost it. */
async function upgradeSnapshot(table: TableView, manifest: Manifest, set: Changes['set']): Promise<void> {
  const isLost = table.schema.length === 0
  const parts = isLost ? (await table.list()).unknown.filter(({ path }) => LAYOUTS.snapshot.matches(path)) : []
  const [file] = await openFiles(table.runtime, parts.slice(-1))
  const settings = { ...file?.footer?.settings, ...table.settings }
  const { schema = '', table: name, query, where, hasChosenColumns = true, snapshot, walPosition } = manifest
  set(Key.sourceTable, { schema, name, query, where })
  set(Key.takenAt, { snapshot, walPosition })
  set(Key.settings, { ...settings, hasChosenColumns })
  set(Key.matchedRules, settings.redactions ? namesIn(settings.redactions) : null)
  if (!isLost) return
  set(Key.schema, manifest.columns)
  for (const { path, ...file } of manifest.files) set(Key.file + path, file)
}

/** The changes that a table without a descriptor needs. Looking for a manifest takes a request, so it can be left out. */
export async function upgradeOf(table: TableView<OldSettings>, mayBeSnapshot: boolean): Promise<Changes> {
  const changes: Changes = new Map()
  // a snapshot whose manifest was missing is upgraded once that is back
  if (table.descriptor && (table.descriptor.kind !== 'snapshot' || table.takenAt)) return changes
  const set = changes.set.bind(changes)
  const paths = [...table.files()].map(([path]) => path).sort((a, b) => stampOf(a) - stampOf(b))
  let descriptor = table.descriptor ?? describeOld(table.source, table.settings, paths.at(-1))
  if (descriptor?.kind === 'dataset') upgradeDataset(table, descriptor, set)
  else if (descriptor?.kind === 'archive') await upgradeArchive(table, set)
  else if (descriptor?.kind === 'mirror') upgradeMirror(table, descriptor, set)
  else if (descriptor?.kind === 'snapshot' || (!descriptor && mayBeSnapshot)) {
    const manifest = await readManifest(table)
    if (typeof manifest === 'object') await upgradeSnapshot(table, manifest, set)
    if (manifest) descriptor = { kind: 'snapshot', time: [], partitions: [] }
  }
  return descriptor ? set(Key.descriptor, descriptor) : changes
}

/** Whether a table of a database is as format 1 left it, which recorded no primary key. The next export does. */
export function hasUnknownKey({ descriptor, schema, source, sourceTable }: TableView): boolean {
  if (descriptor?.kind === 'archive') return !schema.some(({ sourceType }) => sourceType)
  // its snapshots did not record their database either
  return descriptor?.kind === 'snapshot' && !source && !sourceTable?.query && keyColumns(schema).length === 0
}

function pathOutsideNullFolder(path: string): string | undefined {
  if (!path.includes(NULL_PARTITION)) return undefined
  const keys = partitionKeysFor('day').slice(0, partitionOf(path).split('/').length)
  return joinKey(partitionAt(keys, UNDATED.start), posix.basename(path))
}

/** Moves the files that format 1 put in a folder for NULL. With such a folder, pandas cannot read the table. */
export async function leaveNullFolders(table: Table): Promise<void> {
  const misplaced = [...table.files()].filter(([path, { removed }]) => !removed && pathOutsideNullFolder(path))
  const files = await openFiles(
    table.runtime,
    misplaced.map(([path]) => table.listed(path)),
    table,
  )
  await Transaction.run(table, async transaction => {
    for (const file of files.filter(({ footer }) => footer))
      await transaction.rewrite([file], async paths => ({ select: `FROM ${readParquet(paths)}`, mode: 'streaming' }), {
        path: pathOutsideNullFolder(file.path),
        history: file.recorded,
      })
  })
}
