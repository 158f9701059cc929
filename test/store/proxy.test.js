import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { createServer as createTlsServer } from 'node:https'
import { connect } from 'node:net'
import { join } from 'node:path'
import { test } from 'node:test'

import { fails, ROOT, succeeds, tempFile, tempFolder } from '../support/cli.js'
import { plainly } from '../support/read.js'
import { listening, standIn } from '../support/s3-stand-in.js'

const ORDERS = join(ROOT, 'examples/orders.jsonl')
const LOGIN = 'user:pr0xy-secret'
/** Large enough for an upload in parts. */
const LARGE = tempFile(Array.from({ length: 1000 }, () => ({ text: randomBytes(10_000).toString('base64') })))

/** A proxy that wants a login. It hands plain requests to `serve`, and counts those and its tunnels. */
async function proxyTo(serve) {
  const self = { uses: 0 }
  const admits = ({ headers }) => headers['proxy-authorization'] === `Basic ${btoa(LOGIN)}` && ++self.uses
  const server = createServer((request, response) =>
    admits(request) ? serve(request, response) : response.writeHead(407).end(),
  )
  server.on('connect', (request, client) => {
    client.on('error', () => {})
    if (!admits(request)) return client.end('HTTP/1.1 407 Proxy Authentication Required\r\n\r\n')
    const upstream = connect(request.url.split(':')[1], '127.0.0.1').unref()
    client.write('HTTP/1.1 200 OK\r\n\r\n')
    client.pipe(upstream.on('error', () => client.destroy())).pipe(client)
  })
  self.host = await listening(server)
  return Object.assign(self, { url: `http://${LOGIN}@${self.host}` })
}

/** The environment that reaches a place over TLS. */
async function overTls(place) {
  const [key, cert] = ['key', 'cert'].map(name => join(tempFolder(), name))
  const request = 'req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1'
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', cert], { stdio: 'ignore' })
  const host = await listening(createTlsServer({ key: readFileSync(key), cert: readFileSync(cert) }, place.serve))
  return { ...place.env, AWS_ENDPOINT_URL_S3: `https://${host}`, NODE_EXTRA_CA_CERTS: cert }
}

for (const variable of ['HTTP_PROXY', 'HTTPS_PROXY']) {
  test(`S3 is reached through ${variable}, unless NO_PROXY names it`, async () => {
    const place = await standIn()
    const proxy = await proxyTo(place.serve)
    const env = { ...(variable === 'HTTP_PROXY' ? place.env : await overTls(place)), [variable]: proxy.url }
    const args = ['-f', 'a', '--overwrite', '-o', place.url]
    await succeeds([ORDERS, ...args], { env: { ...env, NO_PROXY: '127.0.0.1' } })
    assert.equal(proxy.uses, 0)
    await succeeds([LARGE, ...args], { env })
    assert.ok(proxy.uses > 0 && place.requests.some(({ call }) => call === 'UploadPart'))
    assert.deepEqual(await plainly(await place.local(), 'count(*)::INTEGER'), [[1000]])

    for (const [url, pattern, code] of [
      [`http://other${LOGIN}@${proxy.host}`, /proxy at 127.* wants a valid login/],
      [`http://${LOGIN}@127.0.0.1:9`, /Cannot reach S3.*Check the proxy at 127.0.0.1:9/],
      [`socks5://${LOGIN}@127.0.0.1:9`, /is not a URL such as http:/, 2],
    ]) {
      const { stderr } = await fails([ORDERS, ...args], pattern, { env: { ...env, [variable]: url }, code })
      assert.doesNotMatch(stderr, /secret/)
    }
  })
}

test("a role's keys come through the proxy while S3 is reached directly", async () => {
  const { url, env: direct } = await standIn()
  const { AWS_ACCESS_KEY_ID: id, AWS_SECRET_ACCESS_KEY: secret, AWS_ENDPOINT_URL_S3: endpoint } = direct
  const proxy = await proxyTo((_, response) =>
    response.end(`<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
      <AccessKeyId>${id}</AccessKeyId><SecretAccessKey>${secret}</SecretAccessKey>
      </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`),
  )
  const env = {
    AWS_ENDPOINT_URL_S3: endpoint,
    AWS_ENDPOINT_URL: 'http://127.0.0.1:9',
    AWS_ROLE_ARN: 'arn:aws:iam::000000000000:role/lake',
    AWS_WEB_IDENTITY_TOKEN_FILE: tempFile('token'),
    HTTP_PROXY: proxy.url,
    NO_PROXY: new URL(endpoint).host,
  }
  assert.equal((await succeeds([ORDERS, '-o', url], { env })).rows, 8)
  assert.equal(proxy.uses, 1)
})
