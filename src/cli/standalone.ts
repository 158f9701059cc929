import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

import { execute, type Interfaces, settings } from '@oclif/core'

import { OF_POSTGRES } from './command-names.js'

/** Runs the package at `root` as a program of its own. */
export async function runStandalone(root: URL, words: string[]): Promise<void> {
  const pjson = JSON.parse(readFileSync(new URL('package.json', root), 'utf8')) as Interfaces.PJSON
  Object.assign(pjson.oclif, { bin: 'export-parquet', helpClass: './dist/cli/help.js' })
  settings.enableAutoTranspile = false

  if (words[0] === 'postgres' && ![...OF_POSTGRES, '--help', '-h'].includes(words[1] ?? '-h')) {
    const { nearCommand } = await import('./near-miss.js')
    const advice = `Did you mean "export-parquet ${nearCommand(words)}"?`
    console.error(`Error: "postgres" must be followed by one of ${OF_POSTGRES.join(', ')}. ${advice}`)
    process.exit(2)
  }
  if (words.length === 0) words = ['-h']
  const asksForHelp = words[0] === 'help'
  // oclif takes the words after a topic for a command's name, and would repeat a URL with its password
  if (asksForHelp || words.some(word => /^(--help|-h)$/.test(word))) words = words.filter(word => !/:\/\/|=/.test(word))
  // command ids start with "export-parquet", as they do in the Flowcore CLI
  const args =
    words[0] === '--version' ? words : ['export-parquet', ...(asksForHelp ? [...words.slice(1), '--help'] : words)]
  await execute({ args, loadOptions: { root: fileURLToPath(root), pjson } })
}
