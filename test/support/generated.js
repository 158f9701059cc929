// Random payloads with awkward keys, and values of one or two kinds under each.
import fc from 'fast-check'

const instant = fc
  .date({ min: new Date('0001-01-02'), max: new Date('9999-12-30'), noInvalidDate: true })
  .map(date => date.toISOString())
const text = fc.string({ unit: 'binary' })
const VALUES = [
  fc.boolean(),
  fc.integer(),
  fc.maxSafeInteger(),
  fc.double({ noNaN: true, min: -1e15, max: 1e15 }),
  fc.integer({ min: 1e9, max: 2e9 }),
  text,
  fc.constantFrom('cut \ud83d', ['\ude00']),
  instant,
  instant.map(iso => iso.slice(0, 10)),
  instant.map(iso => iso.slice(0, -1)),
  instant.map(iso => iso.replace('Z', '-03:30')),
  fc.jsonValue({ maxDepth: 3, stringUnit: 'binary' }),
]
const key = fc.oneof(
  fc.constantFrom(
    'a',
    'A',
    'a_2',
    'createdAt',
    'flowcore',
    '',
    'select',
    'payload',
    'eventId',
    '_exact',
    '_event_time',
    'a/~0',
  ),
  text.filter(name => name !== '__proto__'),
)
export const payloads = fc
  .uniqueArray(fc.tuple(key, fc.subarray(VALUES, { minLength: 1, maxLength: 2 })), {
    selector: ([name]) => name,
    maxLength: 8,
  })
  .chain(fields =>
    fc.array(
      fc.record(Object.fromEntries(fields.map(([name, kinds]) => [name, fc.option(fc.oneof(...kinds))])), {
        requiredKeys: [],
      }),
      { minLength: 1 },
    ),
  )
  .map(list => JSON.parse(JSON.stringify(list)))
