/** The kinds of JSON value seen in a column, as bits. Footers and state store these numbers, so they must not change. */
export const enum Kind {
  boolean = 1,
  int64 = 2,
  int38 = 4,
  hugeInt = 8,
  fraction = 16,
  /** A number that a double would change. */
  inexact = 32,
  tenDigits = 64,
  thirteenDigits = 128,
  sixteenDigits = 256,
  otherDigits = 512,
  zoned = 1024,
  local = 2048,
  date = 4096,
  /** Starts like a date, but is no date or time that a TIMESTAMP holds. */
  oddTime = 8192,
  text = 16_384,
  nested = 32_768,
  /** A number that a double keeps but prints with other digits, such as 9223372036854775808. */
  longhand = 65_536,
  /** NaN or an infinity. It counts as a fraction too. */
  nonFinite = 131_072,

  integers = int64 | int38 | hugeInt,
  lengths = tenDigits | thirteenDigits | sixteenDigits | otherDigits,
  numbers = integers | lengths | fraction | inexact | longhand | nonFinite,
  strings = zoned | local | date | oddTime | text,
  all = boolean | numbers | strings | nested,
}
