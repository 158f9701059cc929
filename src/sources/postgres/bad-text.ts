import { codeOf, messageOf } from '../../common/errors.js'
import type { Connection } from './connection.js'
import { UnfitValue, Wire } from './decoder.js'
import type { ColumnPlan } from './types.js'

/** The codes for bytes that are no character, and for a character that UTF-8 lacks. */
const BAD_TEXT = ['22021', '22P05']

/**
 * Finds the column behind an error about text that is not valid UTF-8, since the server does not name it. It queries
 * one column at a time in new transactions, so the connection leaves its snapshot. Any other error is returned as it
 * is.
 */
export async function withBadColumn(
  error: unknown,
  connection: Connection,
  columns: Pick<ColumnPlan, 'select' | 'decoder'>[],
  rows: string,
): Promise<unknown> {
  if (!BAD_TEXT.includes(codeOf(error) ?? '')) return error
  const { cause } = error as Error
  for (const { select, decoder } of columns.filter(
    ({ decoder: { wire } }) => wire === Wire.text || wire === Wire.jsonb,
  )) {
    const failure = await connection
      .run([
        'ROLLBACK',
        'BEGIN READ ONLY',
        'SET LOCAL statement_timeout = 0',
        `SELECT count(convert_to((${select})::text, 'UTF8')) ${rows}`,
      ])
      .then(() => undefined, codeOf)
    if (!BAD_TEXT.includes(failure ?? '')) continue
    return new UnfitValue(decoder.column, `text that cannot be read as UTF-8 (${messageOf(cause)})`, 'BLOB')
  }
  return error
}
