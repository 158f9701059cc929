/** What the library needs from its caller's logger. */
export interface BasicLogger {
  info(message: string): void
  error(message: string): void
  debug(message: string): void
  warn?(message: string): void
}

export interface Logger extends BasicLogger {
  warn(message: string): void
  /** A logger whose lines also carry these fields. */
  child(fields: Record<string, string>): Logger
}

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const
export type LogLevel = (typeof LOG_LEVELS)[number]

/** Escapes control characters, so that a name from the data cannot forge a line or steer the terminal. */
export function printable(text: string): string {
  return text.replace(/[\0-\x1F\x7F-\x9F]/g, character => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

/** Makes a full `Logger` of a caller's, which may lack `warn` and `child`. */
export function adaptLogger(basic: BasicLogger, prefix: string = ''): Logger {
  const line = (message: string): string => printable(prefix + message)
  return {
    debug: message => basic.debug(line(message)),
    info: message => basic.info(line(message)),
    warn: message => (basic.warn ? basic.warn(line(message)) : basic.info(line(`Warning: ${message}`))),
    error: message => basic.error(line(message)),
    child: ({ table }) => adaptLogger(basic, table ? `${table}: ` : prefix),
  }
}

/** Lines for a person, on stderr. On a terminal each one first clears the progress bar. */
export function plainLogger(level: LogLevel): Logger {
  const writer =
    (own: LogLevel, label: string) =>
    (message: string): void => {
      if (LOG_LEVELS.indexOf(own) < LOG_LEVELS.indexOf(level)) return
      process.stderr.write(`${process.stderr.isTTY ? '\r\x1B[2K' : ''}${label}${message}\n`)
    }
  return adaptLogger({
    debug: writer('debug', ''),
    info: writer('info', ''),
    warn: writer('warn', 'Warning: '),
    error: writer('error', 'Error: '),
  })
}

/** The logger for a call of the library. Without one from the caller, warnings and errors go to stderr. */
export function libraryLogger(basic?: BasicLogger | null): Logger {
  return basic ? adaptLogger(basic) : plainLogger('warn')
}

/** JSON lines on stderr, for the commands that run unattended. */
export async function structuredLogger(level: LogLevel): Promise<Logger> {
  const { pino } = (await import('pino')).default
  const options = {
    level,
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (name: string) => ({ level: name }) },
  }
  const logger: Logger = pino(options, process.stderr)
  return logger
}
