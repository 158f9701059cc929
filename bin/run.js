#!/usr/bin/env node
import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

import { execute, settings } from '@oclif/core'

const root = fileURLToPath(new URL('..', import.meta.url))
const pjson = JSON.parse(readFileSync(`${root}package.json`, 'utf8'))
pjson.oclif.helpClass = './dist/cli/help.js'
settings.enableAutoTranspile = false

// The commands have the ids they have in the Flowcore CLI, where this program's name is their first word.
const words = process.argv.slice(2)
const args = words[0] === '--version' ? words : ['export-parquet', ...words.length > 0 ? words : ['--help']]
await execute({ args, loadOptions: { root, pjson } })
