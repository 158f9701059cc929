/** The kinds of JSON value seen in a column, as bits. Footers and state store these numbers, so they must not change. */
export const enum Kind {
  boolean = 1,
  int64 = 2,
  int38 = 4,
  hugeInt = 8,
  fraction = 16,
  /** A number that a double would change. */
  inexact = 32,
  /** The lengths that a Unix time can have, in digits before the point. Seconds may have a fraction. */
  tenDigits = 64,
  thirteenDigits = 128,
  sixteenDigits = 256,
  /** A number that is no Unix time in whole microseconds. */
  otherDigits = 512,
  zoned = 1024,
  local = 2048,
  date = 4096,
  /** Starts like a date, but is no date or time that a TIMESTAMP holds. */
  invalidTime = 8192,
  text = 16_384,
  nested = 32_768,
  /** A number that a double keeps but prints with other digits, such as 9223372036854775808. */
  notShortest = 65_536,
  /** NaN or an infinity. It counts as a fraction too. */
  nonFinite = 131_072,
  nineteenDigits = 262_144,
  /** A date or time that is not ISO 8601. It counts as `date`, `local` or `zoned` too. */
  nonIso = 524_288,
  /** What a date such as 25/03/2024 shows about the order of day and month. */
  dayFirst = 1_048_576,
  monthFirst = 2_097_152,
  eitherFirst = 4_194_304,

  /** All the bits that NaN or an infinity sets. */
  nonFiniteNumber = nonFinite | fraction | otherDigits,
  /** The bits that `-0` sets. Only a double keeps it, and only if it is cast from its own text. */
  negativeZero = notShortest | fraction | otherDigits,
  orders = dayFirst | monthFirst,
  formats = nonIso | orders | eitherFirst,
  times = zoned | local | date,
  integers = int64 | int38 | hugeInt,
  lengths = tenDigits | thirteenDigits | sixteenDigits | nineteenDigits | otherDigits,
  numbers = integers | lengths | fraction | inexact | notShortest | nonFinite,
  strings = zoned | local | date | invalidTime | text,
  all = boolean | numbers | strings | formats | nested,
}

/** Whether some dates could be read in two ways, or disagree on the order of day and month. */
export function hasAmbiguousOrder(kinds: number): boolean {
  return (kinds & Kind.orders) === Kind.orders || (kinds & (Kind.orders | Kind.eitherFirst)) === Kind.eitherFirst
}
