import { Flags, type Interfaces } from '@oclif/core'

import { quoted, UsageError } from '../common/errors.js'
import { LOG_LEVELS, type LogLevel } from '../monitor/logger.js'
import { COMPRESSIONS } from '../run/files.js'
import type { RuntimeOptions } from '../run/runtime.js'
import type { RedactionOptions } from '../schema/redactions.js'
import { CATALOG_TYPES, FORMAT_NAMES, type FormatOptions } from '../table/formats/options.js'
import { NEW_COLUMNS } from '../table/state/entries.js'

/** `LOG_LEVEL` is often set for other programs too, so their names for the levels are accepted. */
function logLevel(text: string): LogLevel {
  const name = text
    .toLowerCase()
    .replace(/^warning$/, 'warn')
    .replace(/^trace$/, 'debug')
    .replace(/^fatal$/, 'error')
  const level = LOG_LEVELS.find(each => each === name)
  if (!level) throw new UsageError(`The log level is one of ${LOG_LEVELS.join(', ')}, not ${quoted(text)}.`)
  return level
}

export const MANY = { multiple: true, multipleNonGreedy: true } as const

/** For flags that take a length of time, where `m` is minutes, and for those that take a moment or an age, where it is months. */
export const DURATION = { helpValue: '<duration>' }
export const TIME = { helpValue: '<time>' }

/** Says what the unit `m` was taken for, in each value that has it. */
export function unitNotes(flags: Interfaces.FlagInput, values: Record<string, unknown>): string[] {
  return Object.entries(flags).flatMap(([name, flag]) => {
    const [value, kind] = [String(values[name]), flag.type === 'option' && flag.helpValue]
    const meaning =
      kind === DURATION.helpValue ? 'minutes. Months are mo' : kind === TIME.helpValue && 'months. Minutes are min'
    return meaning && /\d\s*m(?![a-z])/.test(value) ? `The m in --${name} ${value} was taken for ${meaning}.` : []
  })
}

/** A shared flag with the words or the default that one command has for it. */
export const adapted = <Flag extends object>(flag: Flag, own: { summary?: string; [name: string]: unknown }): Flag => ({
  ...flag,
  ...own,
})

/** The flags of every command. */
export const baseFlags = {
  json: Flags.boolean({ char: 'j', helpGroup: 'GLOBAL', summary: 'Print the result as JSON on stdout.' }),
  config: Flags.string({ helpValue: '<file>', summary: 'A YAML or JSON file with values for any of these flags.' }),
  'log-level': Flags.custom<LogLevel>({
    env: 'LOG_LEVEL',
    default: 'info',
    helpValue: LOG_LEVELS.join('|'),
    summary: 'How much to log on stderr.',
    parse: async text => logLevel(text),
  })(),
  's3-endpoint': Flags.string({
    helpGroup: 'S3',
    env: 'EXPORT_S3_ENDPOINT',
    summary: 'A URL or host:port. Default: AWS, or localhost:9000 with PG2P_S3_* keys.',
  }),
  's3-region': Flags.string({
    helpGroup: 'S3',
    env: 'EXPORT_S3_REGION',
    summary: 'The region to try first. Default, or with "none": AWS_REGION, the AWS profile, us-east-1.',
  }),
  's3-secure': Flags.option({
    helpGroup: 'S3',
    env: 'EXPORT_S3_SECURE',
    options: ['true', 'false'] as const,
    summary: 'Use TLS. Default: true, except on loopback.',
  })(),
}

export const singleWriterFlag = Flags.boolean({
  helpGroup: 'S3',
  summary: 'Promise that no other export writes these tables, for a server without If-None-Match.',
})

const catalogFlags = {
  catalog: Flags.string({
    helpGroup: 'CATALOG',
    helpValue: '<url>',
    summary:
      'Keep Iceberg tables in this REST catalog. Its login is EXPORT_CATALOG_TOKEN, or EXPORT_CATALOG_CLIENT_ID and EXPORT_CATALOG_CLIENT_SECRET.',
  }),
  namespace: Flags.string({
    helpGroup: 'CATALOG',
    summary: 'The namespace of the tables. It is created if it is missing.',
  }),
  warehouse: Flags.string({ helpGroup: 'CATALOG', summary: 'The warehouse, in a catalog that has several.' }),
  'catalog-prefix': Flags.string({
    helpGroup: 'CATALOG',
    summary: `The prefix of its routes, if the catalog's configuration gives none.`,
  }),
  'catalog-type': Flags.option({
    helpGroup: 'CATALOG',
    options: CATALOG_TYPES,
    summary: 'glue logs in with AWS keys, and has names in lower case. Default: by the URL.',
  })(),
  'catalog-token-url': Flags.string({
    helpGroup: 'CATALOG',
    helpValue: '<url>',
    summary: `Where a client gets its tokens. Default: the catalog's own route.`,
  }),
  'catalog-scope': Flags.string({ helpGroup: 'CATALOG', summary: 'The scope of those tokens. Default: catalog.' }),
  'catalog-own-keys': Flags.boolean({
    helpGroup: 'CATALOG',
    summary: 'Reach the tables with your own S3 keys, and ask the catalog for none.',
  }),
}

