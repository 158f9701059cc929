// How the names in rules about personal data fit the names of columns and keys.
import escapeRegExp from 'escape-string-regexp'

/** A name with `*`, which stands for any text. It ignores case. */
export const isPattern = (name: string): boolean => name.includes('*')

/** A path that starts with `*` also holds inside the values that it passes over. */
export const appliesAtAnyDepth = (path: string): boolean => path.startsWith('*')

/** The regular expression for the names that fit one step of a pattern. */
export const expressionOf = (step: string): string => `^${step.split('*').map(escapeRegExp).join('.*')}$`

/** Whether a key seems to be a value itself: an address, or a long number. */
export const looksLikeData = (key: string): boolean => /@|\d{5}/.test(key)

/** Whether a name fits one step of a rule. A step without `*` ignores case too if its rule is a pattern. */
export function fitsName(step: string, name: string, ignoresCase: boolean = isPattern(step)): boolean {
  if (!ignoresCase) return step === name
  return new RegExp(expressionOf(step), 'is').test(name)
}

/** A name's words in lower case, each between spaces. It is split at separators, digits and changes of case. */
function wordsOf(name: string): string {
  const words = name.match(/\p{Lu}+(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{Lo}\p{M}]+|\p{N}+/gu) ?? []
  return ` ${words.join(' ').toLowerCase()} `
}

/** The name of the column or key at the end of a rule. */
export const lastStepOf = (rule: string): string => rule.slice(rule.lastIndexOf('.') + 1)

/** The first of some ruled names that a name has as whole words, as `contactEmail` and `email_new` have `email`. */
export function resembledName(name: string, ruledNames: Iterable<string>): string | undefined {
  const own = wordsOf(name)
  return [...ruledNames].find(ruled => wordsOf(ruled).trim() !== '' && own.includes(wordsOf(ruled)))
}
