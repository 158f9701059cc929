// Runs the command once for each message from its parent, which spares loading the code again.
// A run ends when nothing keeps the process alive, so one that leaves a timer or a socket open hangs here too.
import { runStandalone } from '../../dist/cli/standalone.js'

const UNSETTLED = 13

process.on('message', async ({ args, env, cwd, endMark }) => {
  for (const name of Object.keys(process.env)) delete process.env[name]
  Object.assign(process.env, env)
  process.chdir(cwd)
  process.argv.splice(2, Infinity, ...args)
  let hasReturned = false
  process.once('beforeExit', () => {
    if (!hasReturned) process.exit(UNSETTLED)
    const code = process.exitCode ?? 0
    process.exitCode = undefined
    process.channel.ref()
    for (const stream of [process.stdout, process.stderr]) {
      // oclif adds these in each run
      stream.removeAllListeners('drain').removeAllListeners('error')
      stream.write(`${endMark}${code}\n`)
    }
  })
  process.channel.unref()
  await runStandalone(new URL('../..', import.meta.url), args)
  hasReturned = true
})
