// Keeps the secrets of a command line out of the messages that repeat its words.
import escapeRegExp from 'escape-string-regexp'

const SECRET_FLAG = /^(-[pW]|--[\w-]*(pass|pwd|secret|token|key)[\w-]*)/
/** Each has what leads up to a secret as its first group, and the secret as its second. */
const WITHIN_WORDS = [/(:)(?<=\/\/[^:/]*:)(.+)(?=@)/gs, /(password\s*=\s*)('(?:\\.|[^'\\])*'|[^&\s]+)/gi]

/** Hides the passwords that any of the words holds in a URL or a setting. */
export function withoutPasswords(message: string, words: string[]): string {
  const found = words.flatMap(word => WITHIN_WORDS.flatMap(pattern => [...word.matchAll(pattern)]))
  return found.reduce((text, [whole, lead]) => {
    const spellings = [whole, JSON.stringify(whole).slice(1, -1)].map(escapeRegExp).join('|')
    return text.replace(new RegExp(`(${spellings})${lead === ':' ? '(?=@)' : ''}`, 'g'), `${lead}***`)
  }, message)
}

/** Hides the values of flags that are named like a secret, where the parser's message has them as words of their own. */
export function withoutFlagValues(message: string, words: string[]): string {
  return words.reduce((text, word, index) => {
    const [flag] = SECRET_FLAG.exec(word) ?? []
    if (!flag) return text
    if (word !== flag) return text.replaceAll(word, flag)
    const value = words[index + 1]
    return value ? text.replace(new RegExp(`(?<=\\s)${escapeRegExp(value)}(?=[,\\s]|$)`, 'g'), '***') : text
  }, message)
}
