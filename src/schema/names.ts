/** Hands out column names that differ from each other and from the reserved ones, whatever their case. */
export class ColumnNames {
  private readonly taken: Set<string>

  constructor(reserved: string[]) {
    this.taken = new Set(reserved.map(name => name.toLowerCase()))
  }

  /** The wanted name, or the first free one of `name_2`, `name_3` and so on. */
  claim(wanted: string): string {
    // SQL can hold neither NUL nor half a surrogate pair
    const base = wanted.toWellFormed().replaceAll('\0', '\uFFFD') || '_empty'
    let name = base
    for (let suffix = 2; this.taken.has(name.toLowerCase()); suffix++) name = `${base}_${suffix}`
    this.taken.add(name.toLowerCase())
    return name
  }

  /** Claims a name for a source column, and keeps the source's name beside it where they differ. */
  column(source: string): { name: string; source?: string } {
    const name = this.claim(source)
    return name === source ? { name } : { name, source }
  }
}
