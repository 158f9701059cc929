// The input of a backfill, as items that are shared out: files, or the buckets of a stream.
import { ExportError, quoted, UsageError } from '../../../common/errors.js'
import type { Progress } from '../../../monitor/progress.js'
import { type Inputs, textBytesOf } from '../../../sources/json/input/files.js'
import { withInputs } from '../../../sources/json/input/reading.js'
import type { InputReport } from '../../../sources/json/input/report.js'
import { filesOf, shareOf } from '../../../sources/json/input/shares.js'
import type { RunPlan, WorkItem } from '../../../stored/runs.js'
import { FileFeeder, type FileInput } from '../export-files.js'
import type { EventRun, EventTaker } from '../run.js'
import type { StreamInput } from '../stream/export-stream.js'

/** Each call takes the source as it is at that moment, within the run's range. */
export interface Work {
  list(run: EventRun): Promise<WorkItem[]>
  /** Passes the records of some items to a sink. `rejects` takes the place of the option. */
  read(run: EventRun, share: WorkItem[], sink: EventTaker, rejects?: string): Promise<InputReport | undefined>
}

/** Cuts a list into runs of about equal size. They keep its order, so the table's rows do too. */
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

const changed = (name: string, what: string): ExportError =>
  new ExportError(
    `${quoted(name)} is in the run's list of work, and ${what}. Give every shard the same input or, if that has changed, start a run with another --run-id and --overwrite.`,
  )

/** Fails unless the source still has every item of a plan as it was. It returns the names of those that have come since. */
export function checkUnchanged({ shares }: RunPlan, present: WorkItem[]): string[] {
  const left = new Map(present.map(item => [item.name, item]))
  for (const { name, bytes, version } of shares.flat()) {
    const now = left.get(name)
    if (!now || now.bytes !== bytes || now.version !== version) throw changed(name, now ? 'has changed' : 'is missing')
    left.delete(name)
  }
  return [...left.keys()]
}

/** The things of a source that are the items of a share, given their names. */
function chosen<T>(share: WorkItem[], all: T[], nameOf: (each: T) => string): T[] {
  const [wanted, present] = [new Set(share.map(({ name }) => name)), new Set(all.map(nameOf))]
  for (const name of wanted) if (!present.has(name)) throw changed(name, 'is missing')
  return all.filter(each => wanted.has(nameOf(each)))
}

export function fileWork(choice: FileInput, progress: Progress): Work {
  const withFiles = <T>(run: EventRun, task: (inputs: Inputs, files: Inputs['files']) => Promise<T>): Promise<T> =>
    withInputs(choice, run.runtime.log, async inputs =>
      task(inputs, await filesOf(inputs, run.settings.asked.reading, run.runtime.signal)),
    )
  return {
    list: run =>
      withFiles(run, async (_, files) =>
        files.map(({ label, place, entry }) => {
          if (!entry) throw new UsageError(`Shards cannot share ${label}. Write it to files first.`)
          return { name: place!, bytes: entry.bytes, version: entry.revision }
        }),
      ),
    read: (run, share, sink, rejects) =>
      withFiles(run, (inputs, files) => {
        const own = chosen(share, files, ({ place }) => place!)
        run.spools.scanner.expect(share.reduce((sum, { name, bytes }) => sum + textBytesOf(name, bytes), 0))
        const feeder = new FileFeeder(run, { ...choice, rejects }, progress)
        return feeder.pass(sink, shareOf(inputs, own), { left: Infinity }, run.runtime.signal)
      }),
  }
}

export async function streamWork(input: StreamInput, progress: Progress): Promise<Work> {
  const { openBuckets, passBuckets } = await import('../stream/export-stream.js')
  return {
    async list(run) {
      const { buckets } = await openBuckets({ ...input, run, progress })
      return [...new Set(buckets.map(({ bucket }) => bucket))].sort().map(name => ({ name }))
    },
    async read(run, share, sink) {
      const job = { ...input, run, progress }
      const { source, buckets } = await openBuckets(job)
      return void (await passBuckets(
        job,
        source,
        chosen(share, buckets, ({ bucket }) => bucket),
        sink,
      ))
    },
  }
}
