// Iceberg's partitions: one transform of a table's time column, such as its day.
import { DAY_MS, HOUR_MS } from '../../../common/units.js'
import { type Column, sourceNameOf, withRole } from '../../../schema/column.js'
import { type ColumnStatistics, isTimeType, splitMicros } from '../bounds.js'
import type { Draft } from '../format.js'
import { currentSchema, LAST_ADDED, type Metadata, type Spec, type Update } from './metadata.js'
import { finderOf, flattened } from './schema.js'

/** Each counts its units from 1970. `startMs` gives the time at which one begins. */
const TRANSFORMS: Record<string, { at(date: Date): number; startMs(value: number): number } | undefined> = {
  year: { at: date => date.getUTCFullYear() - 1970, startMs: value => new Date(0).setUTCFullYear(1970 + value) },
  month: {
    at: date => (date.getUTCFullYear() - 1970) * 12 + date.getUTCMonth(),
    startMs: value => new Date(0).setUTCMonth(value),
  },
  day: { at: date => Math.floor(date.getTime() / DAY_MS), startMs: value => value * DAY_MS },
  hour: { at: date => Math.floor(date.getTime() / HOUR_MS), startMs: value => value * HOUR_MS },
}

export interface Partitioning {
  column: Column
  transform: string
}

/** The transform that a table's folders stand for. There is none unless a single column of times decides a row's folder. */
export function partitioningOf({ descriptor, columns }: Draft): Partitioning | undefined {
  const [transform, time = []] = [descriptor?.partitions.at(-1), descriptor?.time]
  const isTime = (each: Column): boolean =>
    time.length === 1 && each.number !== undefined && sourceNameOf(each) === time[0]
  const column = withRole(columns, 'eventTime') ?? columns.find(isTime)
  if (!transform || !column || !isTimeType(column.type)) return undefined
  // a date has no hour in Iceberg, and all rows of a day lie in one folder
  return { column, transform: transform === 'hour' && column.type === 'DATE' ? 'day' : transform }
}

/** The value that a transform gives all of a file's rows, or undefined if they may differ in that. */
export function partitionValue(
  transform: string,
  rows: number,
  { nulls, bounds }: ColumnStatistics,
): number | null | undefined {
  if (nulls === rows) return null
  if (nulls > 0 || !bounds) return undefined
  const [least, most] = bounds.map(bound => TRANSFORMS[transform]!.at(new Date(splitMicros(BigInt(bound)).ms)))
  return least === most ? least : undefined
}

export const partitionStartMs = (transform: string, value: number): number => TRANSFORMS[transform]!.startMs(value)

/** Whether manifests can be written for a spec. */
export const isKnownSpec = ({ fields }: Spec): boolean =>
  fields.length < 2 && fields.every(({ transform, name }) => TRANSFORMS[transform] && /^[a-z_]\w*$/i.test(name))

/** The specs whose column the table no longer has. */
export function lostSpecIds(metadata: Metadata): number[] {
  const ids = new Set(flattened(currentSchema(metadata).fields).map(({ id }) => id))
  return metadata['partition-specs'].flatMap(spec =>
    spec.fields.every(each => ids.has(each['source-id'])) ? [] : spec['spec-id'],
  )
}

/** The spec that has a partitioning or, without one, no field. A new one comes with the update that adds it. */
export function specFor(metadata: Metadata, partitioning: Partitioning | undefined): { spec: Spec; update?: Update } {
  const [specs, find] = [metadata['partition-specs'], finderOf(currentSchema(metadata).fields)]
  const added = (fields: Spec['fields']): ReturnType<typeof specFor> => {
    const spec = { 'spec-id': Math.max(...specs.map(each => each['spec-id'])) + 1, fields }
    return { spec, update: { action: 'add-spec', spec } }
  }
  if (!partitioning) {
    const spec = specs.find(({ fields }) => fields.length === 0)
    return spec ? { spec } : added([])
  }
  const { column, transform } = partitioning
  const source = find(column.name)!
  const alike = specs.filter(
    ({ fields }) => fields.length === 1 && fields[0]['source-id'] === source.id && fields[0].transform === transform,
  )
  const spec = alike.find(each => isKnownSpec(each) && !find(each.fields[0].name))
  if (spec) return { spec }
  // the name must suit Avro, and be neither a column's nor that of another partition field
  const taken = new Set(specs.flatMap(({ fields }) => fields.map(({ name }) => name)))
  let name = `${source.name.replace(/\W/g, '_').replace(/^\d/, '_$&')}_${transform}`
  while (find(name) ?? taken.has(name)) name += '_'
  const id = alike[0]?.fields[0]['field-id'] ?? Math.max(metadata['last-partition-id'] ?? 0, 999) + 1
  return added([{ 'source-id': source.id, 'field-id': id, name, transform }])
}

/** The updates that make a partitioning the one by which other engines write. */
export function defaultSpecUpdates(metadata: Metadata, partitioning: Partitioning | undefined): Update[] {
  const { spec, update } = specFor(metadata, partitioning)
  if (update) return [update, { action: 'set-default-spec', 'spec-id': LAST_ADDED }]
  return spec['spec-id'] === metadata['default-spec-id']
    ? []
    : [{ action: 'set-default-spec', 'spec-id': spec['spec-id'] }]
}
