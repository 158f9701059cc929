import { setMaxListeners } from 'node:events'
import { constants } from 'node:os'

import { Command, Errors, type Interfaces, Parser } from '@oclif/core'

import { explain, ExportError, UsageError } from '../common/errors.js'
import { type Logger, type LogLevel, plainLogger, printable, structuredLogger } from '../monitor/logger.js'
import { noProgress, progressBars, progressLines, type ProgressView } from '../monitor/progress.js'
import type { TokenSource } from '../sources/flowcore/credentials.js'
import type { Configured } from './config.js'
import { checkUnreadVariables, unitNotes } from './flags.js'
import { nextCommand, type NextStep } from './next-step.js'
import { withoutFlagValues, withoutPasswords } from './secrets.js'

const SIGNALS = ['SIGINT', 'SIGTERM'] as const

class Interrupted extends ExportError {
  constructor(override readonly exitCode: number) {
    super('Interrupted. No unfinished file was published.')
  }
}

/** What the commands share: `--config`, logs, signals, and errors as one line. */
export abstract class BaseCommand extends Command {
  static override enableJsonFlag: boolean = true
  /** The flags that `-h` shows. */
  static usualFlags: string[] = []
  protected logger: Logger = plainLogger('info')
  private configured?: Configured
  private unitNotes: string[] = []
  private readonly interruption: AbortController = new AbortController()

  override jsonEnabled(): boolean {
    return super.jsonEnabled() || this.argv.includes('-j')
  }

  /** Aborts on the first SIGINT or SIGTERM. A second one ends the process at once, which is also safe. */
  protected get signal(): AbortSignal {
    return this.interruption.signal
  }

  /** Sets up `logger` and returns the way to show progress. Unattended commands log JSON, except on a terminal. */
  protected async startReporting(level: LogLevel, unattended: boolean): Promise<ProgressView> {
    const { isTTY } = process.stderr
    this.logger = unattended && !isTTY ? await structuredLogger(level) : plainLogger(level)
    // a service prints its summary only when it ends, and --json prints none, so the notes go to the log
    if (unattended || this.jsonEnabled()) for (const note of this.unitNotes.splice(0)) this.logger.info(note)
    if (level === 'warn' || level === 'error') return noProgress
    return isTTY ? progressBars() : progressLines(this.logger)
  }

  /** The login of the Flowcore CLI, if the command runs as its plugin. */
  protected async hostLogin(profile: string | undefined): Promise<TokenSource | undefined> {
    return this.config.bin === 'export-parquet'
      ? undefined
      : (await import('./host-login.js')).hostLogin(this.config, profile)
  }

  /** Prints the closing lines on stdout, unless `--json` takes their place. They end with what to run next. */
  protected summarize(lines: string[], next?: NextStep): void {
    const last =
      next === 'dry'
        ? ['This was a dry run, so nothing has changed. Leave out --dry-run to do it.']
        : next
          ? [`${next.purpose} with: ${nextCommand(this.config.bin, this.argv, next.words)}`]
          : []
    this.log('%s', [...this.unitNotes, ...lines, ...last].map(printable).join('\n'))
  }

  protected override async init(): Promise<void> {
    const help = this.argv.slice(0, this.endOfFlags).indexOf('-h')
    // exit code 0 would pass for a finished export
    if (help >= 0 && /^[^-]/.test(this.argv[help + 1] ?? ''))
      throw new UsageError(
        `-h shows help, and takes no value. ${'db-host' in this.ctor.flags ? "A database's host goes in --db-host." : 'Put it last.'}`,
      )
    if (help >= 0) {
      const { briefHelp } = await import('./brief-help.js')
      process.stdout.write(`${briefHelp(this.config, this.ctor as typeof BaseCommand)}\n`)
      this.exit()
    }
    checkUnreadVariables(this.ctor.flags, this.argv)
    setMaxListeners(0, this.signal)
    for (const name of SIGNALS) process.on(name, this.onSignal)
    // Compose passes an unset variable as an empty one, and the AWS SDK takes some of those for values. A command has
    // the process to itself, so unlike the library it may remove them all.
    for (const [name, value] of Object.entries(process.env))
      if (name.startsWith('AWS_') && !value) delete process.env[name]
    await super.init()
    await this.configure()
  }

