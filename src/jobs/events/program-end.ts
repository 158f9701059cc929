// The host never tells a live service that it ends, and a program may forget to. So open services watch for the end.

const SIGNALS = ['SIGINT', 'SIGTERM'] as const

/** A service that has not finished. */
export interface Unfinished {
  isLive: boolean
  done(): Promise<void>
  /** Logs that it holds events which will not be published, if it does, and says so. */
  reportLoss(): boolean
}

const unfinished = new Set<Unfinished>()

async function finishLive(): Promise<void> {
  const results = await Promise.allSettled([...unfinished].filter(({ isLive }) => isLive).map(each => each.done()))
  if (results.some(({ status }) => status === 'rejected')) process.exitCode = 1
}

function onSignal(signal: NodeJS.Signals): void {
  const isLast = process.listenerCount(signal) === 1
  // listening has replaced the signal's usual effect
  void finishLive().then(() => isLast && process.exit())
}

function onIdle(): void {
  void finishLive()
}

function onExit(): void {
  for (const service of unfinished) if (service.reportLoss()) process.exitCode ||= 1
}

export function watchForEnd(service: Unfinished, isWatching: boolean): void {
  if (isWatching) unfinished.add(service)
  else unfinished.delete(service)
  const hasLive = [...unfinished].some(({ isLive }) => isLive)
  process.off('beforeExit', onIdle).off('exit', onExit)
  for (const signal of SIGNALS) process.off(signal, onSignal)
  if (unfinished.size > 0) process.on('exit', onExit)
  if (!hasLive) return
  process.on('beforeExit', onIdle)
  for (const signal of SIGNALS) process.on(signal, onSignal)
}
