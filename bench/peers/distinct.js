import { readFileSync } from 'node:fs'

/** Gives the event with a number: one of a file's orders, with ids and a note of its own. That is quicker than making a new one. */
export function distinctOrders(input) {
  const orders = readFileSync(input, 'utf8')
    .trim()
    .split('\n')
    .map(line => JSON.parse(line))
  return n => {
    const event = orders[n % orders.length]
    const { id, note } = event.payload
    const hex = (Math.imul(n, 0x9e3779b1) >>> 0).toString(16).padStart(8, '0')
    const payload = { ...event.payload, id: hex + id.slice(8), note: `${note} ${n}` }
    return { ...event, eventId: event.eventId.slice(0, -8) + hex, payload }
  }
}
