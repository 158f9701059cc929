import { once } from 'node:events'
import { createServer, request as send } from 'node:http'
import { buffer } from 'node:stream/consumers'

import { s3 } from './places.js'

/** The name of the S3 call that a request makes. */
function callOf({ method, headers }, key, query) {
  if (query.has('uploads')) return method === 'POST' ? 'CreateMultipartUpload' : 'ListMultipartUploads'
  if (query.has('uploadId'))
    return { PUT: 'UploadPart', POST: 'CompleteMultipartUpload', DELETE: 'AbortMultipartUpload', GET: 'ListParts' }[
      method
    ]
  if (!key) return 'ListObjectsV2'
  if (headers['x-amz-copy-source']) return 'CopyObject'
  return { PUT: 'PutObject', GET: 'GetObject', HEAD: 'HeadObject', DELETE: 'DeleteObject' }[method]
}

/** An error as S3 sends it. */
export const refusal = (status, code, { headers = {}, more = '' } = {}) => ({
  status,
  headers: { 'content-type': 'application/xml', ...headers },
  body: `<Error><Code>${code}</Code><Message>${code}</Message>${more}</Error>`,
})

/** Listens on a free loopback port, without keeping the process alive, and returns `host:port`. */
export async function listening(server) {
  server.on('connection', socket => socket.unref())
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  return `127.0.0.1:${server.address().port}`
}

/**
 * A place on the real S3 server, behind a server that can give it the behaviour of another. `answer` gets each request
 * and a function that passes it on. It returns a reply, or nothing to leave the request to the real server. A reply
 * with `cutAt` ends after that many bytes. `requests` has all that were made.
 */
export async function standIn(answer = () => {}, bucketOptions) {
  const place = await s3(undefined, bucketOptions)
  const self = { ...place, answer, requests: [] }
  self.serve = async (incoming, response) => {
    try {
      const { method, headers } = incoming
      const path = incoming.url.replace(/^http:\/\/[^/]+/, '')
      const { pathname, searchParams: query } = new URL(path, place.origin)
      const key = decodeURIComponent(pathname.replace(/^\/[^/]+\/*/, ''))
      const request = { call: callOf(incoming, key, query), key, query, headers, body: await buffer(incoming) }
      const forward = async () => {
        const outgoing = send(place.origin, { path, method, headers, agent: false }).end(request.body)
        const [reply] = await once(outgoing, 'response')
        return { status: reply.statusCode, headers: reply.headers, body: await buffer(reply) }
      }
      self.requests.push({ ...request, body: undefined })
      const reply = (await self.answer(request, forward)) ?? (await forward())
      const own = { ...reply.headers }
      for (const name of ['connection', 'transfer-encoding']) delete own[name]
      if (method !== 'HEAD') own['content-length'] = Buffer.byteLength(reply.body)
      response.writeHead(reply.status, own)
      if (reply.cutAt === undefined) response.end(reply.body)
      else response.write(reply.body.subarray(0, reply.cutAt), () => setTimeout(() => response.destroy(), 50))
    } catch {
      response.destroy()
    }
  }
  self.env = { ...place.env, AWS_ENDPOINT_URL_S3: `http://${await listening(createServer(self.serve))}` }
  return self
}
