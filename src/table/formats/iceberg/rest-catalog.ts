// Keeps a table in a REST catalog. The table's folder in the output says which, and holds only our own state.
import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'

import { DamageError, ExportError, quoted, UsageError } from '../../../common/errors.js'
import type { Runtime } from '../../../run/runtime.js'
import { joinKey } from '../../../store/store.js'
import { REAPPLY_ADVICE } from '../../state/records.js'
import type { CatalogTable } from '../options.js'
import { type Catalog, DATA_FOLDER, type LoadedTable, registrationKey } from './catalog.js'
import { ancestry, MAIN, type Metadata, normalized, Property, type Update } from './metadata.js'
import { HttpStatus, type Request, RestClient } from './rest-client.js'
import type { Field } from './schema.js'
import { accessFrom, propertiesFor, type StoreAnswer } from './store-keys.js'

/** Between the levels of a namespace in a URL. */
const LEVEL_SEPARATOR = '\x1F'

/** What the file at `registrationKey` holds. */
interface Registration extends CatalogTable {
  /** Written before the table is created and set as its property, so a table is known as ours though the answer got lost. */
  owner: string
  /** Set once the table exists. */
  uuid?: string
}

interface TableAnswer extends StoreAnswer {
  metadata: Metadata
  'metadata-location'?: string
}

/** The conditions that make a commit fail if another has come since `base`. */
function requirementsFor(base: Metadata, updates: Update[]): object[] {
  const has = (action: Update['action']): boolean => updates.some(update => update.action === action)
  return [
    { type: 'assert-table-uuid', uuid: base['table-uuid'] },
    { type: 'assert-ref-snapshot-id', ref: MAIN, 'snapshot-id': ancestry(base)[0]?.['snapshot-id'] ?? null },
    { type: 'assert-current-schema-id', 'current-schema-id': base['current-schema-id'] },
    has('add-schema') && { type: 'assert-last-assigned-field-id', 'last-assigned-field-id': base['last-column-id'] },
    has('add-spec') && { type: 'assert-default-spec-id', 'default-spec-id': base['default-spec-id'] },
  ].filter(each => each !== false)
}

export class RestCatalog implements Catalog {
  private readonly client: RestClient

  private constructor(
    private readonly runtime: Runtime,
    private readonly folder: string,
    private registration: Registration,
    /** The text of the registration that the store has. */
    private stored: string | undefined,
  ) {
    this.client = RestClient.for(runtime, registration.settings)
  }

  /** The catalog that a folder remembers, with the settings that are `asked` in place of its own. */
  static async of(runtime: Runtime, folder: string, asked?: CatalogTable): Promise<RestCatalog | undefined> {
    const { store } = runtime
    const stored = (await store.read(registrationKey(folder)))?.toString()
    if (stored === undefined)
      return asked && new RestCatalog(runtime, folder, { ...asked, owner: randomUUID() }, stored)
    let own: Registration
    try {
      own = JSON.parse(stored) as Registration
      if (!URL.canParse(own.settings.url) || !own.settings.namespace || !own.name) throw new Error('it lacks a part')
    } catch {
      throw new DamageError(`${store.locate(registrationKey(folder))} is damaged. Restore it.`)
    }
    return new RestCatalog(runtime, folder, { ...own, settings: asked?.settings ?? own.settings }, stored)
  }

  /** Whether the folder does not remember it yet. */
  get isNew(): boolean {
    return this.stored === undefined
  }

  get table(): CatalogTable {
    const { settings, name } = this.registration
    const named = (text: string): string => (this.lowersNames ? text.toLowerCase() : text)
    return { settings: { ...settings, namespace: named(settings.namespace) }, name: named(name) }
  }

  /** Glue has names in lower case only. Files keep ours, and readers pair the two by their ids. */
  get lowersNames(): boolean {
    return this.isGlue
  }

  async load(): Promise<LoadedTable | undefined> {
    const answer = await this.fetch()
    if (answer) return this.taken(answer)
    if (!this.registration.uuid) return undefined
    throw new ExportError(
      `${this.table.settings.url} no longer has the table ${this.label} of ${this.place}. Check the export's --namespace and --warehouse, or restore the table under that name. To start anew without its rows, delete the files that it has left, and move that folder away. ${REAPPLY_ADVICE}`,
    )
  }

  async claim(loaded: LoadedTable | undefined): Promise<void> {
    if (this.isGlue && !this.place.startsWith('s3://'))
      throw new UsageError('Glue keeps each table in the output, so -o must be an s3:// URL.')
    await this.register(loaded)
  }

  async create(fields: Field[]): Promise<LoadedTable> {
    const { client, label, place, route } = this
    await this.createNamespace(this.table.settings.namespace.split('.'))
    const body = {
      name: this.table.name,
      schema: { type: 'struct', 'schema-id': 0, fields },
      // Glue chooses none
      location: this.isGlue ? place : undefined,
      properties: {
        'format-version': '2',
        'write.metadata.delete-after-commit.enabled': 'true',
        [Property.owner]: this.registration.owner,
        [Property.output]: place,
      },
    }
    const request: Request = {
      step: `create the table ${label}`,
      body,
      headers: this.headers,
      allows: HttpStatus.conflict,
      hasNewName: true,
    }
    const answer = (await client.call<TableAnswer>(route.slice(0, -1), request)) ?? (await this.fetch())
    if (!answer)
      throw new ExportError(`The name ${label} is taken in ${this.table.settings.url}. Choose another --namespace.`)
    const loaded = await this.taken(answer)
    await this.register(loaded)
    return loaded
  }

