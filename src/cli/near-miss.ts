// Tells which command a mistyped one stands for.
import { closest, distance } from 'fastest-levenshtein'

import { quoted, UsageError } from '../common/errors.js'
import { OF_OUTPUTS, OF_POSTGRES } from './command-names.js'
import { programOf } from './next-step.js'

function nearest(word: string = '', names: string[]): string | undefined {
  const name = closest(word.toLowerCase(), names)
  return distance(word.toLowerCase(), name) <= (name.length > 4 ? 2 : 1) ? name : undefined
}

/** The command that the first words of a command line are close to, if any. */
export function nearCommand([first, second]: string[]): string | undefined {
  const isTopic = first === 'pg' || nearest(first, ['postgres']) !== undefined
  const name = nearest(isTopic ? second : first, [...OF_OUTPUTS, ...OF_POSTGRES])
  if (isTopic && !name) return 'postgres --help'
  return name && (OF_POSTGRES.includes(name) ? `postgres ${name}` : name)
}

/** Fails if the first word, which names no file, is close to a command. */
export function checkNoNearMiss(bin: string, words: string[]): void {
  const command = nearCommand(words)
  if (command)
    throw new UsageError(
      `There is no file or command ${quoted(words[0])}. Did you mean ${quoted(`${programOf(bin)} ${command}`)}?`,
    )
}
