import { createHash, randomUUID } from 'node:crypto'
import { readlinkSync } from 'node:fs'
import { hostname } from 'node:os'

import { codeOf } from './errors.js'

/**
 * Part of a host's identity, since containers can share a host name and a volume but not see each other's processes.
 */
function pidNamespace(): string {
  try {
    return readlinkSync('/proc/self/ns/pid')
  } catch {
    return ''
  }
}

const HOST = createHash('sha256')
  .update(hostname() + pidNamespace())
  .digest('hex')
  .slice(0, 8)
const STARTED = Math.round(performance.timeOrigin).toString(36)
const TAG = /([\da-f]{8})-(\d+)-([\da-z]+)-[\da-f]{12}/

/** A unique name that also says which process made it, so that others can tell when it has been abandoned. */
export function ownTag(): string {
  return `${HOST}-${process.pid}-${STARTED}-${randomUUID().slice(-12)}`
}

/** Whether a name holds the tag of a process that ran on this host and has ended. */
export function isAbandoned(name: string): boolean {
  const [, host, pid, started] = TAG.exec(name) ?? []
  if (host !== HOST) return false
  if (Number(pid) === process.pid) return started !== STARTED
  try {
    process.kill(Number(pid), 0)
    return false
  } catch (error) {
    return codeOf(error) === 'ESRCH'
  }
}
