import type { Fed, Feed } from '../../parquet/feed.js'
import type { Footer } from '../../parquet/footer.js'
import { type Output, ROW_GROUP_BYTES, type StagedRows } from '../../parquet/output.js'
import type { Journal } from '../../table/journal.js'
import { joinKey, type Producer } from '../../store/store.js'
import { partName } from './manifest.js'

/** A file's size is known only for the row groups already written, so it must hold several. */
const GROUPS_PER_FILE = 4

export interface Parts {
  journal: Journal
  /** The select list over the feed's columns. */
  list: string
  footer: Footer
  fileBytes: number
  startedMs: number
  /** Told of each part as soon as it is staged. */
  onStaged(part: StagedRows): void
}

export function groupBytesFor(fileBytes: number): number {
  return Math.ceil(Math.min(ROW_GROUP_BYTES, fileBytes / GROUPS_PER_FILE))
}

/** Streams a feed into parts of about the threshold's size. A feed without rows gives one part without rows. */
export async function writeParts(
  output: Output,
  feed: Feed,
  { journal, list, footer, fileBytes, startedMs, onStaged }: Parts,
): Promise<void> {
  const engine = await output.engine()
  const groupBytes = groupBytesFor(fileBytes)
  for (let index = 0; (await feed.hasRows()) || index === 0; index++) {
    let rows = 0
    const write: Producer = async (path, written) => {
      let checkedAt = 0
      const isFull = ({ bytes: fedBytes }: Fed): boolean => {
        if (fedBytes - checkedAt < groupBytes / 4) return false
        checkedAt = fedBytes
        return written() >= fileBytes - groupBytes / 2
      }
      rows = await feed.read(
        engine,
        from => output.copy({ select: `SELECT ${list} ${from}`, footer, groupBytes, count: feed.remainingRows }, path),
        isFull,
      )
    }
    const staged = await output.store.stage(
      joinKey(journal.folder, partName(startedMs, index)),
      { write, streamed: true },
      journal.stateFolder,
    )
    onStaged({ ...staged, rows })
  }
}
