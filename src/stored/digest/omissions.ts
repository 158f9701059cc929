// What a proof passes over, since the user has left it out of the export.
import { listed } from '../../common/errors.js'
import { groupBy } from '../../common/tasks.js'
import { formatCount } from '../../common/units.js'

type Describe = (names: string, rows: number) => string

const DESCRIPTIONS = {
  dropped: names => `the dropped ${names}`,
  hashed: names => `the hashed ${names}`,
  columns: names => `${names}, outside --columns`,
  where: names => `the rows outside --where ${names}`,
  limits: () => 'what the range or -m of the export left out',
  hidden: names => `the rows that row security hides in ${names}`,
  rounded: names => `any rounding of ${names} by --column-type`,
  erased: (_, rows) => `${formatCount(rows, 'erased row')}`,
  envelopes: () => 'the envelopes, which -p leaves out',
  records: names => `${names}, outside --records`,
  dialect: names => `the types that --dialect ${names} unwraps`,
  otherVersions: (_, rows) => `${formatCount(rows, 'other version')} of known ids, by --on-repeat`,
  oldFormat: () => 'the offsets of times and the nulls that release 1.1.0 did not keep',
} satisfies Record<string, Describe>

export interface Omission {
  kind: keyof typeof DESCRIPTIONS
  /** The columns, keys, tables or conditions that it is about. */
  names?: string[]
  rows?: number
}

/** Some omissions as one of each kind, with its words in the verdict. */
export function merged(omissions: Omission[]): (Omission & { description: string })[] {
  return [...groupBy(omissions, ({ kind }) => kind)].map(([kind, own]) => {
    const names = [...new Set(own.flatMap(each => each.names ?? []))]
    const rows = own.reduce((sum, each) => sum + (each.rows ?? 0), 0)
    const describe: Describe = DESCRIPTIONS[kind]
    return {
      kind,
      ...(names.length > 0 && { names }),
      ...(rows > 0 && { rows }),
      description: describe(listed(names), rows),
    }
  })
}
