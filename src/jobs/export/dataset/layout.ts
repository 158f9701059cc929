import type { Footer } from '../../../parquet/footer.js'
import { joinKey, STATE_FOLDER } from '../../../store/store.js'
import type { EventColumn } from '../columns.js'
import type { PartitionUnit } from '../options.js'
import { fileStamp, stampOf } from '../run.js'

const PARTITION_KEYS = ['year', 'month', 'day', 'hour']

/** What a dataset is made of. It cannot change once there are files. */
export interface Identity {
  /** The stream URL, or `lines` for JSON Lines and the library. */
  source: string
  payloadOnly: boolean
  partitionBy?: PartitionUnit
}

export interface DatasetFooter extends Footer<EventColumn> {
  dataset: Identity
}

/** Where a dataset's files lie. The files of one roll share a time stamp, one for each partition. */
export class Layout {
  readonly partitionKeys: string[]
  readonly partitionDigits: number

  constructor(
    readonly folder: string,
    private readonly name: string,
    readonly identity: Identity,
  ) {
    this.partitionKeys = PARTITION_KEYS.slice(0, PARTITION_KEYS.indexOf(identity.partitionBy ?? '') + 1)
    this.partitionDigits = this.partitionKeys.length > 0 ? 2 + 2 * this.partitionKeys.length : 0
  }

  /** The file of a roll that holds a bucket's events. */
  dataKey(stampMs: number, bucket: string): string {
    const values = [bucket.slice(0, 4), bucket.slice(4, 6), bucket.slice(6, 8), bucket.slice(8, 10)]
    const folders = this.partitionKeys.map((key, index) => `${key}=${values[index]}`)
    return joinKey(this.folder, ...folders, `${this.name}_${fileStamp(stampMs)}.parquet`)
  }

  /** The file that holds those events' ids: the data file itself or, when that has no `flowcore` column, one in the state. */
  idsKey(stampMs: number, bucket: string): string {
    return this.identity.payloadOnly
      ? joinKey(this.folder, STATE_FOLDER, 'ids', `${fileStamp(stampMs)}.ids`)
      : this.dataKey(stampMs, bucket)
  }

  /** Whether a key is named as this dataset's data files are, under any partitioning. */
  isDataKey(key: string): boolean {
    const stampMs = stampOf(key)
    const below = key.slice(this.folder.length + 1).replace(/^((year|month|day|hour)=\d+\/)*/, '')
    return !Number.isNaN(stampMs) && below === `${this.name}_${fileStamp(stampMs)}.parquet`
  }
}
