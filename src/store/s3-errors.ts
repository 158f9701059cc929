import { ExportError, messageOf, OutageError } from '../common/errors.js'

/** An error with the fields that the SDK, `createClient` and `ProxyingHandler` add to it. */
export interface S3Failure extends Error {
  $metadata?: { httpStatusCode?: number }
  $response?: { headers?: Record<string, string> }
  /** The region that the server expected. */
  Region?: string
  /** The call that failed, such as `PutObject`. */
  call?: string
  /** The host and port of the proxy that it went through. */
  proxy?: string
}

const KEY_FAULTS = /InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken|CredentialsProviderError/
/** Reading needs `s3:ListBucket` too: without it, AWS answers "denied" for a key that does not exist. */
const TO_READ = 's3:GetObject and s3:ListBucket'
/** The IAM actions of the calls that need more than `s3:PutObject`. */
const ACTIONS: Record<string, string | undefined> = {
  GetObject: TO_READ,
  HeadObject: TO_READ,
  CopyObject: `s3:PutObject, ${TO_READ}`,
  DeleteObject: 's3:DeleteObject',
  DeleteObjects: 's3:DeleteObject',
  ListObjectsV2: 's3:ListBucket',
  ListMultipartUploads: 's3:ListBucketMultipartUploads',
  ListParts: 's3:ListMultipartUploadParts',
  AbortMultipartUpload: 's3:AbortMultipartUpload',
}

export function httpStatusOf(error: unknown): number | undefined {
  return (error as S3Failure).$metadata?.httpStatusCode
}

/** Says what an S3 failure at a location means for the user. `isFromCatalog` says that a catalog has given the keys and the endpoint. */
export function explainS3(error: unknown, location: string, isFromCatalog: boolean): ExportError {
  if (error instanceof ExportError) return error
  const { name, call = 'a request', proxy } = error as S3Failure
  const status = httpStatusOf(error)
  const check = (own: string): string =>
    isFromCatalog
      ? 'The catalog gave the keys and the endpoint. Correct them there, or export with --catalog-own-keys.'
      : own
  if (name === 'NoSuchBucket')
    return new ExportError(`The bucket of ${location} does not exist. Create it, or correct the name.`)
  if (KEY_FAULTS.test(name)) {
    return new ExportError(
      `S3 has no valid keys for ${location} (${name}). ${check('Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or PG2P_S3_ACCESS_KEY and PG2P_S3_SECRET_ACCESS_KEY.')}`,
    )
  }
  if (status === 401 || status === 403) {
    return new ExportError(
      `S3 denied ${call} for ${location} (${name}). Allow ${ACTIONS[call] ?? 's3:PutObject'} there. The whole policy is in docs/reference/s3.md.`,
    )
  }
  if (status === 501) {
    return new ExportError(
      `The S3 server does not implement ${call} as it was sent for ${location} (${messageOf(error)}). Upgrade the server, or choose another output.`,
    )
  }
  if (status === 409) {
    return new OutageError(
      `S3 kept reporting a conflict for ${call} on ${location} (${name}). Check that nothing else writes there, and run again.`,
    )
  }
  if (status && status < 500 && ![408, 429].includes(status) && name !== 'RequestTimeout') {
    return new ExportError(
      `S3 refused ${call} for ${location} (${name}: ${messageOf(error)}). ${check('Check --s3-endpoint and --s3-region.')}`,
    )
  }
  const advice = proxy
    ? `Check the proxy at ${proxy}, or name the server in NO_PROXY.`
    : check('Check that the server is up, and --s3-endpoint and --s3-secure.')
  return new OutageError(`Cannot reach S3 for ${location} (${messageOf(error)}). ${advice}`)
}
