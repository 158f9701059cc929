// The type of a column whose source declares its numbers to be decimals, as MongoDB's does.
import { type Column, UNTYPED } from './column.js'
import { MAX_PRECISION } from './join.js'
import { Kind } from './kinds.js'

/** The most digits that the numbers under a key have before and after the point. */
export interface DeclaredDigits {
  whole: number
  scale: number
  /** Set if any was declared a decimal. */
  isDeclared: boolean
}

/** Adds a number, as JSON writes it, to the digits of its key. */
export function noteDigits(all: Map<string, DeclaredDigits>, key: string, number: string, isDeclared: boolean): void {
  const [, whole = '', fraction = '', exponent = 0] = /^-?(\d*)\.?(\d*)(?:e(.*))?/i.exec(number)!
  addDigits(all, key, { whole: whole.length + Number(exponent), scale: fraction.length - Number(exponent), isDeclared })
}

export function addDigits(
  all: Map<string, DeclaredDigits>,
  key: string,
  { whole, scale, isDeclared }: DeclaredDigits,
): void {
  const before = all.get(key)
  all.set(key, {
    whole: Math.max(before?.whole ?? 0, whole),
    scale: Math.max(before?.scale ?? 0, scale),
    isDeclared: isDeclared || Boolean(before?.isDeclared),
  })
}

/**
 * The type for a new column with declared decimals, or for a published one, once it has values of some more `kinds`.
 * A published one that cannot hold them becomes text, and a new one is left to the usual inference.
 */
export function declaredType({ type, isDeclared }: Column, kinds: number, digits?: DeclaredDigits): string | undefined {
  if (type === UNTYPED ? !digits?.isDeclared : !isDeclared) return undefined
  if (type === 'VARCHAR') return type
  const scale = Math.max(digits?.scale ?? 0, Number(/,(\d+)/.exec(type)?.[1] ?? 0))
  const fits = !(kinds & (~Kind.numbers | Kind.nonFinite)) && (digits?.whole ?? 0) + scale <= MAX_PRECISION
  return fits ? `DECIMAL(${MAX_PRECISION},${scale})` : isDeclared && 'VARCHAR'
}
