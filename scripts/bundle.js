// Joins the compiled modules and their libraries into a few files in dist, since Node takes longer to load hundreds of
// small ones than a small export takes. What a run does not need stays in files of its own.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { build } from 'esbuild'
import { rollup } from 'rollup'
import { dts } from 'rollup-plugin-dts'

const manifest = folder => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))

function notice(folder) {
  const { name, version, license } = manifest(folder)
  const files = readdirSync(folder).filter(file => /^(licen[cs]e|notice)/i.test(file))
  return [`${name} ${version} (${license})`, ...files.map(file => readFileSync(join(folder, file), 'utf8'))].join(
    '\n\n',
  )
}

rmSync('dist', { recursive: true, force: true })
const { metafile } = await build({
  entryPoints: {
    index: 'build/index.js',
    commands: 'build/commands/index.js',
    standalone: 'build/cli/standalone.js',
    help: 'build/cli/help.js',
    worker: 'build/events/scan/worker.js',
  },
  outdir: 'dist',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  // only the ES modules of the AWS SDK let its unused commands be left out
  mainFields: ['module', 'main'],
  // oclif and pg load the last two only if asked to
  external: [...Object.keys(manifest('.').dependencies), 'typescript', 'pg-native'],
  banner: {
    js: `import { createRequire as requireFrom } from 'node:module'; const require = requireFrom(import.meta.url);`,
  },
  define: { __dirname: 'import.meta.dirname' },
  metafile: true,
  logLevel: 'error',
})
const libraries = Object.keys(metafile.inputs).flatMap(path => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [])
writeFileSync(
  'dist/LICENSES.txt',
  [...new Set(libraries)]
    .sort()
    .map(notice)
    .join(`\n${'-'.repeat(80)}\n`),
)

const types = await rollup({
  input: 'build/index.d.ts',
  plugins: [dts()],
  external: [/^node:/],
  treeshake: { moduleSideEffects: false },
})
await types.write({ file: 'dist/index.d.ts' })
