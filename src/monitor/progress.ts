import { formatCount } from '../common/units.js'
import { type Logger, printable } from './logger.js'

const LINE_EVERY_MS = 5000

/** How far one piece of work has come. */
export interface Progress {
  /** `share` runs from 0 to 1, where the total is known. */
  update(rows: number, share?: number): void
  stop(): void
}

/** Starts showing the progress of a piece of work that counts `noun`s. */
export type ProgressView = (label: string, noun: string) => Progress

export const noProgress: ProgressView = () => ({ update() {}, stop() {} })

function describe(rows: number, share: number | undefined, noun: string, startedMs: number): string {
  const seconds = Math.max(performance.now() - startedMs, 1) / 1000
  const counts = `${formatCount(rows, noun)}, ${formatCount(rows / seconds)}/s`
  if (!share) return counts
  if (share >= 1) return `${counts}, writing`
  const left = Math.ceil(seconds / share - seconds)
  return `${Math.floor(share * 100)}%, ${counts}, ${left < 120 ? `${left} s` : `${Math.round(left / 60)} min`} left`
}

/** A log line every few seconds. */
export function progressLines(log: Logger): ProgressView {
  return (label, noun) => {
    const started = performance.now()
    let shown = started
    return {
      update(rows, share) {
        if (performance.now() - shown < LINE_EVERY_MS) return
        shown = performance.now()
        log.info(`${label}: ${describe(rows, share, noun, started)}`)
      },
      stop() {
        shown = Infinity
      },
    }
  }
}

/** A bar on the terminal. */
export async function progressBars(): Promise<ProgressView> {
  const {
    default: { Presets, SingleBar },
  } = await import('cli-progress')
  return (label, noun) => {
    const started = performance.now()
    const bar = new SingleBar(
      { format: '{bar} {label}: {text}', barsize: 20, clearOnComplete: true, linewrap: true },
      Presets.shades_classic,
    )
    const fitted = (text: string): object => {
      const room = Math.max((process.stderr.columns || 80) - 24, 0)
      return { label: printable(label).slice(0, Math.max(room - text.length, 0)), text: text.slice(0, room) }
    }
    bar.start(1, 0, fitted('starting'))
    return {
      update: (rows, share) =>
        void (bar.isActive && bar.update(Math.min(share ?? 0, 1), fitted(describe(rows, share, noun, started)))),
      stop: () => bar.stop(),
    }
  }
}
