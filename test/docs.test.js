import assert from 'node:assert/strict'
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { COMMANDS } from '../dist/commands/index.js'
import { BIN, filesIn, ROOT, start, tempFolder } from './support/cli.js'
import { Flowcore } from './support/flowcore.js'
import { s3 } from './support/places.js'
import { database } from './support/postgres.js'

const PAGES = ['README.md', ...readdirSync(join(ROOT, 'docs')).map(name => `docs/${name}`)]
const read = page => readFileSync(join(ROOT, page), 'utf8')
const blocks = (page, language) =>
  [...read(page).matchAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, 'gm'))].map(([, code]) => code)

const flowcore = await Flowcore.start()
flowcore.add('order.0/order.placed.0', { total: 2.5 })
const db = await database('CREATE TABLE orders AS SELECT 1 AS id, 2.5 AS total, now() AS created_at')

/** Runs an example in an empty folder, stopping it if it would go on for ever, and expects it to have written Parquet. */
async function runExample(programFor) {
  const [cwd, place] = [tempFolder(), await s3()]
  cpSync(join(ROOT, 'examples'), join(cwd, 'examples'), { recursive: true })
  const running = start([], {
    cwd,
    program: programFor(cwd, place),
    env: { ...flowcore.env, ...db.env, ...place.env, HTTP_PORT: '0' },
  })
  running.child.stderr.on(
    'data',
    () => /Serving[^]*(Caught up|Checked)/.test(running.stderr) && !running.child.killed && running.child.kill(),
  )
  const { code, stderr } = await running.ended
  assert.equal(code, 0, stderr)
  assert.ok(
    [...filesIn(cwd), ...(await place.files())].some(name => name.endsWith('.parquet')) ||
      /No table falls/.test(stderr),
  )
}

for (const page of PAGES) {
  for (const line of blocks(page, 'sh')
    .flatMap(code => code.split('\n'))
    .filter(each => /^[^#]/.test(each))) {
    test(`${page}: ${line}`, () =>
      runExample((_, place) => [
        'bash',
        '-c',
        line.replace(/^export-parquet/, 'exec "$0" "$1"').replace('s3://lake', place.url),
        process.execPath,
        BIN,
      ]))
  }

  for (const [index, code] of blocks(page, 'js').entries()) {
    test(`${page}: program ${index + 1}`, () =>
      runExample(() => {
        const home = tempFolder()
        mkdirSync(join(home, 'node_modules/@flowcore'), { recursive: true })
        symlinkSync(ROOT, join(home, 'node_modules/@flowcore/cli-plugin-export-parquet'))
        writeFileSync(join(home, 'example.mjs'), code)
        return [process.execPath, join(home, 'example.mjs')]
      }))
  }

  test(`${page}: its links lead somewhere`, () => {
    const broken = [...read(page).matchAll(/]\(([^)#]+)/g)]
      .map(([, target]) => target)
      .filter(target => !existsSync(join(ROOT, dirname(page), target)))
    assert.deepEqual(broken, [])
  })
}

test('the command reference has every flag with its present summary', () => {
  const reference = read('docs/commands.md').replace(/\s+/g, ' ')
  for (const [name, { summary }] of Object.values(COMMANDS).flatMap(({ flags }) => Object.entries(flags))) {
    assert.ok(reference.includes(name) && reference.includes(summary), `run "npm run docs" for --${name}`)
  }
})
