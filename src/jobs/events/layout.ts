import { partitionFolder } from '../../common/partitions.js'
import { joinKey } from '../../store/store.js'
import { stampedName } from '../../table/names.js'
import type { Descriptor } from '../../table/state/entries.js'

/** How many digits of a bucket decide its partition. */
export const partitionDigits = ({ partitions }: Descriptor): number =>
  partitions.length > 0 ? 2 + 2 * partitions.length : 0

export function partitionOfBucket({ partitions }: Descriptor, bucket: string): string {
  return partitionFolder(partitions, [bucket.slice(0, 4), bucket.slice(4, 6), bucket.slice(6, 8), bucket.slice(8, 10)])
}

/** The file of a roll that holds a bucket's events. The files of one roll share a stamp, one for each partition. */
export function rollPath(descriptor: Descriptor, stampMs: number, bucket: string): string {
  return joinKey(partitionOfBucket(descriptor, bucket), stampedName(descriptor.prefix!, stampMs))
}
