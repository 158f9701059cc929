// The command that a summary suggests, in a form that can be pasted into a shell.
import { quotedForShell } from '../common/errors.js'
import { withoutPasswords } from './secrets.js'

/** The flags that say how to reach the output and the source, which the next command needs too. */
const CARRIED = /^--(s3-(endpoint|region|secure)|db-(host|port|name|user)|profile)(=|$)/

/** The words that start each command, given the name of the program that was run. */
export const programOf = (bin: string): string => [...new Set([bin, 'export-parquet'])].join(' ')

/** The command line for a next step. `bin` is the program that was run, and `argv` the arguments that it was given. */
export function nextCommand(bin: string, argv: string[], words: string[]): string {
  const carried = argv.flatMap((word, index) =>
    CARRIED.test(word) ? argv.slice(index, index + (word.includes('=') ? 1 : 2)) : [],
  )
  return [programOf(bin), ...[...words, ...carried].map(word => quotedForShell(withoutPasswords(word, argv)))].join(' ')
}

/** What to suggest after a command. `dry` suggests the same command without `--dry-run`. */
export type NextStep = 'dry' | { purpose: string; words: string[] }

/** The step that proves an output or, without a source, checks it against its own record. */
export function verifyStep(path: string, source: string[] = [], more: string[] = []): NextStep {
  return source.length > 0
    ? { purpose: 'Prove it', words: ['verify', path, ...more, '--source', ...source] }
    : { purpose: 'Check it', words: ['verify', path] }
}
