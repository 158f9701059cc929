import { Byte, type JsonSyntax, JsonSyntaxError } from './scan/json-syntax.js'

/**
 * Reads the object at a position and returns its end. `readValue` is called for each member, and returns where that
 * member's value ends. When it is called, `json.escaped` tells whether the key has an escape.
 */
export function readMembers(
  json: JsonSyntax,
  at: number,
  readValue: (keyStart: number, keyEnd: number, start: number) => number,
): number {
  at = json.expect(at, Byte.openObject)
  for (let isFirst = true; json.bytes[at] !== Byte.closeObject; isFirst = false) {
    if (!isFirst) at = json.expect(at, Byte.comma)
    if (json.bytes[at] !== Byte.quote) throw new JsonSyntaxError(at)
    json.escaped = false
    const keyEnd = json.string(at)
    at = json.space(readValue(at, keyEnd, json.expect(keyEnd, Byte.colon)))
  }
  return at + 1
}
