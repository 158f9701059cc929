#!/usr/bin/env node
import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

import { execute, settings } from '@oclif/core'

const root = fileURLToPath(new URL('..', import.meta.url))
const pjson = JSON.parse(readFileSync(`${root}package.json`, 'utf8'))
Object.assign(pjson.oclif, { bin: 'export-parquet', helpClass: './dist/cli/help.js' })
settings.enableAutoTranspile = false

// The commands have the ids they have in the Flowcore CLI, where this program's name is their first word.
const words = process.argv.slice(2)
if (words[0] === 'postgres' && !/^(snapshot|sync|--help|-h)$/.test(words[1] ?? '-h')) {
  console.error('Error: "postgres" must be followed by "snapshot" or "sync". See --help.')
  process.exit(2)
}
const asksForHelp = words.length === 0 || words[0] === 'help'
const args =
  words[0] === '--version' ? words : ['export-parquet', ...(asksForHelp ? [...words.slice(1), '--help'] : words)]
await execute({ args, loadOptions: { root, pjson } })
