export const INTERVAL_STRUCT = 'STRUCT(months INTEGER, days INTEGER, micros BIGINT)'

/** The precision and scale of a DECIMAL type. */
export function decimalShape(type: string): { precision: number; scale: number } | undefined {
  const [, precision, scale] = /^DECIMAL\((\d+),(\d+)\)$/.exec(type) ?? []
  return precision ? { precision: Number(precision), scale: Number(scale) } : undefined
}
