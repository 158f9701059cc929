import { lstatSync, readlinkSync } from 'node:fs'
import { isAbsolute } from 'node:path'

import { ExportError } from '../common/errors.js'
import type { Store } from './store.js'

const isLink = (path: string): boolean => Boolean(lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink())

/** Fails if there is a link at a path where no file or folder was found. */
export function checkNoBrokenLink(path: string): void {
  if (isLink(path))
    throw new ExportError(
      `${path} is a link to ${readlinkSync(path)}, which is missing. Restore that, or remove the link.`,
    )
}

/** Fails on a symbolic link among files whose values must go for good, since removing it would leave the file that it names. */
export function checkNoLinks(store: Store, keys: string[]): void {
  const link = keys.map(key => store.locate(key)).find(path => isAbsolute(path) && isLink(path))
  if (link)
    throw new ExportError(
      `${link} is a link to ${readlinkSync(link)}, which would keep the values. Move that file to the place of the link, and run again.`,
    )
}
