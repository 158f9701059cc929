// Changes which columns a file has by copying their compressed bytes, so that no value is decoded.
import { FileWriter, withFile } from './file-writer.js'
import type { Footer } from './footer.js'
import { blankChunk } from './chunk.js'
import { ELEMENT, FILE, GROUP, readFooter, type SchemaTree, type Struct, treesOf } from './thrift.js'

/** A column of the new file: the one named `from` in the old file or, with `blank`, one that is all NULL. */
export type SplicedColumn = { name: string; from: string } | { name: string; blank: SchemaTree }

/** The columns of a local file, by name. */
export function readSchema(path: string): Map<string, SchemaTree> {
  return withFile(path, 'r', file => treesOf(readFooter(file)))
}

function renamed({ elements: [top, ...rest], leaves }: SchemaTree, text: string): SchemaTree {
  const name = Buffer.from(text)
  return {
    elements: [{ ...top, [ELEMENT.name]: name }, ...rest],
    leaves: leaves.map(leaf => ({ ...leaf, path: [name, ...leaf.path.slice(1)] })),
  }
}

function writeSpliced(input: number, writer: FileWriter, columns: SplicedColumn[], footer: Footer): void {
  const metadata = readFooter(input)
  const own = treesOf(metadata)
  const trees = columns.map(column => renamed('blank' in column ? column.blank : own.get(column.from)!, column.name))
  for (const { [GROUP.chunks]: old, [GROUP.rows]: rows } of metadata[FILE.groups] as Struct[]) {
    const chunks = trees.flatMap(({ leaves }, index) =>
      leaves.map(leaf =>
        'blank' in columns[index]
          ? blankChunk(writer, leaf, Number(rows))
          : writer.copy(input, old[leaf.index], leaf.path),
      ),
    )
    writer.endGroup(chunks, rows)
  }
  writer.finish(trees, footer, metadata[FILE.writer])
}

/** Copies a local file that the product wrote and that has rows, giving it these columns and this footer. */
export function splice(from: string, to: string, columns: SplicedColumn[], footer: Footer): void {
  withFile(from, 'r', input =>
    withFile(to, 'w', output => writeSpliced(input, new FileWriter(output), columns, footer)),
  )
}
