// Keeps the secrets of a command line out of the messages that repeat its words.
import escapeRegExp from 'escape-string-regexp'

const SECRET_FLAG = /^(-[pW]|--[\w-]*(pass|pwd|secret|token|key)[\w-]*)/
/** Patterns for a password inside an argument. Group 1 is the text before the password, and group 2 the password. */
const WITHIN_WORDS = [/(:)(?<=\/\/[^:/]*:)(.+)(?=@)/gs, /(password\s*=\s*)('(?:\\.|[^'\\])*'|[^&\s]+)/gi]

/** Hides in a message each password that the arguments hold in a URL or as `password=`. */
export function withoutPasswords(message: string, words: string[]): string {
  const found = words.flatMap(word => WITHIN_WORDS.flatMap(pattern => [...word.matchAll(pattern)]))
  return found.reduce((text, [whole, lead]) => {
    const forms = [whole, JSON.stringify(whole).slice(1, -1)].map(escapeRegExp).join('|')
    return text.replace(new RegExp(`(${forms})${lead === ':' ? '(?=@)' : ''}`, 'g'), `${lead}***`)
  }, message)
}

/** Hides in a parser's message the values of flags that are named like a secret, such as `--password`. */
export function withoutFlagValues(message: string, words: string[]): string {
  return words.reduce((text, word, index) => {
    const [flag] = SECRET_FLAG.exec(word) ?? []
    if (!flag) return text
    if (word !== flag) return text.replaceAll(word, flag)
    const value = words[index + 1]
    return value ? text.replace(new RegExp(`(?<=\\s)${escapeRegExp(value)}(?=[,\\s]|$)`, 'g'), '***') : text
  }, message)
}