  async commit(base: LoadedTable, updates: Update[]): Promise<LoadedTable | undefined> {
    const { client, label, route } = this
    const identifier = { namespace: this.table.settings.namespace.split('.'), name: this.table.name }
    const body = { identifier, requirements: requirementsFor(base.metadata, updates), updates }
    const answer = await client.call<TableAnswer>(route, {
      step: `commit to ${label}`,
      body,
      allows: HttpStatus.conflict,
    })
    return answer && this.taken(answer)
  }

  private get isGlue(): boolean {
    return this.registration.settings.type === 'glue'
  }

  private get label(): string {
    return quoted(`${this.table.settings.namespace}.${this.table.name}`)
  }

  private get place(): string {
    return this.runtime.store.locate(this.folder)
  }

  private get route(): string[] {
    if (/^\.\.?$/.test(this.table.name))
      throw new ExportError(`A URL cannot name the table ${this.label}. Rename it, or leave it out.`)
    return ['namespaces', this.table.settings.namespace.replaceAll('.', LEVEL_SEPARATOR), 'tables', this.table.name]
  }

  private get headers(): Record<string, string> {
    return this.table.settings.ownKeys ? {} : { 'x-iceberg-access-delegation': 'vended-credentials' }
  }

  private async fetch(): Promise<TableAnswer | undefined> {
    const { client, route, label, headers } = this
    const hasNewName = !this.registration.uuid
    return client.call(route, { step: `load the table ${label}`, headers, allows: HttpStatus.notFound, hasNewName })
  }

  private async register(loaded: LoadedTable | undefined): Promise<void> {
    // its upkeep would delete the files of a table that had the location before, and may live on under another name
    if (
      loaded &&
      !this.registration.uuid &&
      (await this.runtime.store.list(joinKey(loaded.folder, DATA_FOLDER), 'deep')).length > 0
    )
      throw new ExportError(
        `The catalog has put ${this.label} at ${loaded.metadata.location}, which has the files of an earlier table. Choose another --namespace, or remove those if no table needs them.`,
      )
    this.registration = { ...this.registration, uuid: loaded?.metadata['table-uuid'] }
    const [{ store }, text] = [this.runtime, `${JSON.stringify(this.registration, null, 2)}\n`]
    if (text !== this.stored) await store.put(registrationKey(this.folder), Buffer.from(text))
    this.stored = text
  }

  /** It looks first, since a login may have the right to use a namespace and not to create one. */
  private async createNamespace(levels: string[]): Promise<void> {
    const [{ client }, name] = [this, quoted(levels.join('.'))]
    const look: Request = { step: `load the namespace ${name}`, allows: HttpStatus.notFound, hasNewName: true }
    if (levels.length === 0 || (await client.call(['namespaces', levels.join(LEVEL_SEPARATOR)], look))) return
    await this.createNamespace(levels.slice(0, -1))
    const body = { namespace: levels, properties: {} }
    await client.call(['namespaces'], {
      step: `create the namespace ${name}`,
      body,
      allows: HttpStatus.conflict,
      hasNewName: true,
    })
  }

  /** Checks that a table is this output's, and gives the run access to its location. */
  private async taken(answer: TableAnswer): Promise<LoadedTable> {
    const { metadata, 'metadata-location': file } = answer
    const { uuid, owner, settings } = this.registration
    if (!metadata?.location || !metadata.schemas)
      throw new ExportError(
        `${settings.url} has answered without the metadata of ${this.label}. Check the export's --catalog.`,
      )
    if (uuid ? metadata['table-uuid'] !== uuid : metadata.properties?.[Property.owner] !== owner) {
      const other = metadata.properties?.[Property.output]
      throw new ExportError(
        `The table ${this.label} in ${settings.url} was not created by ${this.place}${other && other !== this.place ? `, but by ${other}` : ''}. Choose another --namespace or, if two tables would share that name, export one of them to another output.`,
      )
    }
    const location = normalized(metadata.location)
    // a listing is XML, which has no way to spell those
    if (/\p{Cc}/u.test(location))
      throw new ExportError(
        `The catalog keeps ${this.label} at ${quoted(location)}, whose files cannot be listed since it has a control character. Choose a --namespace without a dot.`,
      )
    if (!/^(\/|s3:\/\/)/.test(location))
      throw new ExportError(
        `The catalog keeps ${this.label} at ${quoted(location)}, which is neither on S3 nor on this disk. Choose another --warehouse.`,
      )
    const defaults = await this.client.properties()
    const propertiesIn = (each?: StoreAnswer): ReturnType<typeof propertiesFor> => ({
      ...defaults,
      ...propertiesFor(location, each ?? {}),
    })
    const access = settings.ownKeys
      ? undefined
      : accessFrom(propertiesIn(answer), () => this.fetch().then(propertiesIn))
    return { metadata, file: file && posix.basename(file), folder: await this.runtime.mounts.mount(location, access) }
  }
}
