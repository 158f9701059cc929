/** The time that a file's folders stand for. It is all time for a file outside any, and for the folder of undated rows. */
export function partitionSpan(path: string): { startMs: number; endMs: number } {
  const [year, month = 1, day = 1, hour = 0] = [
    ...path.matchAll(/(?<=^|\/)(?:year|month|day|hour)=(-?\d+)(?=\/)/g),
  ].map(([, value]) => Number(value))
  const depth = path.split('=').length - 1
  if (!year) return { startMs: -Infinity, endMs: Infinity }
  const at = (step: number): number => {
    const [y, m, d, h] = [year, month, day, hour].map((value, index) => value + (index === depth - 1 ? step : 0))
    return new Date(new Date(0).setUTCFullYear(y, m - 1, d)).setUTCHours(h)
  }
  return { startMs: at(0), endMs: at(1) }
}
