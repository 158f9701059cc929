import { quoted, UsageError } from './errors.js'

/** Checks a library option that the command's parser would have checked. */
export function checkChoice(value: string | undefined, choices: readonly string[], flag: string): void {
  if (value !== undefined && !choices.includes(value))
    throw new UsageError(`${flag} is one of ${choices.join(', ')}, not ${quoted(value)}.`)
}
