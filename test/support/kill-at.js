// Loaded into the command with --import. It kills the process before its store's write number KILL_AT or, with
// KILL_AT_CALL, before that call to a bucket.
import { LocalStore } from '../../dist/store/local.js'
import { Bucket } from '../../dist/store/s3-bucket.js'
import { S3Store } from '../../dist/store/s3.js'

function killAt(left, prototypes, names) {
  for (const prototype of prototypes) {
    for (const name of names) {
      const method = prototype[name]
      prototype[name] = function (...args) {
        if (left-- === 0) process.kill(process.pid, 'SIGKILL')
        return method.apply(this, args)
      }
    }
  }
}

killAt(Number(process.env.KILL_AT), [LocalStore.prototype, S3Store.prototype], ['create', 'publish', 'remove', 'copy'])
killAt(Number(process.env.KILL_AT_CALL), [Bucket.prototype], ['call'])
