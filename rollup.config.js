// Joins the compiled modules into chunks. A run then loads about 30 files and not 200, which spares a fifth of a small export's time.
const ENTRIES = ['index', 'commands/index', 'cli/standalone', 'cli/help']
/** Tests patch these in the program that ships, as to kill it at a write. */
const PATCHED = ['store/lease', 'store/local', 'store/s3', 'store/s3-bucket', 'jobs/database/restore/load']

export default {
  input: {
    ...Object.fromEntries([...ENTRIES, ...PATCHED].map(name => [name, `build/${name}.js`])),
    // the scanner looks for it beside its own chunk
    worker: 'build/sources/json/scan/worker.js',
  },
  external: (id, importer, isResolved) => !isResolved && Boolean(importer) && !id.startsWith('.'),
  preserveEntrySignatures: 'allow-extension',
  output: { dir: 'dist', chunkFileNames: '[name].js', generatedCode: 'es2015', minifyInternalExports: false },
}
