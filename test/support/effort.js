// How hard the tests try. `npm test` runs few cases with fixed seeds, and `npm run test:long` many with a new seed.
const numberIn = name => (process.env[name] ? Number(process.env[name]) : undefined)

export const IS_LONG = Boolean(process.env.LONG)

/** The options of a test that takes too long for `npm test`. */
export const onlyLong = { skip: !IS_LONG && 'it runs in test:long' }

/** How often a crash test kills a running export. */
export const KILLS = numberIn('KILLS') ?? (IS_LONG ? 24 : 3)

/** The seed of a test's random cases: its own fixed one, shifted by `SEED`. */
export const seedOf = fixed => (fixed + (numberIn('SEED') ?? 0)) % 2 ** 31

/** The number of a test's random cases, unless `RUNS` sets it. */
export const runsOf = (short, long) => numberIn('RUNS') ?? (IS_LONG ? long : short)

/** Both as the options of fast-check. */
export const cases = (fixedSeed, short, long) => ({ seed: seedOf(fixedSeed), numRuns: runsOf(short, long) })

/** The cases of a list that repeat one behaviour: all of them in `test:long`, and otherwise one in every `step`. */
export const oneIn = (step, list) => list.filter((_, index) => IS_LONG || index % step === 0)
