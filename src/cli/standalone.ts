import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

import { execute, type Interfaces, settings } from '@oclif/core'

/** Runs the package at `root` as a program of its own. */
export async function runStandalone(root: URL, words: string[]): Promise<void> {
  const pjson = JSON.parse(readFileSync(new URL('package.json', root), 'utf8')) as Interfaces.PJSON
  Object.assign(pjson.oclif, { bin: 'export-parquet', helpClass: './dist/cli/help.js' })
  settings.enableAutoTranspile = false

  if (words[0] === 'postgres' && !/^(snapshot|sync|mirror|purge|restore|--help|-h)$/.test(words[1] ?? '-h')) {
    console.error(
      'Error: "postgres" must be followed by "snapshot", "sync", "mirror", "purge" or "restore". See --help.',
    )
    process.exit(2)
  }
  const asksForHelp = words.length === 0 || words[0] === 'help'
  // oclif takes the words after a topic for a command's name, and would repeat a URL with its password
  if (asksForHelp || words.some(word => /^(--help|-h)$/.test(word))) words = words.filter(word => !/:\/\/|=/.test(word))
  // command ids start with "export-parquet", as they do in the Flowcore CLI
  const args =
    words[0] === '--version' ? words : ['export-parquet', ...(asksForHelp ? [...words.slice(1), '--help'] : words)]
  await execute({ args, loadOptions: { root: fileURLToPath(root), pjson } })
}
