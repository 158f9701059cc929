// The `--exclude` of input files. A pattern may fit a file or a folder, by its name, its path below the input, or its whole path.
import { posix } from 'node:path'

import { listed, quoted, quotedForShell, UsageError } from '../../../common/errors.js'
import { isPattern } from '../../../schema/name-patterns.js'

/** What a rotation appends to the name of a log, as in `app.log.1`, `app.log.gz` and `app.log-20250601.gz`. */
const ROTATED = /^([.-]\d|\.(gz|zst)$)/

interface Entry {
  text: string
  /** Its last part, unless it has a `*`. */
  name?: string
  fits(name: string): boolean
  isUsed?: boolean
  /** A file that is not left out, but has that name in its path, or is a rotated log of that name. */
  namesake?: string
  rotated?: string
}

export class Exclusions {
  private constructor(private readonly entries: Entry[]) {}

  static async of(patterns: string[] = []): Promise<Exclusions> {
    if (patterns.length === 0) return new Exclusions([])
    const { default: picomatch } = await import('picomatch')
    const entries = patterns.map((text): Entry => {
      const wanted = posix.normalize(text).replace(/(?<=.)\/$/, '')
      const isMatch = picomatch(wanted, { dot: true, nonegate: true })
      const name = isPattern(text) ? undefined : posix.basename(wanted)
      return { text, name, fits: each => each === wanted || isMatch(each) }
    })
    return new Exclusions(entries)
  }

  /** Whether the file at a path below an input is left out. It notes what `check` needs. */
  has(folder: string, path: string): boolean {
    if (this.entries.length === 0) return false
    const parts = path.split('/')
    const names = parts.flatMap((name, index) => {
      const below = parts.slice(0, index + 1).join('/')
      return [name, below, posix.join(folder, below)]
    })
    const fitting = this.entries.filter(({ fits }) => names.some(fits))
    for (const entry of fitting) entry.isUsed = true
    if (fitting.length > 0) return true
    const last = parts.at(-1)!
    for (const entry of this.entries) {
      const { name } = entry
      if (name === undefined) continue
      if (parts.includes(name)) entry.namesake ??= path
      if (last.startsWith(name) && ROTATED.test(last.slice(name.length))) entry.rotated ??= path
    }
    return false
  }

  /** Fails on a name without `*` that would let its file through. One that fits no file may be `known` to have done so. */
  check(known: string[] = []): void {
    const unused = this.entries.filter(({ name, isUsed }) => name !== undefined && !isUsed)
    const moved = unused.find(({ namesake }) => namesake)
    if (moved)
      throw new UsageError(
        `--exclude ${quoted(moved.text)} does not fit ${quoted(moved.namesake!)}. Spell the input as it does, or give only ${quoted(moved.name!)}.`,
      )
    const old = this.entries.find(({ rotated }) => rotated)
    if (old)
      throw new UsageError(
        `--exclude ${quoted(old.text)} would let ${quoted(old.rotated!)} through. Add --exclude ${quotedForShell(`${old.text}*`)}, or write ${quotedForShell(`**/${old.name}`)} for that name alone.`,
      )
    const mistyped = unused.map(({ text }) => text).filter(text => !known.includes(text))
    if (mistyped.length > 0)
      throw new UsageError(
        `--exclude names ${listed(mistyped)}, which is not among the inputs. Correct it or, if that file is still to come, end it with *.`,
      )
  }
}
