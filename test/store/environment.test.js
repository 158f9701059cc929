import assert from 'node:assert/strict'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { test } from 'node:test'
import { pathToFileURL } from 'node:url'

import { ROOT, run, succeeds, tempFile } from '../support/cli.js'
import { listening, standIn } from '../support/s3-stand-in.js'

const ORDERS = join(ROOT, 'examples/orders.jsonl')

/** What Compose passes for variables that are listed but not set. */
const EMPTY = Object.fromEntries(
  `ACCESS_KEY_ID SECRET_ACCESS_KEY SESSION_TOKEN PROFILE REGION DEFAULT_REGION ENDPOINT_URL DEFAULTS_MODE RETRY_MODE
  MAX_ATTEMPTS ROLE_ARN ROLE_SESSION_NAME WEB_IDENTITY_TOKEN_FILE USE_FIPS_ENDPOINT USE_DUALSTACK_ENDPOINT
  AUTH_SCHEME_PREFERENCE SDK_UA_APP_ID CONFIG_FILE SHARED_CREDENTIALS_FILE`
    .split(/\s+/)
    .map(name => [`AWS_${name}`, '']),
)

const HOST_PROGRAM = tempFile(
  `import assert from 'node:assert/strict'
  const before = { ...process.env }
  const { exportEvents } = await import(${JSON.stringify(pathToFileURL(join(ROOT, 'dist/index.js')))})
  const { rows } = await exportEvents(${JSON.stringify(ORDERS)}, { outputDir: process.argv[2] })
  assert.deepEqual({ ...process.env }, before)
  console.log(rows)`,
  'host.mjs',
)

const CALLERS = {
  async library(url, env) {
    const { code, stdout, stderr } = await run([url], { env, program: [process.execPath, HOST_PROGRAM] })
    assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: '8\n', stderr: '' })
  },
  async command(url, env) {
    assert.equal((await succeeds([ORDERS, '-o', url], { env })).rows, 8)
  },
}

for (const [caller, exportTo] of Object.entries(CALLERS)) {
  test(`the ${caller} takes empty AWS variables for unset, and reads the profile's region`, async () => {
    const place = await standIn()
    const AWS_CONFIG_FILE = tempFile('[default]\nregion = eu-north-1\n', 'config')
    await exportTo(place.url, { ...EMPTY, ...place.env, AWS_CONFIG_FILE })
    assert.match(place.requests[0].headers.authorization, /\/eu-north-1\/s3\//)
  })

  test(`the ${caller} assumes a role although the name of its session is empty`, async () => {
    const { url, env } = await standIn()
    const { AWS_ACCESS_KEY_ID: id, AWS_SECRET_ACCESS_KEY: secret, AWS_ENDPOINT_URL_S3 } = env
    let sessionName
    const sts = createServer(async (request, response) => {
      sessionName = new URLSearchParams(await text(request)).get('RoleSessionName')
      response.end(`<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
        <AccessKeyId>${id}</AccessKeyId><SecretAccessKey>${secret}</SecretAccessKey>
        </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
    })
    await exportTo(url, {
      ...EMPTY,
      AWS_ENDPOINT_URL_S3,
      AWS_ENDPOINT_URL: `http://${await listening(sts)}`,
      AWS_ROLE_ARN: 'arn:aws:iam::000000000000:role/lake',
      AWS_WEB_IDENTITY_TOKEN_FILE: tempFile('token'),
    })
    assert.match(sessionName, /^[\w-]{2,64}$/)
  })
}
