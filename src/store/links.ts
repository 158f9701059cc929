import { lstatSync, readlinkSync } from 'node:fs'
import { isAbsolute } from 'node:path'

import { ExportError } from '../common/errors.js'
import type { Store } from './store.js'

const isLink = (path: string): boolean => Boolean(lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink())

/** Takes the path of a link that leads nowhere, and a sentence that says so. */
export type OnBrokenLink = (path: string, problem: string) => void

const refuse: OnBrokenLink = (_, problem) => {
  throw new ExportError(`${problem} Restore that, or remove the link.`)
}

/** Fails, or tells `onBroken`, if there is a link at a path where no file or folder was found. */
export function checkNoBrokenLink(path: string, onBroken: OnBrokenLink = refuse): void {
  if (isLink(path)) onBroken(path, `${path} is a link to ${readlinkSync(path)}, which is missing.`)
}

/** Fails on a symbolic link among files that are to be removed or replaced. Its target would stay, where no erasure finds it. */
export function checkNoLinks(store: Store, keys: string[]): void {
  const link = keys.map(key => store.locate(key)).find(path => isAbsolute(path) && isLink(path))
  if (link)
    throw new ExportError(
      `${link} is a link to ${readlinkSync(link)}, which would keep the old values. Move that file to the place of the link, and run again.`,
    )
}
