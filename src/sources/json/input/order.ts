// The order in which a dataset reads its files, where the order of their names would mislead.
import { groupBy } from '../../../common/tasks.js'
import type { InputFile } from './file.js'

/** A log's name, and the number or date that a rotation has added. */
const ROTATED = /^(.*\.(?:log|(?:nd)?jsonl?))(?:\.(\d{1,4})|[-.](\d[\d-]{5,}))?(?:\.(?:gz|zstd?))?$/

/** For a numbered generation of a log, such as `app.log.2.gz`, the place of the present one. */
export function presentOf(place: string): string | undefined {
  const [, log, number] = ROTATED.exec(place) ?? []
  return number && log
}

/** The same files with the generations of each log from the oldest to the present one. The others keep their places. */
export function oldestFirst(files: InputFile[]): InputFile[] {
  const named = files.map(file => {
    const [, log = file, number, date] = ROTATED.exec(file.place ?? '') ?? []
    return { file, log, age: date ? 1e4 : number ? Number(number) + 1 : 0 }
  })
  const groups = groupBy(named, ({ log }) => log)
  for (const group of groups.values()) group.sort((a, b) => b.age - a.age).reverse()
  return named.map(({ log }) => groups.get(log)!.pop()!.file)
}

/** The same files without those that are links to an earlier one. */
export function withoutLinks(files: InputFile[]): InputFile[] {
  const seen = new Set<string>()
  return files.filter(({ entry }) => {
    const id = `${entry?.inode} ${entry?.bytes} ${entry?.revision}`
    return entry?.inode === undefined || (!seen.has(id) && seen.add(id))
  })
}
