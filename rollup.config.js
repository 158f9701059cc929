// Joins the compiled modules into a few files, since Node takes longer to load 200 of them than to do a small export.
const ENTRIES = ['index', 'commands/index', 'cli/standalone', 'cli/help']
/** Tests patch these in the program that ships, as to kill it at a write. */
const PATCHED = ['store/lease', 'store/local', 'store/s3', 'store/s3-bucket', 'jobs/database/restore/load']

export default {
  input: {
    ...Object.fromEntries([...ENTRIES, ...PATCHED].map(name => [name, `build/${name}.js`])),
    // beside the chunk that starts it
    worker: 'build/sources/json/scan/worker.js',
  },
  external: id => !/^(\.|\/|build\/)/.test(id),
  preserveEntrySignatures: 'allow-extension',
  output: { dir: 'dist', generatedCode: 'es2015', minifyInternalExports: false },
}
