// Reads `--config`. Its settings become words of the command line, so that they are checked as flags are.
import { readFileSync } from 'node:fs'

import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js'
import type { Command } from '@oclif/core'
import { closest, distance } from 'fastest-levenshtein'
import { parse, YAMLParseError } from 'yaml'

import { explain, quoted, UsageError } from '../common/errors.js'

type Settings = Record<string, unknown>
type Flag = Command.Flag.Any

const DATABASE = ['DATABASE_URL', 'PGSERVICE']
/** Other environment variables that set a flag's value. Like the flag's own variable, they win over the file. */
const VARIABLES: Record<string, string[] | undefined> = {
  url: DATABASE,
  'db-host': [...DATABASE, 'POSTGRES_HOST', 'PGHOST'],
  'db-port': [...DATABASE, 'POSTGRES_PORT', 'PGPORT'],
  'db-name': [...DATABASE, 'POSTGRES_DATABASE', 'PGDATABASE'],
  'db-user': [...DATABASE, 'PG2P_DB_USER', 'POSTGRES_USERNAME', 'PGUSER'],
  's3-endpoint': ['AWS_ENDPOINT_URL_S3', 'AWS_ENDPOINT_URL'],
  's3-region': ['AWS_REGION', 'AWS_DEFAULT_REGION'],
}
const RULES = ['drop-column', 'hash-column', 'keep-column']
/** The file's values for these are added to the command line's. Replacing them would export what the file hides. */
const ADDITIVE = [...RULES, 'exclude']
/** The flags whose values can start with a table's name, and what follows that name. */
const PREFIXED = new Map([
  ...['columns', 'column-type', ...RULES].map(name => [name, '.'] as const),
  ['timestamp-column', '='],
])
/** The other flags that the file can set for one table. On the command line they apply to all tables. */
const BY_TABLE = ['where', 'partition-column', 'partition-by']

/** What a file adds to a command line. */
export interface Configured {
  words: string[]
  /** By flag, the values that add to those of the command line. */
  added: Record<string, string[]>
  /** By flag and then by table. It leaves out the flags that the command line or the environment sets. */
  byTable: Record<string, Record<string, string> | undefined>
}

export interface CommandLine {
  flags: Record<string, Flag>
  /** The name under which the file may give the arguments. */
  argument?: string
  /** The names of the flags on the command line, and that of `argument` if arguments were given. */
  given: Set<string>
}

const isSettings = (value: unknown): value is Settings =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

class ConfigFile {
  constructor(private readonly path: string) {}

  /** Reads every value as text, so that `007` and `2025-06-01` stay as they are written. */
  read(): Settings {
    try {
      const settings: unknown = parse(legacyHookDecode(readFileSync(this.path)), {
        schema: 'failsafe',
        logLevel: 'error',
      })
      return this.settings(settings || {}, 'The file')
    } catch (error) {
      if (!(error instanceof YAMLParseError)) throw explain(error, `Cannot read ${quoted(this.path)}`)
      // the rest of the message quotes the file, which may hold a password
      throw this.mistake(error.message.replace(/:?\n.*/s, ''))
    }
  }

  settings(value: unknown, what: string): Settings {
    if (isSettings(value)) return value
    throw this.mistake(`${what} must hold names with their values`)
  }

  checkKey(key: string, known: string[], where: string = ''): void {
    if (known.includes(key)) return
    const nearest = closest(key, known)
    const problem = `There is no setting ${quoted(key)}${where}.`
    throw distance(key, nearest) <= Math.max(key.length / 2, 2)
      ? this.mistake(`${problem} Did you mean ${quoted(nearest)}`, '?')
      : this.mistake(`${problem} The nearest is ${quoted(nearest)}`)
  }

  /** A flag's values. One that takes `NAME=VALUE` may have them as a mapping. */
  values(key: string, value: unknown, isMany: boolean): string[] {
    const pairs =
      isSettings(value) &&
      Object.entries(value).map(([name, each]) => (typeof each === 'string' ? `${name}=${each}` : each))
    const values = (isMany && pairs) || (isMany && Array.isArray(value) ? value : [value])
    if (values.every(each => typeof each === 'string' && each !== '')) return values as string[]
    throw this.mistake(`${quoted(key)} takes ${isMany ? 'a value or a list of them' : 'one value'}`)
  }

  words(key: string, flag: Flag, values: string[]): string[] {
    if (flag.type === 'option') return values.map(value => `--${key}=${value}`)
    if (!/^(true|false|yes|no)$/i.test(values[0])) throw this.mistake(`${quoted(key)} takes true or false`)
    return /^[ty]/i.test(values[0]) ? [`--${key}`] : flag.allowNo ? [`--no-${key}`] : []
  }

  private mistake(problem: string, end: string = '.'): UsageError {
    return new UsageError(`In ${quoted(this.path)}: ${problem}${end}`)
  }
}

/** Reads the settings of a file, apart from those that the command line or the environment already gives. */
export function readConfig(path: string, { flags, argument, given }: CommandLine): Configured {
  const file = new ConfigFile(path)
  const tableKeys =
    'columns' in flags && 'db-host' in flags ? [...PREFIXED.keys(), ...BY_TABLE].filter(key => key in flags) : []
  const known = [...Object.keys(flags).filter(key => key !== 'config'), ...(argument ? [argument] : [])]
  const isMany = (key: string): boolean =>
    key === argument || (flags[key].type === 'option' && Boolean(flags[key].multiple))
  const isOpen = (key: string): boolean =>
    !given.has(key) && ![flags[key]?.env, ...(VARIABLES[key] ?? [])].some(name => name && process.env[name])
  const lists = new Map<string, string[]>()
  const add = (key: string, values: string[]): unknown => lists.set(key, [...(lists.get(key) ?? []), ...values])
  const configured: Configured = { words: [], added: {}, byTable: {} }
  for (const [written, value] of Object.entries(file.read())) {
    const key = known.find(name => flags[name]?.aliases?.includes(written)) ?? written
    file.checkKey(key, tableKeys.length > 0 ? [...known, 'tables'] : known)
    if (key !== 'tables') add(key, file.values(key, value, isMany(key)))
    for (const [table, own] of key === 'tables' ? Object.entries(file.settings(value, '"tables"')) : []) {
      for (const [name, setting] of Object.entries(file.settings(own, `The table ${quoted(table)}`))) {
        file.checkKey(name, tableKeys, ' for a table')
        const values = file
          .values(name, setting, isMany(name))
          .flatMap(each => (name === 'columns' ? each.split(/\s*,\s*/) : each))
        if (PREFIXED.has(name))
          add(
            name,
            values.map(each => table + PREFIXED.get(name) + each),
          )
        else if (isOpen(name)) configured.byTable[name] = { ...configured.byTable[name], [table]: values[0] }
      }
    }
  }
  for (const [key, values] of lists) {
    if (ADDITIVE.includes(key)) configured.added[key] = values
    else if (isOpen(key)) configured.words.push(...(key === argument ? values : file.words(key, flags[key], values)))
  }
  return configured
}
