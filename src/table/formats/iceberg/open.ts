// Reads an Iceberg table or takes it over, in the catalog that keeps it.
import { DamageError, ExportError } from '../../../common/errors.js'
import type { Runtime } from '../../../run/runtime.js'
import { type Loaded, Records, REAPPLY_ADVICE } from '../../state/records.js'
import type { TableReader, TableWriter, WriterOptions } from '../format.js'
import { readCommitted } from '../log-state.js'
import type { CatalogTable } from '../options.js'
import { type Catalog, registrationKey } from './catalog.js'
import { DryCatalog } from './dry-catalog.js'
import { FolderCatalog } from './folder-catalog.js'
import { IcebergLog } from './log.js'
import { IcebergReader } from './reader.js'
import { RestCatalog } from './rest-catalog.js'
import { IcebergWriter } from './writer.js'

async function catalogOf(
  runtime: Runtime,
  folder: string,
  { records }: Loaded,
  asked?: CatalogTable,
): Promise<Catalog> {
  const [known, own] = [await RestCatalog.of(runtime, folder, asked), new FolderCatalog(runtime, folder)]
  // the catalog's readers would keep the old rows, which no later rule or erasure could reach
  if (records.at(-1)?.inCatalog && (!known || known.isNew))
    throw new DamageError(
      `${runtime.store.locate(registrationKey(folder))} is missing, which names the table in its catalog. Restore it. To start anew, drop that table with its files, and move ${runtime.store.locate(folder)} away. ${REAPPLY_ADVICE}`,
    )
  if (known?.isNew && (await own.isUsed()))
    throw new ExportError(
      `${runtime.store.locate(folder)} was started without --catalog. Leave that option out, or choose another output.`,
    )
  return !known ? own : runtime.isDry ? new DryCatalog(known, runtime, folder) : known
}

export async function readIceberg(runtime: Runtime, folder: string, loaded: Loaded): Promise<TableReader> {
  const catalog = await catalogOf(runtime, folder, loaded)
  const [log, state] = await readCommitted(new Records(runtime.store, folder), () =>
    IcebergLog.read(runtime, catalog, folder),
  )
  return new IcebergReader(runtime, folder, log, state)
}

export async function openIceberg(runtime: Runtime, folder: string, options: WriterOptions): Promise<TableWriter> {
  const asked = options.catalog && { settings: options.catalog, name: options.name }
  return IcebergWriter.open(runtime, folder, options, () => catalogOf(runtime, folder, options.loaded, asked))
}