/** The flags of every export. */
export const commonFlags = {
  ...baseFlags,
  'single-writer': singleWriterFlag,
  'output-dir': Flags.string({
    char: 'o',
    aliases: ['outputDir'],
    helpValue: '<path>',
    default: './exports',
    summary: 'A folder or s3://bucket/prefix.',
  }),
  format: Flags.option({
    options: FORMAT_NAMES,
    summary: 'Write plain folders, or Delta Lake or Iceberg tables. Default: parquet.',
  })(),
  retain: Flags.string({
    ...DURATION,
    summary: 'How long a Delta or Iceberg table keeps the files that have left it. Default: 7d.',
  }),
  ...catalogFlags,
  compression: Flags.option({ options: COMPRESSIONS, summary: 'Default: snappy.' })(),
  'column-type': Flags.string({
    ...MANY,
    helpValue: 'NAME=TYPE',
    summary: 'Give a column this type. A value that the type cannot keep is an error.',
  }),
  'file-size-threshold': Flags.string({
    helpValue: '<size>',
    summary: 'Start a new file at about this size. Default: 128MB.',
  }),
  shard: Flags.string({ helpValue: 'I/N', summary: 'Export share I (from 0) of N of the tables.' }),
  'drop-column': Flags.string({
    ...MANY,
    helpGroup: 'PERSONAL DATA',
    helpValue: '<name>',
    summary: 'Leave out a column, or a path into nested JSON such as customer.email. * stands for any text.',
  }),
  'hash-column': Flags.string({
    ...MANY,
    helpGroup: 'PERSONAL DATA',
    helpValue: '<name>',
    summary: 'Replace its values by their HMAC-SHA-256, under the key in EXPORT_HASH_KEY.',
  }),
  'keep-column': Flags.string({
    ...MANY,
    helpGroup: 'PERSONAL DATA',
    helpValue: '<name>',
    summary: 'Export a new column as it is, though its name looks like a dropped or hashed one.',
  }),
  'rewrite-history': Flags.boolean({
    helpGroup: 'PERSONAL DATA',
    summary: 'Apply a new rule also to earlier rows of which the output may be the only copy.',
  }),
  'dry-run': Flags.boolean({ summary: 'Read the source and show what would be written, but write nothing.' }),
}

export const newColumnsFlag = Flags.option({
  options: NEW_COLUMNS,
  summary: 'Add a new column to all files, or only to later ones. Default: all.',
})()

export const httpFlags = {
  'http-port': Flags.integer({
    helpGroup: 'MONITORING',
    env: 'HTTP_PORT',
    min: 0,
    max: 65_535,
    summary: 'Serve /health, /ready and /metrics on this port.',
  }),
  'http-host': Flags.string({
    helpGroup: 'MONITORING',
    env: 'HTTP_HOST',
    default: '127.0.0.1',
    summary: 'The address to serve on.',
  }),
}

const variableOf = (flag: string): string => `EXPORT_${flag.toUpperCase().replaceAll('-', '_')}`

/** Gives each flag that has no environment variable one named after it, such as `EXPORT_FULL_CHECK`. */
export function withEnvironment<T extends Record<string, { env?: string }>>(flags: T): T {
  const named = Object.entries(flags).map(([name, flag]) => [name, { ...flag, env: flag.env ?? variableOf(name) }])
  return Object.fromEntries(named) as T
}

/** Fails if a variable asks to hold something back, and a command that has its flag would not read it. */
export function checkUnreadVariables(flags: Record<string, { env?: string }>, argv: string[]): void {
  for (const name of 'hash-column' in flags ? ['drop-column', 'hash-column', 'exclude', 'dry-run'] : ['dry-run']) {
    const isSet = !/^(false|no?|0|)$/i.test(process.env[variableOf(name)] ?? '')
    const isGiven = argv.some(word => word.split('=')[0] === `--${name}`)
    if (isSet && name in flags && !flags[name].env && !isGiven)
      throw new UsageError(`Only sync and mirror read ${variableOf(name)}. Pass --${name}, or unset that variable.`)
  }
}

export type FlagValues<T> = Omit<Interfaces.InferredFlags<T>, 'json'>

/** The values of a flag that takes `NAME=VALUE`, by name. */
export function pairsOf(pairs: string[] = [], flag: string, example: string): Record<string, string> {
  return Object.fromEntries(
    pairs.map(pair => {
      const cut = pair.lastIndexOf('=')
      if (cut < 1) throw new UsageError(`${flag}, such as ${example}, not ${quoted(pair)}.`)
      return [pair.slice(0, cut), pair.slice(cut + 1)]
    }),
  )
}

export function s3Options(flags: FlagValues<typeof baseFlags>): RuntimeOptions['s3'] {
  const { 's3-endpoint': endpoint, 's3-region': region, 's3-secure': secure } = flags
  return { endpoint, region, secure: secure ? secure === 'true' : undefined }
}

/** The library options that the common flags stand for. */
export function commonOptions(
  flags: FlagValues<typeof commonFlags>,
): RuntimeOptions &
  FormatOptions &
  RedactionOptions & { columnTypes: Record<string, string>; fileSizeThreshold?: string; shard?: string } {
  return {
    outputDir: flags['output-dir'],
    compression: flags.compression,
    format: flags.format,
    retain: flags.retain,
    catalog: flags.catalog,
    namespace: flags.namespace,
    warehouse: flags.warehouse,
    catalogPrefix: flags['catalog-prefix'],
    catalogType: flags['catalog-type'],
    catalogTokenUrl: flags['catalog-token-url'],
    catalogScope: flags['catalog-scope'],
    catalogOwnKeys: flags['catalog-own-keys'],
    columnTypes: pairsOf(flags['column-type'], '--column-type takes NAME=TYPE', 'zip=VARCHAR'),
    fileSizeThreshold: flags['file-size-threshold'],
    shard: flags.shard,
    singleWriter: flags['single-writer'],
    dropColumns: flags['drop-column'],
    hashColumns: flags['hash-column'],
    keepColumns: flags['keep-column'],
    rewriteHistory: flags['rewrite-history'],
    dryRun: flags['dry-run'],
    s3: s3Options(flags),
  }
}
