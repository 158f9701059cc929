import { ByteSink } from '../../common/byte-sink.js'
import { MIB } from '../../common/units.js'
import type { Output } from '../../parquet/output.js'
import { literal } from '../../parquet/sql.js'
import { Byte } from '../../sources/json/scan/json-syntax.js'
import { makePipe, throughPipe } from '../../store/pipe.js'

const pipes = new WeakMap<Output, Promise<string>>()

/** Streams the texts that a query gives, in order, as blocks of whole lines. A block is gone after the call. */
export async function readLines(
  output: Output,
  select: string,
  take: (block: ByteSink) => Promise<void>,
): Promise<void> {
  const pipe = await (pipes.get(output) ?? pipes.set(output, makePipe(output.temp.path())).get(output)!)
  const engine = await output.engine('reading')
  const options = `FORMAT csv, HEADER false, QUOTE '', ESCAPE '', NEW_LINE '\\n', USE_TMP_FILE false`
  const block = new ByteSink()
  await throughPipe(
    pipe,
    async () => void (await engine.run(`COPY (${select}) TO ${literal(pipe)} (${options})`)),
    async body => {
      for await (const chunk of body as AsyncIterable<Buffer>) {
        const end = block.length + chunk.length >= MIB ? chunk.lastIndexOf(Byte.newline) + 1 : 0
        block.append(chunk.subarray(0, end))
        if (end > 0) await take(block)
        if (end > 0) block.length = 0
        block.append(chunk.subarray(end))
      }
      if (block.length > 0) await take(block)
    },
  ).catch(error => {
    // the query may still be running, with nobody to read it
    pipes.delete(output)
    throw error
  })
}
