import { createHash, getFips } from 'node:crypto'

import { type DeleteObjectsCommand, S3Client } from '@aws-sdk/client-s3'
import * as sdkCore from '@aws-sdk/core/client'
import { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS, NODE_REGION_CONFIG_OPTIONS } from '@smithy/core/config'

import { quoted, UsageError } from '../common/errors.js'
import { type S3Failure, httpStatusOf } from './s3-errors.js'
import { ProxyingHandler } from './s3-handler.js'

export interface S3Options {
  /** A URL or `host:port`. Requests to it are path-style. */
  endpoint?: string
  region?: string
  /** Whether an endpoint without a scheme uses TLS. Default: yes, except on loopback. */
  secure?: boolean
}

/** `credentials` gives the keys in place of the environment. The SDK calls it again as they near their `expiration`. */
export interface BucketOptions extends S3Options {
  credentials?(): Promise<StoreKeys>
}

export interface StoreKeys {
  accessKeyId: string
  secretAccessKey: string
  sessionToken?: string
  expiration?: Date
}

export interface StoreOptions {
  s3?: S3Options
  /** Promises that no other export writes the same tables, for an S3 server that cannot keep two writers apart. */
  singleWriter?: boolean
}

const DEFAULT_REGION = 'us-east-1'

/** Whether a bucket is an S3 Express directory bucket. AWS marks those by the end of the name. */
export const isDirectoryBucket = (bucket: string): boolean => bucket.endsWith('--x-s3')

/**
 * Whether to send an MD5 with each body, which Object Lock requires. S3 Express has no Object Lock and refuses MD5, and
 * Node has no MD5 under FIPS.
 */
const takesMd5 = (bucket: string): boolean => !isDirectoryBucket(bucket) && !getFips()
const md5Of = (body: Buffer | string): string => createHash('md5').update(body).digest('base64')

/** Adds an MD5 to a bulk delete. The SDK sends only a newer checksum, which older servers do not accept. */
export function withBodyMd5(command: DeleteObjectsCommand, bucket: string): DeleteObjectsCommand {
  command.middlewareStack.add(
    next => args => {
      const { headers, body } = args.request as { headers: Record<string, string>; body: string }
      if (takesMd5(bucket)) headers['content-md5'] = md5Of(body)
      return next(args)
    },
    { step: 'build' },
  )
  return command
}

function endpointUrl(endpoint: string, secure: boolean | undefined): string {
  const tls = secure ?? !/^(localhost|127\.[\d.]+|\[::1])(:|\/|$)/.test(endpoint)
  const url = /^https?:\/\//.test(endpoint) ? endpoint : `${tls ? 'https' : 'http'}://${endpoint}`
  if (!URL.canParse(url)) throw new UsageError(`--s3-endpoint takes a URL or host:port, not ${quoted(endpoint)}.`)
  return url
}

/**
 * The region to try first. The SDK falls back on the EC2 instance's region, which is of use only if the server is AWS.
 */
async function firstRegion({ region }: S3Options, isAws: boolean): Promise<string> {
  const named = (region === 'none' ? undefined : region) || process.env.AWS_REGION || process.env.AWS_DEFAULT_REGION
  if (named) return named
  const sources = {
    ...NODE_REGION_CONFIG_OPTIONS,
    // the SDK would take an empty AWS_REGION for a region, and never read the profile
    environmentVariableSelector: () => undefined,
    ...(!isAws && { default: DEFAULT_REGION }),
  }
  return (await loadConfig(sources, NODE_REGION_CONFIG_FILE_OPTIONS)().catch(() => undefined)) || DEFAULT_REGION
}

/** The region that a server names when it turns a request away for being signed for another. */
function regionIn(error: S3Failure): string | undefined {
  if (![301, 307, 400].includes(httpStatusOf(error) ?? 0)) return undefined
  return error.$response?.headers?.['x-amz-bucket-region'] || error.Region
}

/**
 * Settings that override the empty variables which the SDK would take for values. The SDK passes `clientConfig` and
 * `roleSessionName` on to its providers of credentials.
 */
function emptyVariableOverrides({ AWS_DEFAULTS_MODE, AWS_ROLE_SESSION_NAME }: NodeJS.ProcessEnv): object {
  const mode = { defaultsMode: 'legacy' }
  return {
    ...(AWS_DEFAULTS_MODE === '' && { ...mode, clientConfig: mode }),
    ...(AWS_ROLE_SESSION_NAME === '' && { roleSessionName: 'export-parquet' }),
  }
}

/** A client for one bucket, from the options and the environment. */
export function createClient(bucket: string, options: BucketOptions): S3Client {
  const { env } = process
  const { PG2P_S3_ACCESS_KEY: accessKeyId, PG2P_S3_SECRET_ACCESS_KEY: secretAccessKey } = env
  const credentials = accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey } : undefined
  const endpoint =
    options.endpoint || env.AWS_ENDPOINT_URL_S3 || env.AWS_ENDPOINT_URL || (credentials && 'localhost:9000')
  // The SDK warns that its later releases need a newer Node, which would break up JSON logs. `state` is not part of its
  // public interface, so it may go missing.
  if (sdkCore.state) sdkCore.state.warningEmitted = true
  let region = firstRegion(options, !endpoint)
  const client = new S3Client({
    ...emptyVariableOverrides(env),
    credentials: options.credentials ?? credentials,
    endpoint: endpoint && endpointUrl(endpoint, options.secure),
    forcePathStyle: Boolean(endpoint),
    region: () => region,
    maxAttempts: 5,
    cacheMiddleware: true,
    requestHandler: new ProxyingHandler(),
    // many servers refuse the SDK's own checksums
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
  })
  client.middlewareStack.add(
    (next, { commandName }) =>
      async args => {
        const { Body } = args.input as { Body?: Buffer }
        const checksum = Body && takesMd5(bucket) ? { ContentMD5: md5Of(Body) } : {}
        const send = (): ReturnType<typeof next> => next({ ...args, input: { ...args.input, ...checksum } })
        const tried = await region
        return send()
          .catch((error: S3Failure) => {
            // The SDK can follow region redirects, but it does so again for each request, and that breaks concurrent
            // ones.
            const wanted = regionIn(error)
            if (!wanted || wanted === tried) throw error
            region = Promise.resolve(wanted)
            return send()
          })
          .catch((error: S3Failure) => {
            throw Object.assign(error, { call: commandName?.replace(/Command$/, '') })
          })
      },
    { step: 'initialize', priority: 'high' },
  )
  return client
}
