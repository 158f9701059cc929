import type pg from 'pg'

import { ByteSink } from '../../common/byte-sink.js'
import type { Connection } from './connection.js'

const enum Message {
  data = 0x64,
  started = 0x48,
  notice = 0x4e,
  parameter = 0x53,
  notification = 0x41,
}
/** The signature, the flags and the length of the header's extension. */
const FILE_HEADER_BYTES = 19

/** Takes the rows of a binary COPY. */
export interface RowConsumer {
  /** One row, from its field count on. The bytes are gone after the call. */
  row(source: ByteSink, start: number, end: number): void
  /** A promise if the consumer is full. Reading pauses until it resolves. */
  pending(): Promise<void> | undefined
}

/**
 * Passes on rows until it meets another kind of message or an unfinished one, and returns where that starts. Rare cases
 * are handled by the caller, since V8 would compile the whole inlined decoder again on first meeting each.
 */
function takeRows(input: ByteSink, at: number, consumer: RowConsumer): number {
  const { bytes, view, length } = input
  for (let end; at + 5 <= length && (end = at + 1 + view.getUint32(at + 1)) <= length; at = end) {
    if (bytes[at] !== Message.data || view.getInt16(at + 5) < 0) break
    consumer.row(input, at + 5, end)
  }
  return at
}

/**
 * Runs a query as a binary COPY. While rows flow it reads the socket in the driver's place,
 * since the driver makes two objects of every row, which costs more than decoding it.
 */
export async function streamCopy(connection: Connection, select: string, consumer: RowConsumer): Promise<void> {
  await connection.explained(
    new Promise<void>((resolve, reject) => {
      const submit = (wire: pg.Connection): void => {
        const { stream } = wire
        const [driver] = stream.listeners('data') as ((chunk: Buffer) => void)[]
        const input = new ByteSink()
        let isFirst = true
        const fail = (error: unknown): void => {
          reject(error)
          connection.destroy()
        }

        /**
         * Consumes the complete messages. Returns true once the COPY is over and the socket is back with the driver.
         */
        const consume = (): boolean => {
          const { bytes, view, length } = input
          let at = 0
          for (let end; ; at = end) {
            if (!isFirst) at = takeRows(input, at, consumer)
            if (at + 5 > length || (end = at + 1 + view.getUint32(at + 1)) > length) break
            const type = bytes[at]
            if (type === Message.data) {
              const start = isFirst ? at + 5 + FILE_HEADER_BYTES + view.getInt32(at + 1 + FILE_HEADER_BYTES) : at + 5
              isFirst = false
              // the trailer has a field count of -1
              if (start < end && view.getInt16(start) >= 0) consumer.row(input, start, end)
            } else if (
              type !== Message.started &&
              type !== Message.notice &&
              type !== Message.parameter &&
              type !== Message.notification
            ) {
              connection.lendsChunks = false
              stream.off('data', onData).on('data', driver)
              driver(Buffer.from(bytes.subarray(at, length)))
              return true
            }
          }
          if (at > 0) bytes.copyWithin(0, at, length)
          input.length -= at
          return false
        }

        const onData = (chunk: Buffer): void => {
          try {
            input.append(chunk)
            const pending = consume() ? undefined : consumer.pending()
            if (!pending) return
            stream.pause()
            pending.then(() => stream.resume(), fail)
          } catch (error) {
            fail(error)
          }
        }
        connection.lendsChunks = true
        stream.off('data', driver).on('data', onData)
        wire.query(`COPY (${select}) TO STDOUT (FORMAT binary)`)
      }
      connection.client.query({
        submit,
        handleError: reject,
        handleCommandComplete() {},
        handleReadyForQuery: () => resolve(),
      } as pg.Submittable)
    }),
  )
}
