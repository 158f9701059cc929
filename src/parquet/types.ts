export const INTERVAL_STRUCT = 'STRUCT(months INTEGER, days INTEGER, micros BIGINT)'

/** The precision and scale of a DECIMAL type. */
export function parseDecimalType(type: string): { precision: number; scale: number } | undefined {
  const [, precision, scale] = /^DECIMAL\((\d+),(\d+)\)$/.exec(type) ?? []
  return precision ? { precision: Number(precision), scale: Number(scale) } : undefined
}

/** A type of DuckDB's, taken apart. A type with neither `element` nor `fields` is a scalar. */
export interface TypeTree {
  type: string
  element?: TypeTree
  fields?: (TypeTree & { name: string })[]
}

export function typeTree(type: string): TypeTree {
  if (type.endsWith('[]')) return { type, element: typeTree(type.slice(0, -2)) }
  if (!/^STRUCT\(.*\)$/s.test(type)) return { type: type.replace('TIMESTAMP WITH TIME ZONE', 'TIMESTAMPTZ') }
  const members = ['']
  let depth = 0
  for (const [token] of type.slice('STRUCT('.length, -1).matchAll(/"[^"]*"|./gs)) {
    depth += Number(token === '(') - Number(token === ')')
    if (token === ',' && depth === 0) members.push('')
    else members[members.length - 1] += token
  }
  const fields = members.map(member => {
    const [, quotedName, name, own] = /^ ?(?:"((?:[^"]|"")*)"|(\S+)) (.*)$/s.exec(member)!
    return { name: name ?? quotedName.replaceAll('""', '"'), ...typeTree(own) }
  })
  return { type, fields }
}

const SUBSTITUTES: Record<string, string | undefined> = {
  UUID: 'VARCHAR',
  TIME: 'VARCHAR',
  UTINYINT: 'SMALLINT',
  USMALLINT: 'INTEGER',
  UINTEGER: 'BIGINT',
  UBIGINT: 'DECIMAL(20,0)',
}

/** Replaces the types that some readers of Delta Lake lack by ones that keep the same values. */
export function tableFormatType(type: string): string {
  return type.replace(/"[^"]*"|\w+/g, word => SUBSTITUTES[word] ?? word)
}
