// Loaded into the command with --import. It kills the process before its store's write number KILL_AT or, with
// KILL_AT_CALL, before that call to a bucket. KILL_AT_STEP counts all writes to a disk and all queries together.
import { LocalStore } from '../../dist/store/local.js'
import { Bucket } from '../../dist/store/s3-bucket.js'
import { S3Store } from '../../dist/store/s3.js'

const WRITES = ['create', 'publish', 'remove', 'copy']

function killAt(left, prototypes, names) {
  for (const prototype of prototypes) {
    for (const name of names.filter(each => prototype[each])) {
      const method = prototype[name]
      prototype[name] = function (...args) {
        if (left-- === 0) process.kill(process.pid, 'SIGKILL')
        return method.apply(this, args)
      }
    }
  }
}

killAt(Number(process.env.KILL_AT), [LocalStore.prototype, S3Store.prototype], WRITES)
killAt(Number(process.env.KILL_AT_CALL), [Bucket.prototype], ['call'])
if (process.env.KILL_AT_STEP) {
  const { Client } = await import('pg')
  killAt(Number(process.env.KILL_AT_STEP), [LocalStore.prototype, Client.prototype], [...WRITES, 'put', 'query'])
}
