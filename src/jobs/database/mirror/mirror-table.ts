// One table's turn in a cycle.
import { posix } from 'node:path'

import { formatCount } from '../../../common/units.js'
import type { Logger } from '../../../monitor/logger.js'
import { type DatabaseId, originOf, sourceText } from '../../../sources/postgres/database-id.js'
import type { TableInfo } from '../../../sources/postgres/describe.js'
import type { Session } from '../../../sources/postgres/session.js'
import type { ChangedKeys } from '../../../sources/postgres/slot/keys.js'
import { labelOf } from '../../../sources/postgres/tables.js'
import { withErasures } from '../../../table/erasures.js'
import type { TableView } from '../../../table/table.js'
import { Transaction } from '../../../table/transaction.js'
import { compactQuiet } from '../../compact/merge.js'
import type { PostgresSettings } from '../options.js'
import type { ArchiveSettings } from '../archive/archive.js'
import { allowedColumns } from '../chosen-columns.js'
import { mapColumns, withRemembered } from '../mapping.js'
import type { Wanted } from '../discover.js'
import type { RunRedactions } from '../run-redactions.js'
import { noResult, type SyncResult } from '../result.js'
import { checkSource } from '../table-cycles.js'
import type { Mirrors } from './mirrors.js'
import { shapeOf } from './shape.js'
import { MIRRORED, type Mirrored, mirroredOf } from './state.js'
import { applyKeys, compare, copyWhole, type Update } from './update.js'

export interface MirrorSettings extends PostgresSettings, Wanted {
  once: boolean
  acceptNewSource: boolean
  slot?: string
  publication?: string
}

/** What the tables of a cycle share. */
export interface Round {
  settings: MirrorSettings
  mirrors: Mirrors
  /** Every mirror in the output, listed at most once in a cycle. */
  all(): Promise<TableView<ArchiveSettings>[]>
  database: DatabaseId
  timeline: string
  redactions: RunRedactions
  log: Logger
  warn(message: string): void
}

/** `keys` are those of all rows that have changed, if they are known. */
export async function mirrorTable(
  round: Round,
  session: Session,
  whole: TableInfo,
  keys?: ChangedKeys,
): Promise<SyncResult> {
  const {
    settings,
    mirrors,
    database,
    redactions: { rules, matched },
    log,
    warn,
  } = round
  const mirror = await mirrors.open(whole)
  const { table: own } = mirror
  const { runtime } = own
  if (!settings.acceptNewSource) checkSource(own, database, 'a mirror')
  session.turnTo(whole)
  const origin = originOf(database)
  const isOfIt = (view: TableView): boolean =>
    mirroredOf(view)?.origin === origin && mirroredOf(view)!.oid === whole.oid
  // a renamed table keeps out what it kept out under its old name
  const earlier: TableView<ArchiveSettings>[] = isOfIt(own) ? [] : (await round.all()).filter(isOfIt)
  const isSameTable = earlier.length > 0 || isOfIt(own)
  const { table, redacted, hasChosenColumns } = allowedColumns(whole, [...earlier, own], {
    entries: settings.columns,
    rules,
    isSameTable,
    warn,
  })
  const asked = settings.typeOptions(table)
  const { chosen } = withRemembered(asked, mapColumns(own.schema, table.columns, isOfIt(own)))
  const types = { chosen, portable: asked.portable || Boolean(own.settings.portable) }
  const shape = await shapeOf(session, table, [origin, round.timeline, redacted, [...chosen].sort(), types.portable])
  const before = mirroredOf(own)
  const formerFolders = [
    ...new Set([...(before?.formerFolders ?? []), ...earlier.map(({ folder }) => posix.basename(folder))]),
  ]
  const { files, rows } = await Transaction.run(own, async transaction => {
    const update: Update = {
      session,
      settings,
      transaction,
      table,
      types,
      origin,
      withErasures: async task => withErasures([own, ...(await mirrors.read(formerFolders))], task),
    }
    transaction.setSource(sourceText(database))
    transaction.setSettings({ redactions: rules, redacted, hasChosenColumns, portable: types.portable })
    transaction.setPosition(MIRRORED, {
      schema: whole.schema,
      name: whole.name,
      origin,
      oid: whole.oid,
      shape,
      formerFolders,
    } satisfies Mirrored)
    if (matched.length > 0) transaction.setPosition('redacted', matched)
    return before?.shape === shape ? (keys ? applyKeys(update, keys) : compare(update)) : copyWhole(update)
  })
  log[files.length > 0 ? 'info' : 'debug'](
    `Read ${formatCount(rows, 'row')}, and ${runtime.isDry ? 'would write' : 'wrote'} ${formatCount(files.length, 'file')}.`,
  )
  if (files.length > 0 && !runtime.isDry) await compactQuiet(mirror, settings.fileBytes, () => false)
  const columns = own.schema.map(({ name, type }) => ({ name, type }))
  const report = { table: labelOf(table), path: own.locate(), format: own.format, rows, columns }
  return { ...noResult(), rows, files: files.map(file => runtime.describe(file)), tables: [report] }
}
