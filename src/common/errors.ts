/** A failure whose message says what went wrong and what to do about it. */
export class ExportError extends Error {
  readonly exitCode: number = 1
}

/** The command line or the options make no sense. */
export class UsageError extends ExportError {
  override readonly exitCode: number = 2
}

/** One event cannot be exported. The export goes on without it. */
export class EventError extends ExportError {}

/** Its message names the table of a database that it is about. */
export class TableError extends ExportError {}

/** It cannot be told whether a rule or an erasure still holds for a table. That table stops, and the others go on. */
export class DoubtError extends ExportError {}

/** A stored file is not as it was written. */
export class DamageError extends ExportError {}

/** Another running process writes the same folder. */
export class LeaseError extends ExportError {}

/** A source or store cannot be reached now, so the same call may succeed later. */
export class OutageError extends ExportError {}

/** What has been read of a table is no longer in the store. Opening it again tells what is. */
export class StaleError extends OutageError {}

/** The most characters of a name in a list, of a quoted name or path, and of a library's message. */
const NAME_LENGTH = 80
const QUOTED_LENGTH = 300
const MESSAGE_LENGTH = 2000

const SYSTEM_FAULTS: [RegExp, string][] = [
  [
    /ENOSPC|EDQUOT|EFBIG|No space left|quota exceeded|File too large/i,
    'Free some space, or put the output and TMPDIR on a larger disk.',
  ],
  [/EACCES|EPERM|EROFS|Permission denied|Read-only file system/, 'Check the permissions, or choose another path.'],
  [/ENOTDIR|EEXIST/, 'A file stands where a folder is needed. Choose another path.'],
  [/EISDIR/, 'A folder stands where a file is needed. Choose another path.'],
  [/ENOENT/, 'Check the path.'],
  [/ENAMETOOLONG/, 'Choose a shorter name.'],
]

/** The system or library code of an error, if it has one. */
export function codeOf(error: unknown): string | undefined {
  return (error as { code?: string } | undefined)?.code
}

/** The innermost message of an error, or else its code: a failed connection to several addresses has no message. */
export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error)
  if (error.cause instanceof Error && !(error instanceof ExportError)) return messageOf(error.cause)
  return error.message || (codeOf(error) ?? error.name)
}

/** Turns any error into one for users, adding the step that failed and the remedy for a file system fault. */
export function explain(error: unknown, step?: string): ExportError {
  if (error instanceof ExportError) return error
  const message = messageOf(error).replace(/\.$/, '')
  const remedy = SYSTEM_FAULTS.find(([pattern]) => pattern.test(message))?.[1]
  return new ExportError(
    `${step ? `${step}: ` : ''}${shortened(message, MESSAGE_LENGTH)}.${remedy ? ` ${remedy}` : ''}`,
    { cause: error },
  )
}

/** Fails unless as many rows were written as were read. */
export function checkRowCount(read: number, written: number): void {
  if (read !== written) throw new ExportError(`${read} rows were read but ${written} written. Report this as a bug.`)
}

/** Leaves out the middle of a long text. Both ends stay, since similar names may differ at either. */
export function shortened(text: string, most: number = NAME_LENGTH): string {
  if (text.length <= most) return text
  const end = Math.floor(most / 4)
  return `${text.slice(0, most - end - 3)}...${text.slice(-end)}`.toWellFormed()
}

/** A user's text as it appears in a message: quoted, with control characters escaped, and cut if it is very long. */
export function quoted(text: string): string {
  return JSON.stringify(shortened(text, QUOTED_LENGTH))
}

/** Texts for a message, cut short when there are many. */
export function joinFirst(texts: string[]): string {
  const shown = texts.slice(0, 40).join(', ')
  return texts.length > 40 ? `${shown} and ${texts.length - 40} more` : shown || 'none'
}

/** Names for a message, each in quotes, cut short when there are many. */
export const listed = (names: string[]): string => joinFirst(names.map(name => quoted(shortened(name))))

/** Paths for a message. Each stays whole, since the user may have to move or delete that file. */
export const listedPaths = (paths: string[]): string => joinFirst(paths.map(path => JSON.stringify(path)))

/** A word of a command that the user is to paste. */
export const quotedForShell = (word: string): string =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`
