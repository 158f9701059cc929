// PostgreSQL takes some texts as equal that differ in a file, and users write a condition as they would there.
import type { Engine } from '../../parquet/engine.js'
import { literal } from '../../parquet/sql.js'
import { asPsqlPrints } from '../../schema/print.js'

/** The types whose values can be spelled in several ways, and which DuckDB knows by the same name. */
const RESPELLED = /^(uuid|boolean|date|timestamp with(out)? time zone|numeric\(\d+,\d+\))$/
const PADDED = /^character\((\d+)\)$/
const WHOLE_NUMBER = /^\s*([+-]?\d+)(\.0*)?\s*$/

/** The SQL for a text without what its type in the source ignores. */
export function asCompared(text: string, sourceType: string): string {
  if (PADDED.test(sourceType)) return `rtrim(${text}, ' ')`
  return sourceType === 'citext' ? `lower(${text})` : text
}

/** A number as psql prints a float, which has an exponent from `digits` digits on. */
function floatText(value: number, digits: number): string {
  const [mantissa, exponent] = value.toExponential().split('e')
  const isPlain = Number(exponent) >= -4 && Number(exponent) < digits
  return isPlain || !exponent ? String(value) : `${mantissa}e${exponent[0]}${exponent.slice(1).padStart(2, '0')}`
}

function respelled(text: string, sourceType: string): string {
  const [, width] = PADDED.exec(sourceType) ?? []
  const [, whole] = WHOLE_NUMBER.exec(text) ?? []
  if (width) return text.padEnd(Number(width))
  if (/^(smallint|integer|bigint)$/.test(sourceType) && whole) return String(BigInt(whole))
  if (/^(real|double precision)$/.test(sourceType) && Number(text))
    return floatText(Number(text), sourceType === 'real' ? 6 : 15)
  return sourceType === 'citext' ? text.toLowerCase() : text
}

/** Some texts as they are written, and as psql prints them in a type. A hash is of the latter. */
export async function spellingsOf(engine: Engine, texts: string[], sourceType: string): Promise<string[]> {
  const value = `TRY_CAST(unnest([${texts.map(literal)}]) AS ${sourceType})`
  const [spelled = []] = RESPELLED.test(sourceType)
    ? await engine.columns(`SELECT ${asPsqlPrints(value, { type: sourceType.toUpperCase() })}`, 0)
    : [texts.map(text => respelled(text, sourceType))]
  return [...new Set([...texts, ...spelled])].filter(text => typeof text === 'string')
}