  protected override async parse<F extends object, B extends object, A extends object>(
    options?: Interfaces.Input<F, B, A>,
  ): Promise<Interfaces.ParserOutput<F, B, A>> {
    const parsed = await super.parse(options)
    this.unitNotes = unitNotes(this.ctor.flags, parsed.flags)
    return parsed
  }

  /** A flag's value. If `--config` gives single tables their own, it is a map by table, with `*` for all others. */
  protected byTable<T extends string>(name: string, value: T | undefined): T | Record<string, T> | undefined {
    const own = this.configured?.byTable[name] as Record<string, T> | undefined
    return own ? { ...(value !== undefined && { '*': value }), ...own } : value
  }

  /**
   * Turns each repeatable flag into a list: splits the text of its environment variable, and adds the values from
   * `--config`.
   */
  protected withLists<T extends Record<string, unknown>>(flags: T): T {
    const lists = Object.entries(this.ctor.flags).flatMap(([name, flag]) => {
      const value = flags[name] as string | string[] | undefined
      const added = this.configured?.added[name]
      if (flag.type !== 'option' || !flag.multiple || (value ?? added) === undefined) return []
      const own =
        typeof value === 'string'
          ? value
              .split(/,(?![\d\s]*\))/)
              .map(item => item.trim())
              .filter(Boolean)
          : value
      return [[name, [...(own ?? []), ...(added ?? [])]]]
    })
    return { ...flags, ...Object.fromEntries(lists) }
  }

  protected override async catch(error: Error): Promise<void> {
    if (error instanceof Errors.ExitError) throw error
    const isUsage = error instanceof Errors.CLIError
    const { message: text, exitCode } = isUsage ? { message: this.usageMessage(error), exitCode: 2 } : explain(error)
    const message = withoutPasswords(text, this.argv)
    if (!isUsage) this.logger.debug(withoutPasswords(String(((error.cause ?? error) as Error).stack), this.argv))
    this.logger.error(message)
    if (this.jsonEnabled()) this.logJson({ error: { message } })
    process.exitCode = exitCode
  }

  protected override async finally(): Promise<void> {
    for (const name of SIGNALS) process.off(name, this.onSignal)
  }

  /** Plain JSON on one line, whatever the host's theme. */
  protected override logJson(json: unknown): void {
    process.stdout.write(`${JSON.stringify(json)}\n`)
  }

  private get endOfFlags(): number {
    return this.argv.includes('--') ? this.argv.indexOf('--') : this.argv.length
  }

  private async configure(): Promise<void> {
    const { flags } = this.ctor
    const variable = flags.config.env && process.env[flags.config.env]
    if (!variable && !this.argv.some(word => /^--config(=|$)/.test(word))) return
    // this first parse only finds `--config`, so it skips the rules between flags, which the file may yet satisfy
    const loose = Object.entries(flags).map(([name, flag]) => [
      name,
      { ...flag, dependsOn: undefined, required: false },
    ])
    const { raw, flags: values } = await Parser.parse(this.argv, { flags: Object.fromEntries(loose), strict: false })
    const argument = Object.keys(this.ctor.args).at(-1)
    const given = new Set(raw.map(token => (token.type === 'flag' ? token.flag : argument!)))
    const { readConfig } = await import('./config.js')
    this.configured = readConfig(values.config as string, { flags: flags as never, argument, given })
    this.argv = this.argv.toSpliced(this.endOfFlags, 0, ...this.configured.words)
  }

  private usageMessage({ message }: Error): string {
    const text = withoutFlagValues(withoutPasswords(message, this.argv), this.argv)
      .replace(/\s*See more help with --help/, '')
      .replace(/\s+/g, ' ')
      .trim()
      .replace(/\.$/, '')
    const advice = /^Unexpected argument/.test(text) ? ' Put a URL or a value that holds * or a space in quotes.' : ''
    return `${text}.${advice} See --help.`
  }

  private readonly onSignal = (name: (typeof SIGNALS)[number]): void => {
    const code = 128 + constants.signals[name]
    if (this.signal.aborted) process.exit(code)
    this.interruption.abort(new Interrupted(code))
  }
}
