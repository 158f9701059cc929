import { execFileSync } from 'node:child_process'
import { mkdirSync, readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

import { ROOT, tempFolder } from './cli.js'

const { name: NAME, dependencies } = JSON.parse(readFileSync(join(ROOT, 'package.json')))

/** What the plugin uses of the Flowcore CLI's configuration package. The token is the profile's name. */
const HOST_CONFIG = `import { Command } from '@oclif/core'
export const LOGIN_CODES = { LOGIN_SUCCESS: 1 }
export class BaseCommand extends Command {
  async init() { this.cliConfiguration = { getConfig: () => ({ login: { url: '' }, auth: { accessToken: this.argv[1] } }) } }
}
export class ValidateLogin {
  async validate(config) { return { status: config.auth.accessToken ? 1 : 2 } }
  async isExpired() {}
}`

/** A bare oclif host with the packed tarball as its plugin, and only the declared dependencies in reach. Returns its script. */
export function host() {
  const root = tempFolder()
  const place = name => {
    mkdirSync(dirname(join(root, 'node_modules', name)), { recursive: true })
    return join(root, 'node_modules', name)
  }
  const [{ files }] = JSON.parse(
    execFileSync('npm', ['pack', '--dry-run', '--json', '--ignore-scripts'], { cwd: ROOT }),
  )
  mkdirSync(join(root, 'package'))
  execFileSync('cp', ['--parents', '-t', join(root, 'package'), ...files.map(({ path }) => path)], { cwd: ROOT })
  renameSync(join(root, 'package'), place(NAME))
  for (const name of Object.keys(dependencies)) symlinkSync(join(ROOT, 'node_modules', name), place(name))
  const config = '@flowcore/cli-plugin-config'
  mkdirSync(place(config))
  writeFileSync(join(place(config), 'index.js'), HOST_CONFIG)
  writeFileSync(
    join(place(config), 'package.json'),
    JSON.stringify({ name: config, version: '2.5.0', type: 'module', exports: './index.js', oclif: {}, files: [] }),
  )
  const oclif = { bin: 'flowcore', topicSeparator: ' ', plugins: [NAME, config] }
  writeFileSync(
    join(root, 'package.json'),
    JSON.stringify({
      name: 'host',
      version: '1.0.0',
      type: 'module',
      oclif,
      dependencies: { [NAME]: '*', [config]: '*' },
    }),
  )
  writeFileSync(join(root, 'run.js'), `await (await import('@oclif/core')).execute({ dir: import.meta.url })`)
  return join(root, 'run.js')
}
