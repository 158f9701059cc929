// Loaded into the command with --import. It kills the process before its store's write number KILL_AT.
import { LocalStore } from '../../dist/store/local.js'
import { S3Store } from '../../dist/store/s3.js'

let left = Number(process.env.KILL_AT)

for (const { prototype } of [LocalStore, S3Store]) {
  for (const name of ['create', 'publish', 'remove', 'copy']) {
    const method = prototype[name]
    prototype[name] = function (...args) {
      if (left-- === 0) process.kill(process.pid, 'SIGKILL')
      return method.apply(this, args)
    }
  }
}
