import { closeSync, openSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { ROOT, seeded, tempFolder } from '../test/support/cli.js'
import { eventJson, timeId } from '../test/support/flowcore.js'

export const START = Date.UTC(2024, 0, 1)
const random = seeded(1)
const below = limit => Math.floor(random() * limit)
const pick = list => list[below(list.length)]
const hex = digits => Array.from({ length: digits / 4 }, () => below(65_536).toString(16).padStart(4, '0')).join('')
const uuid = () => `${hex(8)}-${hex(4)}-${hex(4)}-${hex(4)}-${hex(12)}`
const WORDS =
  'order ship vessel north cod salmon harbour net crate frozen fresh morning delivery invoice quay weight'.split(' ')
const FOREIGN = ['東京', 'Tórshavn', 'Αθήνα', '"quoted"', 'line\nbreak', 'C:\\dir', '🐟', 'привет', '\t']
const words = (count, from = WORDS) => Array.from({ length: count }, () => pick(from)).join(' ')
const iso = n => new Date(START + n * 1000 + below(1000)).toISOString()
const vega = name => JSON.parse(readFileSync(join(ROOT, 'node_modules/vega-datasets/data', name), 'utf8'))
const cycle = load => {
  let rows
  return n => (rows ??= load())[n % rows.length]
}

/** Payload makers, from an event's number. */
export const PAYLOADS = {
  order: n => ({
    id: uuid(),
    customerId: below(1e6),
    status: pick(WORDS.slice(0, 4)),
    total: below(1e5) / 100,
    paid: random() < 0.5,
    createdAt: iso(n),
    note: words(8),
    address: { city: pick(WORDS), zip: String(below(99_999)) },
    tags: [pick(WORDS), pick(WORDS)],
  }),
  narrow: () => ({ sensor: below(500), value: below(1e4) / 10 }),
  wide: n => ({
    ...Object.fromEntries(
      Array.from({ length: 30 }, (_, key) => [
        `field${key}`,
        [below(1e6), below(1e5) / 100, pick(WORDS), random() < 0.5, iso(n)][key % 5],
      ]),
    ),
    customer: { id: uuid(), name: words(2), address: { street: words(3), position: [random() * 90, random() * 180] } },
    items: Array.from({ length: 1 + below(5) }, () => ({
      sku: hex(8),
      count: below(9),
      price: below(1e4) / 100,
      options: { size: pick(WORDS) },
    })),
  }),
  sparse: () =>
    Object.fromEntries(
      Array.from({ length: 10 }, () => below(500)).map(key => [`key${key}`, key % 2 ? below(1e6) : pick(WORDS)]),
    ),
  large: n => ({ n, body: words(4500), image: hex(30_000) }),
  escaped: n =>
    JSON.stringify({ n, title: words(6, FOREIGN), body: words(30, FOREIGN) }).replace(
      /[а-я]/g,
      letter => `\\u0${letter.charCodeAt(0).toString(16)}`,
    ),
  mixed: () =>
    Object.fromEntries(
      Array.from({ length: 6 }, (_, key) => [
        `value${key}`,
        pick([below(1e6), words(2), true, { a: below(9) }, [1, 2]]),
      ]),
    ),
  doubles: () =>
    Object.fromEntries(['lat', 'lon', 'speed', 'course', 'depth'].map(key => [key, random() * 180 + random() * 1e-9])),
  flights: cycle(() => vega('flights-200k.json')),
  movies: cycle(() => vega('movies.json')),
  earthquakes: cycle(() => vega('earthquakes.json').features),
}

export function eventAt(n, payload, { type = 'order.0/order.placed.0', stepMs = 1000 } = {}) {
  const at = START + Math.floor(n * stepMs)
  return eventJson(type, payload(n), {
    at,
    eventId: timeId(at, `${hex(4)}-${hex(12)}`),
    dataCoreId: '5b1e7a52-0c3d-4f6e-9a21-7d8c4e0b6f13',
  })
}

/** Writes a JSON Lines file of `count` lines. */
export function linesFile(count, line, end = '\n') {
  const path = join(tempFolder(), 'events.jsonl')
  const file = openSync(path, 'w')
  for (let from = 0; from < count; from += 1000) {
    writeFileSync(
      file,
      Array.from({ length: Math.min(1000, count - from) }, (_, index) => `${line(from + index)}${end}`).join(''),
    )
  }
  closeSync(file)
  return path
}

const FIELDS = [
  () => below(1e6),
  () => pick(WORDS),
  () => below(1e5) / 100,
  () => words(2 + below(4), random() < 0.2 ? FOREIGN : WORDS),
  () => random() < 0.5,
  () => uuid(),
  () => `/${words(2).replace(' ', '/')}/${below(1000)}`,
]
/** A dozen kinds of record, each with eleven of 46 keys. */
const KINDS = Array.from({ length: 12 }, (_, kind) =>
  Array.from({ length: 11 }, (_, place) => (kind * 4 + place * (1 + (kind % 3) * 2)) % 46),
)

/** A bare record of any kind, with absent keys, nulls and escapes, as Python's `json.dumps` writes it. */
export function irregularAt(n) {
  const kind = below(KINDS.length)
  const fields = KINDS[kind]
    .filter(() => random() < 0.85)
    .map(key => [`${WORDS[key % WORDS.length]}_${key}`, random() < 0.08 ? null : FIELDS[key % FIELDS.length]()])
  const members = [['kind', `${WORDS[kind]}.changed`], ['at', iso(n)], ['seq', n], ...fields]
  return `{${members.map(([key, value]) => `"${key}": ${JSON.stringify(value)}`).join(', ')}}`.replace(
    /[^ -~]/g,
    letter => `\\u${letter.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}
