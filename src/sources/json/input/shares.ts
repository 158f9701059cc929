// Lets the shards of a backfill each read some of the input files.
import type { InputFile } from './file.js'
import type { Inputs } from './files.js'
import { withDataFiles } from './manifests.js'
import type { Reading } from './reading.js'

/** The files that an export reads, which a dialect's manifests may name. */
export async function filesOf(inputs: Inputs, { dialect }: Reading = {}, signal: AbortSignal): Promise<InputFile[]> {
  return dialect === 'dynamodb' ? withDataFiles(inputs, undefined, signal) : inputs.files
}

/** The inputs with only some of those files. */
export function shareOf(inputs: Inputs, files: InputFile[]): Inputs {
  const { passedOver, exclusions } = inputs
  return {
    files,
    passedOver,
    exclusions,
    textBytes: NaN,
    isShare: true,
    find: inputs.find.bind(inputs),
    findAnew: inputs.findAnew.bind(inputs),
    close() {},
  }
}
