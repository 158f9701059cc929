// The commits that leave a table's rows and columns as they are, and give up what is old.
import { ExportError, listed, OutageError } from '../../../common/errors.js'
import type { Runtime } from '../../../run/runtime.js'
import { looksLikeData } from '../../../schema/name-patterns.js'
import { joinKey } from '../../../store/store.js'
import type { LogJournal } from '../log-journal.js'
import { METADATA_FOLDER } from './catalog.js'
import { expiredAmong, listMetadata, removalOf, removeAllOthers, removeExpired } from './expiry.js'
import type { IcebergLog } from './log.js'
import { ancestry, MAIN, type Update } from './metadata.js'
import { lostSpecIds } from './partitions.js'
import { CatalogRefusal } from './rest-client.js'
import { flattened } from './schema.js'

export class Upkeep {
  private readonly log: IcebergLog

  constructor(
    private readonly runtime: Runtime,
    private readonly journal: LogJournal<IcebergLog>,
  ) {
    this.log = journal.log
  }

  /** Gives up the snapshots that ceased to be current before a time. After a conflict they wait for the next call. */
  async expire(beforeMs: number): Promise<void> {
    const { log } = this
    const expired = log.version < 0 || log.isMoved ? [] : expiredAmong(log.metadata!, beforeMs)
    if (expired.length === 0) return
    await this.update(removalOf(expired))
    await removeExpired(this.runtime.store, log, expired)
  }

  /** Leaves nothing of earlier versions. It fails if the catalog, a tag or a branch keeps one. */
  async removeHistory(): Promise<void> {
    const { log, journal } = this
    const { store } = this.runtime
    // the files are listed first, so that none of them belongs to a commit which the log does not show yet
    const keys = [...(await store.list(log.dataFolder, 'deep')), ...(await listMetadata(store, log))].map(
      ({ key }) => key,
    )
    await journal.catchUp()
    await this.expire(Infinity)
    const { snapshots = [], refs = {}, 'current-snapshot-id': current } = log.metadata!
    const others = snapshots.map(each => each['snapshot-id']).filter(id => id !== current)
    const names = Object.keys(refs).filter(name => others.includes(refs[name]['snapshot-id']))
    if (others.length > 0)
      throw new ExportError(
        `${journal.place} keeps earlier versions, which hold the values that were to go. ${names.length > 0 ? `Drop the tags and branches ${listed(names)}` : `Expire the snapshots ${others.join(', ')} in the catalog`}, and run again.`,
      )
    if (log.loaded!.file) keys.push(joinKey(log.folder, METADATA_FOLDER, log.loaded!.file))
    await this.removeOldSchemas()
    await removeAllOthers(store, log, keys)
  }

  /**
   * A column of times that has changed its type has a new id, and many releases of the Java library fail on a partition spec
   * that still names the old one. The snapshots that use such a spec go with it.
   */
  async removeLostSpecs(): Promise<void> {
    const { log, journal, runtime } = this
    const ids = lostSpecIds(log.metadata!)
    if (ids.length === 0) return
    // a tag or a branch would keep the spec anyway
    if (Object.keys(log.metadata!.refs ?? {}).every(name => name === MAIN)) await this.expire(Infinity)
    if (log.metadata!.snapshots!.length === 1)
      await this.tryUpdate({ action: 'remove-partition-specs', 'spec-ids': ids })
    if (lostSpecIds(log.metadata!).length > 0)
      runtime.log.warn(
        `${journal.place} keeps a partition spec of its earlier column of times, on which Spark and Trino may fail.`,
      )
  }

  /** A key of JSON can be personal data itself, and an earlier schema has it as a name. */
  private async removeOldSchemas(): Promise<void> {
    const { log, journal } = this
    const goneNames = (): string[] => {
      const present = new Set(flattened(log.fields).map(({ name }) => name))
      return flattened(log.metadata!.schemas.flatMap(({ fields }) => fields)).flatMap(({ name }) =>
        present.has(name) ? [] : name,
      )
    }
    if (goneNames().length === 0) return
    const used = [log.metadata!['current-schema-id'], ancestry(log.metadata!)[0]['schema-id']]
    const ids = log.metadata!.schemas.map(schema => schema['schema-id']).filter(id => !used.includes(id))
    const refusal = await this.tryUpdate({ action: 'remove-schemas', 'schema-ids': ids })
    if (goneNames().some(name => looksLikeData(name)))
      throw new ExportError(
        `The catalog keeps earlier schemas of ${journal.place}, in which the name of a column looks like personal data. If it cannot remove schemas, upgrade it. Then run again.${refusal ? ` It answered: ${refusal.message}` : ''}`,
      )
  }

  /** For an update that older catalogs lack. Some refuse that, and some answer with an error of their own. Either is returned. */
  private async tryUpdate(update: Update): Promise<ExportError | void> {
    return this.update([update]).catch(error =>
      error instanceof CatalogRefusal || error instanceof OutageError ? error : Promise.reject(error),
    )
  }

  private async update(updates: Update[]): Promise<void> {
    const { log } = this
    const loaded = await log.catalog.commit(log.loaded!, updates)
    await (loaded ? log.adopt(loaded) : this.journal.catchUp())
  }
}
