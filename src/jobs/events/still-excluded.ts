import { listed, UsageError } from '../../common/errors.js'

/** Fails if a run would take in what the last one's `--exclude` has left out. `lead` starts the message, before those entries. */
export function checkStillExcluded(
  earlier: string[],
  now: string[] = [],
  lead: string = 'The dataset leaves out',
): void {
  const forgotten = earlier.filter(each => !now.includes(each))
  if (forgotten.length > 0)
    throw new UsageError(
      `${lead} ${listed([...new Set(forgotten)])}. Pass that in --exclude again, or pass --scan once to take it in.`,
    )
}
