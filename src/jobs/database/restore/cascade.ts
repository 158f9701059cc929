// Follows foreign keys among archived rows, from the rows that are asked for to all that refer to them.
import { ExportError, quoted } from '../../../common/errors.js'
import type { Engine } from '../../../parquet/engine.js'
import { identifier } from '../../../parquet/sql.js'
import type { Column } from '../../../schema/column.js'
import type { ForeignKey } from '../../../sources/postgres/constraints.js'
import { PLACE } from '../../../table/files.js'
import { valuesHash } from '../../../table/identity.js'
import { type Candidates, type Choice, PLACES } from './candidates.js'
import type { ColumnMapping } from './columns.js'
import { holds, type Route, type Routes } from './routes.js'

/** An output in a restore. */
export interface Node {
  route: Route
  mapping: ColumnMapping
  candidates: Candidates
}

/** One end of a key, in one output. */
interface End {
  key: number
  side: 'parent' | 'child'
  columns: Column[]
}

function endsIn({ hierarchy, keys }: Routes, nodes: Node[], node: Node): End[] {
  // a key of a partitioned table also holds in a partition that has an output of its own
  const isAt = ({ route }: Node, key: ForeignKey, side: End['side']): boolean =>
    holds(hierarchy, route, key[side]) ||
    (route.relation!.isPartition && hierarchy.ancestors(route.relation!).some(({ oid }) => oid === key[side]))
  const byName = new Map([...node.mapping.targets].map(([column, { name }]) => [name, column]))
  return keys.flatMap((key, index) => {
    const sides = ['parent', 'child'] as const
    if (!sides.every(side => nodes.some(each => isAt(each, key, side)))) return []
    return sides
      .filter(side => isAt(node, key, side))
      .map(side => {
        const lacking = key.columns.find(pair => !byName.has(pair[side]))
        if (!lacking) return { key: index, side, columns: key.columns.map(pair => byName.get(pair[side])!) }
        throw new ExportError(
          `--cascade cannot follow the key ${quoted(key.name)}, since ${node.route.stored.place} has no column ${quoted(lacking[side])}. Restore each table by itself.`,
        )
      })
  })
}

/** The rows to take of each output. */
export async function chooseWithChildren(
  engine: Engine,
  routes: Routes,
  nodes: Node[],
  where?: string,
): Promise<Choice[]> {
  const row = `node, ${PLACES}`
  const columns = `node INTEGER, ${PLACE.file} INTEGER, ${PLACE.position} INTEGER`
  await engine.run(`CREATE TABLE asked (${columns});
    CREATE TABLE parent (${columns}, key INTEGER, value UUID); CREATE TABLE child (${columns}, key INTEGER, value UUID)`)
  for (const [index, node] of nodes.entries()) {
    const ends = endsIn(routes, nodes, node)
    if (node.route.isRequested)
      await node.candidates.each({ where }, from =>
        engine.run(`INSERT INTO asked SELECT ${index}, ${PLACES} FROM ${from}`),
      )
    await node.candidates.each({}, async from => {
      for (const { key, side, columns: own } of ends)
        await engine.run(`INSERT INTO ${side} SELECT ${index}, ${PLACES}, ${key}, ${valuesHash(own)} FROM ${from}
          WHERE ${own.map(({ name }) => `${identifier(name)} IS NOT NULL`).join(' AND ')}`)
    })
  }
  await engine.run(`CREATE TABLE chosen AS WITH RECURSIVE reached AS (
      FROM asked UNION SELECT ${row} FROM child SEMI JOIN (SELECT key, value FROM parent SEMI JOIN reached USING (${row})) USING (key, value))
    FROM reached; DROP TABLE asked; DROP TABLE parent; DROP TABLE child`)
  return nodes.map((_, index) => ({ places: `SELECT ${PLACES} FROM chosen WHERE node = ${index}` }))
}
