// The input of a backfill, as items that are shared out: files, or the buckets of a stream.
import { ExportError, quoted, UsageError } from '../../../common/errors.js'
import { mapSettled } from '../../../common/tasks.js'
import type { Progress } from '../../../monitor/progress.js'
import type { InputFile } from '../../../sources/json/input/file.js'
import { type Inputs, textBytesOf } from '../../../sources/json/input/files.js'
import type { Matched } from '../../../sources/json/input/option-checks.js'
import { withInputs } from '../../../sources/json/input/reading.js'
import type { InputReport } from '../../../sources/json/input/report.js'
import { filesOf, shareOf } from '../../../sources/json/input/shares.js'
import { itemOfFile, NEW_RUN_ADVICE, notAmong, type WorkItem } from '../../../stored/runs.js'
import { FileFeeder, type FileInput } from '../export-files.js'
import type { EventRun, EventTaker } from '../run.js'
import type { StreamInput } from '../stream/export-stream.js'

/** What reading some files has found besides their records. */
export interface Read {
  input?: InputReport
  matched?: Matched
}

export interface Work {
  /** The items in the run's range. Unless it `isFresh`, a list of files is the one that the shard took at its start. */
  list(run: EventRun, isFresh?: boolean): Promise<WorkItem[]>
  /** Passes the records of some items to a sink, and fails if any has changed by then. `rejects` is as the option. */
  read(run: EventRun, share: WorkItem[], sink: EventTaker, rejects?: string): Promise<Read>
}

/** Cuts a list into shares of about equal size. They keep its order, so the table's rows do too. */
export function shareOut(items: WorkItem[], shards: number): WorkItem[][] {
  const shares = Array.from({ length: shards }, (): WorkItem[] => [])
  const sizeOf = ({ bytes = 0 }: WorkItem): number => bytes + 1
  const total = items.reduce((sum, item) => sum + sizeOf(item), 0)
  let before = 0
  for (const item of items) {
    shares[Math.floor(((before + sizeOf(item) / 2) / total) * shards)].push(item)
    before += sizeOf(item)
  }
  return shares
}

/** Fails unless the source still has some listed items as they were. */
export function checkUnchanged(listed: WorkItem[], present: WorkItem[]): void {
  const [lost] = notAmong(listed, present)
  if (lost)
    throw new ExportError(
      `${quoted(lost.name)} is in the run's list of work, and ${present.some(({ name }) => name === lost.name) ? 'has changed' : 'is missing'}. Give every shard the same input. If that has changed: ${NEW_RUN_ADVICE}`,
    )
}

function itemOf(file: InputFile): WorkItem {
  if (!file.entry) throw new UsageError(`Shards cannot share ${file.label}. Write it to files first.`)
  return itemOfFile(file)
}

/** `inputs` are those that the choice has given. */
export function fileWork(choice: FileInput, inputs: Inputs, progress: Progress): Work {
  const filesIn = (run: EventRun, some: Inputs): Promise<InputFile[]> =>
    filesOf(some, run.settings.asked.reading, run.runtime.signal)
  let files: Promise<InputFile[]> | undefined
  return {
    async list(run, isFresh) {
      const found = isFresh
        ? withInputs(choice, run.runtime.log, now => filesIn(run, now))
        : (files ??= filesIn(run, inputs))
      return (await found).map(itemOf)
    },
    async read(run, share, sink, rejects) {
      const names = new Set(share.map(({ name }) => name))
      const own = (await (files ??= filesIn(run, inputs))).filter(({ place }) => names.has(place!))
      const feeder = new FileFeeder(run, { ...choice, rejects }, progress)
      run.spools.scanner.expect(share.reduce((sum, { name, bytes }) => sum + textBytesOf(name, bytes), 0))
      const input = await feeder.pass(sink, shareOf(inputs, own), { left: run.limits.max }, run.runtime.signal)
      const now = await mapSettled(own, 16, async ({ place }) => (await inputs.findAnew(place!)) ?? [])
      checkUnchanged(share, now.flat().map(itemOf))
      return { input, matched: feeder.matched }
    },
  }
}

export async function streamWork(input: StreamInput, progress: Progress): Promise<Work> {
  const { openBuckets, passBuckets } = await import('../stream/export-stream.js')
  const itemsOf = (buckets: { bucket: string }[]): WorkItem[] =>
    [...new Set(buckets.map(({ bucket }) => bucket))].sort().map(name => ({ name }))
  return {
    list: async run => itemsOf((await openBuckets({ ...input, run, progress })).buckets),
    async read(run, share, sink) {
      const [job, names] = [{ ...input, run, progress }, new Set(share.map(({ name }) => name))]
      const { source, buckets } = await openBuckets(job)
      const own = buckets.filter(({ bucket }) => names.has(bucket))
      checkUnchanged(share, itemsOf(own))
      await passBuckets(job, source, own, sink)
      return {}
    },
  }
}
