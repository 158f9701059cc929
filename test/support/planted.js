import assert from 'node:assert/strict'
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { BRIEF_NODE, ROOT, tempFolder } from './cli.js'

/** A copy of the built package with a fault: in one of its modules, which are not bundled, one text stands in place of another. */
export function plantedBuild(file, right, wrong) {
  const home = tempFolder()
  for (const [from, to = from] of [['build', 'dist'], ['bin'], ['package.json']])
    cpSync(join(ROOT, from), join(home, to), { recursive: true })
  symlinkSync(join(ROOT, 'node_modules'), join(home, 'node_modules'))
  const text = readFileSync(join(home, 'dist', file), 'utf8')
  assert.ok(text.includes(right), `${file} has no ${right}`)
  writeFileSync(
    join(home, 'dist', file),
    text.replace(right, () => wrong),
  )
  return { library: join(home, 'dist/index.js'), command: [...BRIEF_NODE, join(home, 'bin/run.js')] }
}
