import escapeRegExp from 'escape-string-regexp'

import { quoted, UsageError } from '../../common/errors.js'

/** The event types that a stream URL names. */
export interface StreamUrl {
  tenant: string
  dataCore: string
  /** A name, in which `*` stands for any characters. */
  flowType: string
  eventTypes: string[]
  /** The normal form of the URL, which is equal for all URLs that name the same stream. */
  canonical: string
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part)
  } catch {
    // a percent sign that starts no escape is part of the name
    return part
  }
}

export function parseStreamUrl(url: string): StreamUrl {
  const parts = /^https:\/\/flowcore\.io\/([^/]+)\/([^/]+)\/(?:\*|([^/]+)\/(?:\*|([^/]+)\.stream))$/.exec(url)
  const [tenant, dataCore, flowType = '*', types = '*'] = parts?.slice(1).map(part => part && decode(part)) ?? []
  const eventTypes = [
    ...new Set(
      /^\[.*]$/.test(types)
        ? types
            .slice(1, -1)
            .split(',')
            .map(name => name.trim())
        : [types],
    ),
  ].sort()
  if (!parts || eventTypes.includes('')) {
    throw new UsageError(
      `${quoted(url.replace(/\/\/[^/]*@/, '//'))} is not a stream URL. Write "https://flowcore.io/<tenant>/<data core>/" and then *, <flow type>/*, <flow type>/<event type>.stream or <flow type>/[a,b].stream, all in quotes.`,
    )
  }
  const rest =
    flowType === '*' && types === '*'
      ? '*'
      : types === '*'
        ? `${flowType}/*`
        : `${flowType}/[${eventTypes.join(',')}].stream`
  return { tenant, dataCore, flowType, eventTypes, canonical: `https://flowcore.io/${tenant}/${dataCore}/${rest}` }
}

export function matchesPattern(pattern: string, name: string): boolean {
  return new RegExp(`^${pattern.split(/\*+/).map(escapeRegExp).join('.*')}$`, 's').test(name)
}

/** Whether a pattern of `--exclude` matches an event type's label, such as `order.0/order.placed.0`, or one of its two names. */
export const isExcludedType = (label: string, patterns: string[] = []): boolean =>
  patterns.some(pattern => [label, ...label.split('/')].some(name => matchesPattern(pattern, name)))

export const isStreamUrl = (word: string): boolean => /^(https?:\/\/|flowcore\.io\/)/i.test(word)
