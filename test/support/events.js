import { join } from 'node:path'

import { exportEvents } from '../../dist/index.js'
import { memoryLogger, tempFile, tempFolder } from './cli.js'
import { eventJson } from './flowcore.js'
import { hasLastValues, proves } from './proof.js'
import { parquetFiles, plainly, typesOf } from './read.js'
import { rebuild } from './rebuild.js'

/** A dataset, with ways to add lines or payloads to it in a run of their own. */
export function dataset(always) {
  const outputDir = tempFolder()
  const folder = join(outputDir, 'events')
  /** Each run is proved against its own lines. */
  const addLines = async (lines, options) => {
    const source = tempFile(lines)
    const result = await exportEvents(source, { outputDir, resume: true, ...always, ...options }, memoryLogger())
    if (result.rows > 0 && !options?.max) await proves(outputDir, { source })
    return result
  }
  return {
    outputDir,
    folder,
    addLines,
    add: (payloads, options) =>
      addLines(
        [payloads].flat().map(payload => eventJson('f/e', payload)),
        options,
      ),
    read: list => plainly(folder, list),
    types: () => typesOf(parquetFiles(folder)[0]),
    payloads: async () => (await Promise.all(parquetFiles(folder).map(rebuild))).flat(),
  }
}

/** A one-off export of some lines, proved, with the path of its file and what it logged. */
export async function exported(lines, { repeatsKeys, ...options } = {}) {
  const [logger, source, outputDir] = [memoryLogger(), tempFile(lines), tempFolder()]
  const result = await exportEvents(source, { outputDir, ...options }, logger)
  await (repeatsKeys ? hasLastValues : proves)(outputDir, { source })
  return { ...result, path: result.files[0].path, log: logger.lines.join('\n') }
}
