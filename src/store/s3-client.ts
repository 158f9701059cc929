import { S3Client } from '@aws-sdk/client-s3'

import { ExportError, messageOf, OutageError, quoted, UsageError } from '../common/errors.js'

export interface S3Options {
  /** A URL or `host:port`. Requests to it are path-style. */
  endpoint?: string
  region?: string
  /** Whether an endpoint without a scheme uses TLS. Default: yes, except on loopback. */
  secure?: boolean
}

const KEY_FAULTS = /InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken|CredentialsProviderError/

function endpointUrl(endpoint: string, secure: boolean | undefined): string {
  const tls = secure ?? !/^(localhost|127\.[\d.]+|\[::1])(:|\/|$)/.test(endpoint)
  const url = /^https?:\/\//.test(endpoint) ? endpoint : `${tls ? 'https' : 'http'}://${endpoint}`
  if (!URL.canParse(url)) throw new UsageError(`--s3-endpoint takes a URL or host:port, not ${quoted(endpoint)}.`)
  return url
}

/** A client for the options and the environment. */
export function createClient(options: S3Options): S3Client {
  const { env } = process
  const { PG2P_S3_ACCESS_KEY: accessKeyId, PG2P_S3_SECRET_ACCESS_KEY: secretAccessKey } = env
  const credentials = accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey } : undefined
  const endpoint =
    options.endpoint ?? env.AWS_ENDPOINT_URL_S3 ?? env.AWS_ENDPOINT_URL ?? (credentials && 'localhost:9000')
  // the pinned release supports Node 20, and its notice about later releases would break up JSON logs
  env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true'
  return new S3Client({
    credentials,
    endpoint: endpoint && endpointUrl(endpoint, options.secure),
    forcePathStyle: Boolean(endpoint),
    region:
      (options.region === 'none' ? undefined : options.region) ??
      env.AWS_REGION ??
      env.AWS_DEFAULT_REGION ??
      'us-east-1',
    followRegionRedirects: true,
    maxAttempts: 5,
    cacheMiddleware: true,
    requestHandler: { connectionTimeout: 10_000, socketTimeout: 120_000 },
    // the signature already covers each body's SHA-256, and many servers refuse the extra checksums
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
  })
}

export function statusOf(error: unknown): number | undefined {
  return (error as { $metadata?: { httpStatusCode?: number } }).$metadata?.httpStatusCode
}

/** Says what an S3 failure at a location means for the user. */
export function explainS3(error: unknown, location: string): ExportError {
  if (error instanceof ExportError) return error
  const { name } = error as Error
  const status = statusOf(error)
  if (name === 'NoSuchBucket')
    return new ExportError(`The bucket of ${location} does not exist. Create it, or correct the name.`)
  if (KEY_FAULTS.test(name)) {
    return new ExportError(
      `S3 has no valid keys for ${location} (${name}). Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or PG2P_S3_ACCESS_KEY and PG2P_S3_SECRET_ACCESS_KEY.`,
    )
  }
  if (status === 401 || status === 403) {
    return new ExportError(
      `S3 denied access to ${location} (${name}). The keys must be allowed to list, read, write and delete there, and to list and abort multipart uploads.`,
    )
  }
  if (status && status < 500 && ![408, 409, 429].includes(status) && name !== 'RequestTimeout') {
    return new ExportError(
      `S3 refused a request for ${location} (${name}: ${messageOf(error)}). Check --s3-endpoint and --s3-region.`,
    )
  }
  return new OutageError(
    `Cannot reach S3 for ${location} (${messageOf(error)}). Check that the server is up, and --s3-endpoint and --s3-secure.`,
  )
}
