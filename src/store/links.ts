import { lstatSync, readlinkSync } from 'node:fs'
import { isAbsolute } from 'node:path'

import { ExportError } from '../common/errors.js'
import type { Store } from './store.js'

/** Fails on a symbolic link among files whose values must go for good, since removing it would leave the file that it names. */
export function checkNoLinks(store: Store, keys: string[]): void {
  const link = keys
    .map(key => store.locate(key))
    .find(path => isAbsolute(path) && lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink())
  if (link)
    throw new ExportError(
      `${link} is a link to ${readlinkSync(link)}, which would keep the values. Move that file to the place of the link, and run again.`,
    )
}
