import { join } from 'node:path'

import { exportEvents } from '../../dist/index.js'
import { memoryLogger, tempFile, tempFolder } from './cli.js'
import { eventJson } from './flowcore.js'
import { parquetFiles, plainly, typesOf } from './read.js'
import { rebuild } from './rebuild.js'

/** A dataset, with ways to add lines or payloads to it in a run of their own. */
export function dataset(always) {
  const outputDir = tempFolder()
  const folder = join(outputDir, 'events')
  const addLines = (lines, options) =>
    exportEvents(tempFile(lines), { outputDir, resume: true, ...always, ...options }, memoryLogger())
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

/** A one-off export of some lines, with the path of its file and what it logged. */
export async function exported(lines, options) {
  const logger = memoryLogger()
  const result = await exportEvents(tempFile(lines), { outputDir: tempFolder(), ...options }, logger)
  return { ...result, path: result.files[0].path, log: logger.lines.join('\n') }
}
