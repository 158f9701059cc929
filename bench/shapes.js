import { BIN, MEASURED_NODE, start } from '../test/support/cli.js'
import { host } from '../test/support/host.js'
import { s3 } from '../test/support/places.js'
import { startS3 } from '../test/support/servers.js'
import { asPeer, measure, peer, prove, python, wanted } from './measure.js'

const PLACES = (process.env.PLACES ?? 'disk,S3').split(',')
const SHARES = (process.env.SHARES ?? '0.1,1').split(',').map(Number)
const COMMANDS = { snapshotPostgres: ['postgres', 'snapshot'], syncPostgres: ['postgres', 'sync'] }
let hostScript

/** Installs the plugin in its host, which must not be timed. */
export const prepareHost = () => (hostScript ??= host())

/** The flags for library options. */
export const flagsOf = options =>
  Object.entries(options).flatMap(([option, value]) => {
    const name = option.replace(/[A-Z]/g, letter => `-${letter.toLowerCase()}`)
    return typeof value === 'boolean' ? [`--${value ? '' : 'no-'}${name}`] : [`--${name}`, value]
  })

/** The programs that run some words or a call of the library, through each of our interfaces. */
export const interfaces = {
  command: words => [...MEASURED_NODE, BIN, ...words],
  plugin: words => [...MEASURED_NODE, hostScript, 'export-parquet', ...words],
  library: (_, call) => [...MEASURED_NODE, peer('library.js'), JSON.stringify(call)],
}

/** A job through each of our interfaces and by its peer, on disk or, given a place, on S3. */
function contenders(
  { call, stream, source = stream ?? 'postgres', options, peer: [name, ...peerWords], env, stdin },
  place,
) {
  let run = 0
  const environment = { env: { ...env, ...place?.env } }
  const launcher = command => folder =>
    start([], {
      program: [
        ...(stdin ? ['sh', '-c', 'cat "$0" | "$@"', stdin] : []),
        ...command(place ? `${place.url}/${++run}` : folder),
      ],
      ...environment,
    })
  const own = program =>
    Object.assign(
      launcher(outputDir =>
        program(
          [...(COMMANDS[call] ?? [stream]), ...flagsOf({ ...options, outputDir })],
          [call, ...(stream ? [stream] : []), { ...options, outputDir }],
        ),
      ),
      { prove: folder => prove(place ? `${place.url}/${run}` : folder, source, environment) },
    )
  return {
    ...Object.fromEntries(Object.entries(interfaces).map(([title, program]) => [title, own(program)])),
    baseline: process.env.BASELINE && own(words => [...MEASURED_NODE, process.env.BASELINE, ...words]),
    peer: asPeer(
      launcher(out => [...(name.endsWith('.py') ? [python] : MEASURED_NODE), peer(name), ...peerWords, out]),
    ),
  }
}

/** Prints the time of each interface, and its ratio to the peer's if there is one. */
export function reportInterfaces(title, { peer: other, ...ours }) {
  const parts = Object.entries(ours).map(
    ([name, { seconds }]) =>
      `${name} ${seconds.toFixed(2)} s${other ? ` = ${(other.seconds / seconds).toFixed(2)}x` : ''}`,
  )
  const peak = Math.max(...Object.values(ours).map(({ peak }) => peak))
  console.log(
    [`${title}${other ? `: peer ${other.seconds.toFixed(2)} s` : ''}`, ...parts, `peak ${peak.toFixed(0)} MB`].join(
      ' | ',
    ),
  )
}

/**
 * Times a shape at a tenth of its size and whole, through every interface and to every place.
 * `withInput` makes the input for a share of the size, and passes the job to `time`.
 */
export async function reportShape(title, withInput, shares = SHARES) {
  if (!wanted(title)) return
  prepareHost()
  // the server keeps its objects in memory, so each shape gets a new one
  const server = PLACES.includes('S3') ? await startS3() : undefined
  try {
    for (const share of shares) {
      await withInput(share, async job => {
        for (const place of PLACES) {
          const results = await measure(contenders(job, place === 'S3' ? await s3(server.url) : undefined))
          reportInterfaces(`${title}${share < 1 ? ', a tenth' : ''}, to ${place}`, results)
        }
      })
    }
  } finally {
    server?.close()
  }
}
