// The shape of the source, as docs/reference/architecture.md gives it. Imports of types count too.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { filesIn, ROOT } from './support/cli.js'

/** From the bottom up. A file belongs to the longest of these that its path starts with. */
const LAYERS = [
  ...['common/', 'monitor/', 'store/', 'parquet/', 'schema/', 'run/'],
  ...['table/state/', 'table/formats/', 'table/'],
  ...['sources/', 'spool/', 'stored/', 'jobs/', 'index.ts', 'cli/', 'commands/'],
]

const textOf = file => readFileSync(join(ROOT, 'src', file), 'utf8')
const imports = new Map(
  filesIn(join(ROOT, 'src')).map(file => [
    file,
    [...textOf(file).matchAll(/(?:from |import\()'(\.[^']*)\.js'/g)].map(([, to]) => join(dirname(file), `${to}.ts`)),
  ]),
)

/** The imports that a rule forbids. */
const forbidden = isForbidden =>
  [...imports].flatMap(([from, all]) => all.filter(to => isForbidden(from, to)).map(to => `${from} imports ${to}`))

/** Whether an import leads into a child of some folder from outside that child. */
function enters(folder, from, to) {
  const childOf = path => (path.startsWith(folder) ? path.slice(folder.length).split('/')[0] : undefined)
  return childOf(to) !== undefined && childOf(to) !== childOf(from)
}

test('imports point down the layers', () => {
  const layerOf = path => LAYERS.indexOf(LAYERS.find(layer => path.startsWith(layer)))
  assert.deepEqual(
    forbidden((from, to) => layerOf(to) < 0 || layerOf(to) > layerOf(from)),
    [],
  )
})

test('a source knows no table, and of another source only its index', () => {
  const isForeign = (from, to) => to.startsWith('table/') || (enters('sources/', from, to) && !to.endsWith('/index.ts'))
  assert.deepEqual(
    forbidden((from, to) => from.startsWith('sources/') && isForeign(from, to)),
    [],
  )
})

test('no job imports another, and the runner of databases none of its three', () => {
  const isInner = path => /^jobs\/database\/\w+\//.test(path)
  const crosses = (from, to) => enters('jobs/', from, to) || (isInner(to) && enters('jobs/database/', from, to))
  assert.deepEqual(
    forbidden((from, to) => from.startsWith('jobs/') && crosses(from, to)),
    [],
  )
})

test('only the list of formats imports one, and nothing else compares their names', () => {
  const isFormat = path => /^table\/formats\/\w+\//.test(path)
  assert.deepEqual(
    forbidden((from, to) => isFormat(to) && enters('table/formats/', from, to) && from !== 'table/open.ts'),
    [],
  )
  assert.deepEqual(
    [...imports.keys()].filter(
      file => !file.startsWith('table/formats/') && /[=!]== '(delta|parquet)'/.test(textOf(file)),
    ),
    [],
  )
})

test('no files import each other in a circle', () => {
  const [circles, done] = [[], new Set()]
  const visit = (file, path) => {
    if (path.includes(file)) return circles.push([...path.slice(path.indexOf(file)), file].join(' > '))
    if (done.has(file)) return
    for (const next of new Set(imports.get(file))) visit(next, [...path, file])
    done.add(file)
  }
  for (const file of imports.keys()) visit(file, [])
  assert.deepEqual(circles, [])
})
