import { BIN, MEASURED_NODE, start } from '../test/support/cli.js'
import { host } from '../test/support/host.js'
import { s3 } from '../test/support/places.js'
import { startS3 } from '../test/support/servers.js'
import { measure, peer, python, wanted } from './measure.js'

const PLACES = (process.env.PLACES ?? 'disk,S3').split(',')
const COMMANDS = { snapshotPostgres: ['postgres', 'snapshot'], syncPostgres: ['postgres', 'sync'] }
let hostScript

/** The flags for library options. */
const flagsOf = options =>
  Object.entries(options).flatMap(([option, value]) => {
    const name = option.replace(/[A-Z]/g, letter => `-${letter.toLowerCase()}`)
    return typeof value === 'boolean' ? [`--${value ? '' : 'no-'}${name}`] : [`--${name}`, value]
  })

/** A job through each of our interfaces and by its peer, on disk or, given a place, on S3. */
function contenders({ call, stream, options, peer: [name, ...peerWords], env, stdin }, place) {
  let run = 0
  const words = outputDir => [...(COMMANDS[call] ?? [stream]), ...flagsOf({ ...options, outputDir })]
  const launcher = command => folder =>
    start([], {
      program: [
        ...(stdin ? ['sh', '-c', 'cat "$0" | "$@"', stdin] : []),
        ...command(place ? `${place.url}/${run++}` : folder),
      ],
      env: { ...env, ...place?.env },
    })
  return {
    command: launcher(out => [...MEASURED_NODE, BIN, ...words(out)]),
    plugin: launcher(out => [...MEASURED_NODE, hostScript, 'export-parquet', ...words(out)]),
    library: launcher(outputDir => [
      ...MEASURED_NODE,
      peer('library.js'),
      JSON.stringify([call, ...(stream ? [stream] : []), { ...options, outputDir }]),
    ]),
    peer: launcher(out => [...(name.endsWith('.py') ? [python] : MEASURED_NODE), peer(name), ...peerWords, out]),
  }
}

/**
 * Times a shape at a tenth of its size and whole, through every interface and to every place.
 * `withInput` makes the input for a share of the size, and passes the job to `time`.
 */
export async function reportShape(title, withInput, shares = [0.1, 1]) {
  if (!wanted(title)) return
  hostScript ??= host()
  // the server keeps its objects in memory, so each shape gets a new one
  const server = PLACES.includes('S3') ? await startS3() : undefined
  try {
    for (const share of shares) {
      await withInput(share, async job => {
        for (const place of PLACES) {
          const { peer: other, ...ours } = await measure(
            contenders(job, place === 'S3' ? await s3(server.url) : undefined),
          )
          const parts = Object.entries(ours).map(
            ([name, { seconds }]) => `${name} ${seconds.toFixed(2)} s = ${(other.seconds / seconds).toFixed(2)}x`,
          )
          const peak = Math.max(...Object.values(ours).map(({ peak }) => peak))
          console.log(
            [
              `${title}${share < 1 ? ', a tenth' : ''}, to ${place}: peer ${other.seconds.toFixed(2)} s`,
              ...parts,
              `peak ${peak.toFixed(0)} MB`,
            ].join(' | '),
          )
        }
      })
    }
  } finally {
    server?.close()
  }
}
