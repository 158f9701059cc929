// Joins the compiled modules into chunks. A run then loads about 30 files and not 200, which spares a fifth of a small export's time.
import { resolve } from 'node:path'

const ENTRIES = ['index', 'commands/index', 'cli/standalone', 'cli/help']
/** Tests patch these in the program that ships, as to kill it at a write. */
const PATCHED = ['store/lease', 'store/local', 'store/s3', 'store/s3-bucket', 'jobs/database/restore/load']
/**
 * The scan is a bundle of its own, with a copy of all that it imports. V8 treats a function or an array as a constant only
 * if no module exports it, and the hot loops depend on that. So only plain data may pass in and out.
 */
const SCAN = 'build/sources/json/scan/worker.js'
/** What worker threads load. They look for it beside the chunk that starts them. */
const WORKERS = [SCAN, 'build/jobs/verify/digest-worker.js']

const isPackage = (id, importer, isResolved) => !isResolved && Boolean(importer) && !id.startsWith('.')
const isScan = (id, importer) => Boolean(importer) && resolve(importer, '..', id) === resolve(SCAN)
const output = { dir: 'dist', chunkFileNames: '[name].js', generatedCode: 'es2015', minifyInternalExports: false }

export default [
  {
    input: Object.fromEntries([...ENTRIES, ...PATCHED].map(name => [name, `build/${name}.js`])),
    external: (id, importer, isResolved) => isScan(id, importer) || isPackage(id, importer, isResolved),
    makeAbsoluteExternalsRelative: false,
    preserveEntrySignatures: 'allow-extension',
    output,
  },
  ...WORKERS.map(input => ({ input, external: isPackage, treeshake: { moduleSideEffects: 'no-external' }, output })),
]
