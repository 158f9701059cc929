import { execFile } from 'node:child_process'
import { closeSync, constants, openSync } from 'node:fs'
import { Socket } from 'node:net'
import { PassThrough, type Readable } from 'node:stream'
import { finished } from 'node:stream/promises'
import { promisify } from 'node:util'

import { explain } from '../common/errors.js'
import type { Producer } from './store.js'

export async function makePipe(path: string): Promise<string> {
  await promisify(execFile)('mkfifo', ['-m', '600', path]).catch(error => {
    throw explain(error, 'Streaming a snapshot to S3 needs the mkfifo program and a TMPDIR that can hold a named pipe')
  })
  return path
}

/**
 * Streams what a producer writes to a consumer, through the named pipe at `path`, which can be used again afterwards.
 * A failed producer looks like a clean end to a pipe's reader, so the stream ends only once the producer has succeeded.
 */
export async function throughPipe<T>(
  path: string,
  produce: Producer,
  consume: (body: Readable) => Promise<T>,
): Promise<T> {
  const reader = new Socket({ fd: openSync(path, constants.O_RDONLY | constants.O_NONBLOCK), writable: false })
  // A pipe with no writer reads as ended, so a second writing end is kept open until the producer has finished.
  const spareEnd = openSync(path, constants.O_WRONLY)
  const body = new PassThrough({ highWaterMark: 1 << 20 }).on('error', () => {})
  reader.pipe(body, { end: false })

  let failure: unknown
  const fail = (error: unknown): undefined => {
    failure ??= error
    body.destroy(error as Error)
    // keep draining the pipe, or the producer would block for ever
    reader.unpipe(body).resume()
    return undefined
  }
  const consumed = consume(body).catch(fail)
  const written = (): number => {
    if (failure) throw failure
    return reader.bytesRead
  }
  await produce(path, written).catch(fail)
  closeSync(spareEnd)
  await finished(reader, { writable: false }).then(() => body.end(), fail)
  const result = await consumed
  reader.destroy()
  if (failure) throw failure
  return result as T
}
