// The catalog's replies, as far as an export relies on them.

export interface Tenant {
  isDedicated: boolean
  instance?: { domain?: string | null } | null
}

/** A data core, a flow type or an event type. */
export interface Resource {
  id: string
  name: string
  isDeleting?: boolean
  isTruncating?: boolean
  sensitiveDataEnabled?: boolean
}

export interface BucketPage {
  timeBuckets: string[]
  nextCursor?: number | string | null
}

/** What a reply must be, in words and as a test. */
export interface ReplySchema<T> {
  expected: string
  fits(reply: unknown): reply is T
}

const fieldsOf = (value: unknown): Record<string, unknown> => Object(value)
const isText = (value: unknown): value is string => typeof value === 'string'

export const TENANT: ReplySchema<Tenant> = {
  expected: 'a tenant with "isDedicated" and, if it has one, a valid domain',
  fits(reply): reply is Tenant {
    const { isDedicated, instance } = fieldsOf(reply)
    const domain = fieldsOf(instance).domain ?? ''
    return isDedicated === false || (isDedicated === true && isText(domain) && /^[\w.-]*(:\d+)?$/.test(domain))
  },
}

export const RESOURCES: ReplySchema<Resource[]> = {
  expected: 'a list whose items have an "id" and a "name"',
  fits: (reply): reply is Resource[] =>
    Array.isArray(reply) && reply.map(fieldsOf).every(({ id, name }) => isText(id) && isText(name)),
}

export const BUCKET_PAGE: ReplySchema<BucketPage> = {
  expected: 'a list of "timeBuckets" with an optional "nextCursor"',
  fits(reply): reply is BucketPage {
    const { timeBuckets, nextCursor } = fieldsOf(reply)
    const hasBuckets = Array.isArray(timeBuckets) && timeBuckets.every(isText)
    return hasBuckets && ['number', 'string'].includes(typeof (nextCursor ?? 0))
  },
}
