import { joinKey, STATE_FOLDER } from '../../../store/store.js'
import type { TableLayout } from '../../../table/table.js'
import type { PartitionUnit } from '../options.js'
import { fileStamp, stampOf } from '../stamps.js'
import { IDS_ENDING } from './stored-ids.js'

const PARTITION_KEYS = ['year', 'month', 'day', 'hour']

/** The paths that are a dataset's own, under any partitioning. */
export function datasetPaths(name: string): TableLayout {
  return {
    isData: path => {
      const stampMs = stampOf(path)
      return !Number.isNaN(stampMs) && path.replace(/^((year|month|day|hour)=\d+\/)*/, '') === fileName(name, stampMs)
    },
    isDocument: path => path.endsWith(IDS_ENDING),
  }
}

const fileName = (name: string, stampMs: number): string => `${name}_${fileStamp(stampMs)}.parquet`

/** Where a dataset's files lie in its folder. The files of one roll share a time stamp, one for each partition. */
export class Layout {
  readonly partitionKeys: string[]
  readonly partitionDigits: number

  constructor(
    private readonly name: string,
    partitionBy: PartitionUnit | undefined,
    private readonly payloadOnly: boolean,
  ) {
    this.partitionKeys = PARTITION_KEYS.slice(0, PARTITION_KEYS.indexOf(partitionBy ?? '') + 1)
    this.partitionDigits = this.partitionKeys.length > 0 ? 2 + 2 * this.partitionKeys.length : 0
  }

  /** The file of a roll that holds a bucket's events. */
  dataPath(stampMs: number, bucket: string): string {
    const values = [bucket.slice(0, 4), bucket.slice(4, 6), bucket.slice(6, 8), bucket.slice(8, 10)]
    return [...this.partitionKeys.map((key, index) => `${key}=${values[index]}`), fileName(this.name, stampMs)].join(
      '/',
    )
  }

  /** The file that holds those events' ids: the data file itself or, when that has no `flowcore` column, one in the state. */
  idsPath(stampMs: number, bucket: string): string {
    return this.payloadOnly
      ? joinKey(STATE_FOLDER, 'ids', fileStamp(stampMs) + IDS_ENDING)
      : this.dataPath(stampMs, bucket)
  }
}
