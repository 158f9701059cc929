// Starts the PostgreSQL and S3 servers that the tests share, then runs the given test files, or all of them.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

import { installPostgres, withServers } from './support/servers.js'

const folder = fileURLToPath(new URL('.', import.meta.url))
const given = process.argv.slice(2)
const all = readdirSync(folder, { recursive: true })
  .filter(name => name.endsWith('.test.js'))
  .sort()
  .map(name => join(folder, name))
const files = given.some(word => word.endsWith('.js')) ? given : [...given, ...all]

installPostgres()
await withServers(async () => {
  const args = ['--test', '--test-reporter=spec', '--test-concurrency=2', '--test-timeout=1800000', ...files]
  const [code] = await once(spawn(process.execPath, args, { stdio: 'inherit' }), 'exit')
  process.exitCode = code ?? 1
})
