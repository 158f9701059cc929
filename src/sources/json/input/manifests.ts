// The manifests of a DynamoDB export to S3, which name its data files and count their items.
import { posix } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { Readable } from 'node:stream'

import { ExportError, quoted } from '../../../common/errors.js'
import { formatCount } from '../../../common/units.js'
import type { InputFile } from './file.js'
import type { Inputs } from './files.js'
import type { Logs } from './logs.js'

const MANIFEST = /\/manifest-(files|summary)\.(json|md5|checksum)$/

interface Counted {
  itemCount: number
  dataFileS3Key: string
}

type Parse = <T>(file: InputFile, parse: (text: string) => T) => Promise<T>

async function read<T>(file: InputFile, signal: AbortSignal, parse: (text: string) => T): Promise<T> {
  const text = String(await buffer(Readable.from(file.chunks(Buffer.allocUnsafe, signal))))
  await file.release?.()
  try {
    return parse(text.trim())
  } catch {
    throw new ExportError(
      `${file.label} is not a manifest of a DynamoDB export. Copy it again, or read the data files unchecked with --exclude 'manifest-*'.`,
    )
  }
}

/** The data files of the export in a folder. An incremental export has them beside that folder. */
async function dataFiles(folder: string, inputs: Inputs, parsed: Parse): Promise<InputFile[]> {
  const [list, summary] = await Promise.all(
    ['files', 'summary'].map(name => inputs.find(`${folder}/manifest-${name}.json`)),
  )
  const incomplete = (problem: string): ExportError =>
    new ExportError(`The DynamoDB export in ${quoted(folder)} ${problem}. Copy it again once it has finished.`)
  if (!list) throw incomplete('has no manifest-files.json')
  const entries = await parsed(list, text =>
    (text ? text.split(/\s*\n/) : [])
      .map(line => JSON.parse(line) as Counted)
      .map(({ itemCount, dataFileS3Key }) => ({ itemCount, name: posix.basename(dataFileS3Key) })),
  )
  const listed = entries.reduce((sum, { itemCount }) => sum + itemCount, 0)
  const total = summary ? await parsed(summary, text => (JSON.parse(text) as Counted).itemCount) : listed
  if (total !== listed)
    throw incomplete(`has ${formatCount(total, 'item')}, and lists the files of ${formatCount(listed)}`)
  const files: InputFile[] = []
  for (const { name, itemCount } of entries) {
    const file =
      (await inputs.find(`${folder}/data/${name}`)) ?? (await inputs.find(`${posix.dirname(folder)}/data/${name}`))
    if (!file) throw incomplete(`lacks its file ${quoted(name)}`)
    files.push(Object.assign(file, { expectedRecords: itemCount }))
  }
  return files
}

/** Some inputs with the files that their manifests name, in place of those. */
export async function withDataFiles(inputs: Inputs, logs: Logs | undefined, signal: AbortSignal): Promise<InputFile[]> {
  const parsed: Parse = (file, parse) =>
    logs?.manifest(file, () => read(file, signal, parse)) ?? read(file, signal, parse)
  const files = new Map<unknown, InputFile>()
  const folders = new Set<string>()
  for (const file of inputs.files) {
    const folder = MANIFEST.test(file.place ?? '') ? posix.dirname(file.place!) : undefined
    if (folder === undefined && !files.has(file.place)) files.set(file.place ?? file, file)
    if (folder === undefined || folders.has(folder)) continue
    folders.add(folder)
    for (const each of await dataFiles(folder, inputs, parsed)) files.set(each.place, each)
  }
  return [...files.values()]
}

export function checkCount({ label, expectedRecords }: InputFile, lines: number): void {
  if (expectedRecords === undefined || lines === expectedRecords) return
  throw new ExportError(
    `${label} has ${formatCount(lines, 'item')}, and its manifest says ${formatCount(expectedRecords)}. Copy the export again.`,
  )
}
