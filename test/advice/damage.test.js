// The advice about files of an output that are missing, damaged or out of place.
import { cpSync, mkdirSync, statSync, symlinkSync, unlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { after } from 'node:test'

import { purgePostgres } from '../../dist/index.js'
import {
  damage,
  DATASET,
  follow,
  MIRROR,
  move,
  moveAway,
  PROOF,
  PROVED,
  PURGE,
  PURGED,
  putBack,
  remove,
  removeState,
  RESTORE,
  SYNC,
  TABLE,
  write,
} from '../support/advice.js'
import { memoryLogger } from '../support/cli.js'
import { replay } from '../support/delta.js'
import { database } from '../support/postgres.js'
import { afterPut, LOG_ENTRY } from '../support/purge.js'
import { quote, sql } from '../support/read.js'
import { startPostgres } from '../support/servers.js'

/** A server without the transactions of other tests, for the cases that depend on which rows a mirror reads again. */
const quiet = await startPostgres({ settings: ['autovacuum = off'], hasCheapLogin: true })
after(() => quiet.close())

const DAILY = `${DATASET} --time-field t --partition-by day`
const SOURCES = 'verify exports --source a.json --source b.json'
const ROWS = /^exports.*\.parquet$/
const FIRST_ENTRY = /_delta_log\/0+\.json$/
const SHARDS = 'a.json b.json --run-id one --shard'
const flipBit = bytes => bytes.fill(bytes[10] ^ 1, 10, 11)

follow({
  'a file of another size is restored or moved away': [
    `a.json b.json ${DAILY}`,
    damage(ROWS),
    ['again.json --resume --scan --on-repeat first', /Restore it, or move it away to go on without its rows/],
    putBack,
    [SOURCES, PROVED],
    damage(ROWS),
    moveAway(ROWS),
    ['a.json b.json --resume --scan', { rows: 1 }],
  ],
  'a file that fails its checksum is restored or moved away': [
    `a.json b.json ${DAILY}`,
    damage(ROWS, flipBit),
    ['cat exports', /fails its checksum. Restore it or, in a plain folder, move it away/],
    putBack,
    ['...', { rows: 2 }],
    moveAway(ROWS),
    ['...', /pass --allow-missing-files/],
    ['... --allow-missing-files', { rows: 1 }],
  ],
  'a file that is not Parquet is moved away': [
    `a.json ${DATASET}`,
    write('exports/events/events_2025-01-01T00-00-00-000Z.parquet', 'text'),
    ['b.json --resume', /(\S+) is not a whole Parquet file.* move it away/],
    moveAway('$1'),
    ['...', { rows: 1 }],
  ],
  'a file of another kind of output is moved away': [
    TABLE,
    `${SYNC} -o archive`,
    `a.json ${DATASET}`,
    move(/^archive.*\.parquet$/, 'exports/events/events_2025-01-01T00-00-00-000Z.parquet'),
    ['b.json --resume', /(\S+) was written for another kind of output.* Move it away/],
    moveAway('$1'),
    ['...', { rows: 1 }],
    [SOURCES, PROVED],
  ],
  'a link that leads nowhere is restored, removed or left out': [
    TABLE,
    MIRROR,
    move('exports/public.t', 'disk'),
    ({ cwd }) => symlinkSync('../disk', join(cwd, 'exports/public.t')),
    moveAway('disk'),
    [MIRROR, /Restore that, or remove the link/],
    putBack,
    ['...', { rows: 0 }],
    moveAway('disk'),
    remove('exports/public.t'),
    ['...', { rows: 2 }],
    ({ cwd }) => symlinkSync('gone', join(cwd, 'logs/link.json')),
    ['logs --exclude *.xz -o other', /leave the link out with --exclude/],
    ['... --exclude link.json', { rows: 1 }],
  ],
  'a missing file of a proof is restored': [
    `a.json b.json ${DAILY}`,
    moveAway(ROWS),
    ['verify exports', /Restore it or, if it was meant to expire/],
    putBack,
    ['...', PROVED],
  ],
  'a damaged state is deleted': [
    `a.json ${DATASET}`,
    damage(/_export\/\d+\.json$/),
    [`a.json b.json ${DATASET}`, /state in (\S+) is damaged.* Delete the numbered .json files there and run again/],
    removeState('$1'),
    ['...', { rows: 1 }],
    [SOURCES, PROVED],
  ],
  ...Object.fromEntries(
    [
      ['delta', '_delta_log', FIRST_ENTRY, /is not JSON. Restore it/],
      ['iceberg', 'metadata', /metadata\/v1\.metadata\.json$/, /not the metadata of an Iceberg table. Restore it/],
    ].map(([format, log, entry, error]) => [
      `a dataset in ${format} has its log and its files restored, or is moved away`,
      [
        `a.json ${DATASET} --format ${format}`,
        damage(entry),
        ['b.json --resume', error],
        putBack,
        moveAway(ROWS),
        ['cat exports', /is missing. Restore it/],
        putBack,
        moveAway(`exports/events/${log}`),
        ['b.json --resume', /Restore it. To go on without those rows, move that folder away/],
        putBack,
        ['...', { rows: 1 }],
        [SOURCES, PROVED],
        remove(`exports/events/${log}`),
        ['b.json --resume', /The log of (\S+) has lost commits/],
        moveAway('$1'),
        [`b.json ${DATASET} --format ${format}`, { rows: 1 }],
      ],
    ]),
  ),
  'a damaged manifest of Iceberg is restored': [
    `a.json ${DATASET} --format iceberg`,
    damage(/-m0\.avro$/),
    ['cat exports', /The manifest \S+ cannot be read.* Restore it/],
    putBack,
    ['...', { rows: 1 }],
  ],
  'a mirror whose Delta log has a gap starts anew': [
    TABLE,
    MIRROR,
    'DELETE FROM t WHERE id = 1',
    MIRROR,
    remove(FIRST_ENTRY),
    [MIRROR, /is missing from (\S+)\. Restore it. A mirror or a snapshot starts anew if you delete that folder/],
    remove('$1'),
    '...',
    [PROOF, PROVED],
  ],
  ...Object.fromEntries(
    [MIRROR, 'postgres snapshot --overwrite'].map(command => [
      `a ${command.split(' ')[1]} whose Iceberg metadata is damaged starts anew`,
      [
        TABLE,
        `${command} --format iceberg`,
        damage(/\.metadata\.json$/),
        [`${command} --format iceberg`, /(\S+)\/\S+ is not the metadata.* starts anew if you delete that folder/],
        remove('$1'),
        '...',
        [PROOF, PROVED],
      ],
    ]),
  ),
  'a mirror that has lost a file is run again': [
    TABLE,
    MIRROR,
    remove(ROWS),
    ['cat exports', /or run the mirror, which copies the table again/],
    MIRROR,
    [PROOF, PROVED],
  ],
  'a snapshot with a damaged manifest is moved away': [
    TABLE,
    'postgres snapshot',
    damage(/manifest.*\.json$/),
    ['postgres snapshot --overwrite', /(\S+)\/\S+ is damaged.* Move that folder away, or choose another output/],
    moveAway('$1'),
    ['...', { rows: 2 }],
    [PROOF, PROVED],
  ],
  'a damaged list of exclusions is deleted': [
    `${TABLE}; CREATE TABLE u AS TABLE t`,
    `${SYNC} --exclude u`,
    removeState('exports/table=t/_export'),
    damage(/table=t.*exclu.*/),
    [SYNC, /(\S+) is damaged. Delete it, and run again with all of your --exclude/],
    remove('$1'),
    '... --exclude u',
    ['cat exports', { rows: 2 }],
  ],
  'a damaged record of a dropped partition is removed': [
    `CREATE TABLE t (id int, created_at timestamptz) PARTITION BY RANGE (created_at);
      CREATE TABLE p PARTITION OF t FOR VALUES FROM ('2024-01-01Z') TO ('2024-02-01Z'); INSERT INTO t VALUES (1, '2024-01-01Z')`,
    ...PURGED.slice(1),
    damage(/_purged\/partition-/),
    [RESTORE, /(\S+) is damaged. Remove it, and make that partition yourself/],
    remove('$1'),
    `CREATE TABLE p PARTITION OF t FOR VALUES FROM ('2024-01-01Z') TO ('2024-02-01Z')`,
    ['...', { rows: 1 }],
  ],
  'a run whose list of work is damaged or missing is followed by another': [
    `${SHARDS} 0/2`,
    damage(/\.work$/),
    [`${SHARDS} 1/2`, /is damaged. Start a run with another --run-id and --overwrite/],
    'a.json b.json --run-id two --overwrite --shard 0/2',
    remove(/000002-\w+\.work$/),
    [
      'a.json b.json --run-id two --overwrite --shard 1/2',
      /is missing.* Start a run with another --run-id and --overwrite/,
    ],
    ['a.json b.json --run-id three --overwrite', { rows: 2 }],
    [SOURCES, PROVED],
  ],
  ...Object.fromEntries(
    [
      ['delta', /deletion_vector.*\.bin$/],
      ['iceberg', /delete.*\.parquet$/],
    ].map(([format, marks]) => [
      `a mirror in ${format} whose marks of deleted rows are damaged has them deleted`,
      [
        async own => void (own.db = await database('', quiet.url)),
        // a small file would be written again, and get no marks
        'CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 1000) n',
        `${MIRROR} --format ${format} --deletion-vectors`,
        'DELETE FROM t WHERE id = 1',
        `${MIRROR} --format ${format}`,
        damage(marks, bytes => bytes.fill(0)),
        ['cat exports', /or delete that file and run the mirror/],
        remove(marks),
        `${MIRROR} --format ${format}`,
        [PROOF, PROVED],
      ],
    ]),
  ),
  'a state that is older than its log is deleted': [
    `a.json ${DATASET} --format delta`,
    ({ cwd }) => cpSync(join(cwd, 'exports/events/_export'), join(cwd, 'backup'), { recursive: true }),
    'b.json --resume',
    'erase exports --where "id = 2"',
    remove('exports/events/_export'),
    move('backup', 'exports/events/_export'),
    ['a.json b.json --resume', /state in (\S+) is older than the log.* delete the numbered .json files there/],
    removeState('$1'),
    ['...', { rows: 0 }],
    [SOURCES, PROVED],
  ],
  'a restore has its missing file put back': [
    ...PURGED,
    moveAway(ROWS),
    [RESTORE, /is missing. Put it back/],
    putBack,
    ['...', { rows: 2 }],
  ],
  'a purge has its missing file put back, or takes another output': [
    TABLE,
    SYNC,
    moveAway(ROWS),
    [`${PURGE} --before 1y`, /Put a missing file back, or sync the table to another output and purge from that/],
    `${SYNC} -o other`,
    ['postgres purge --from other --table t --yes --before 1y', { rows: 1 }],
    ['postgres restore --from other --table t', { rows: 1 }],
    putBack,
    ['...', { rows: 1 }],
  ],
  ...Object.fromEntries(
    [
      ['plan', /_runs\/\d+\.json$/],
      ['sample', /sample\.json$/],
      ['result', /result-0\.json$/],
    ].map(([what, file]) => [
      `a run whose ${what} is damaged deletes it and runs all shards again`,
      [
        `${SHARDS} 0/2`,
        damage(file),
        [`${SHARDS} 1/2`, /(\S+) is damaged. Delete it, and run all shards again/],
        remove('$1'),
        `${SHARDS} 0/2`,
        `${SHARDS} 1/2`,
        [SOURCES, PROVED],
      ],
    ]),
  ),
  'a damaged log of a purge is restored': [
    TABLE,
    SYNC,
    async ({ cwd, db }) => {
      // the copy is the archive as a crash during the purge would leave it
      afterPut(LOG_ENTRY, () => cpSync(join(cwd, 'exports'), join(cwd, 'crashed'), { recursive: true }))
      const options = { db: { url: db.url }, from: join(cwd, 'exports'), table: 't', before: '1y', yes: true }
      await purgePostgres(options, memoryLogger())
    },
    remove('exports'),
    move('crashed', 'exports'),
    damage(LOG_ENTRY),
    [SYNC, /not known which rows were purged. Restore it/],
    putBack,
    '...',
    [RESTORE, { rows: 2 }],
  ],
  'a dataset in Delta whose log has a gap has that entry restored': [
    `a.json ${DATASET} --format delta`,
    'b.json --resume',
    moveAway(FIRST_ENTRY),
    ['cat exports', /The entry 0 is missing from \S+ Restore it/],
    putBack,
    ['...', { rows: 2 }],
  ],
  'a partition whose stored definition is not a plain one is made by hand': [
    `CREATE TABLE t (id int, created_at timestamptz) PARTITION BY RANGE (created_at);
      CREATE TABLE p PARTITION OF t FOR VALUES FROM ('2024-01-01Z') TO ('2024-02-01Z'); INSERT INTO t VALUES (1, '2024-01-01Z')`,
    ...PURGED.slice(1),
    damage(/_purged\/partition-/, bytes => String(bytes).replace('FROM (', 'FROM (now(), ')),
    [RESTORE, /is not a plain one. Make that partition yourself/],
    `CREATE TABLE p PARTITION OF t FOR VALUES FROM ('2024-01-01Z') TO ('2024-02-01Z')`,
    ['...', { rows: 1 }],
  ],
  'a dataset with rows of another engine takes another output': [
    `a.json b.json ${DATASET} --format delta`,
    async ({ cwd }) => {
      const folder = join(cwd, 'exports/events')
      const [path] = (await replay(folder)).files.keys()
      const merged = join(folder, 'merged.parquet')
      await sql(`COPY (FROM ${quote(join(folder, path))} LIMIT 1) TO ${quote(merged)}`)
      // without statistics the log does not show that a row is gone
      const add = { path: 'merged.parquet', partitionValues: {}, size: statSync(merged).size, dataChange: false }
      const actions = [{ remove: { path, dataChange: false } }, { add }]
      writeFileSync(
        join(folder, '_delta_log/00000000000000000001.json'),
        actions.map(each => JSON.stringify(each)).join('\n'),
      )
    },
    ['compact exports', /files of another engine whose rows are not known here. Export to another output/],
    [`a.json b.json ${DATASET} --format delta -o other`, { rows: 2 }],
  ],
  'a file with a damaged footer is restored': [
    `a.json ${DATASET}`,
    damage(ROWS, bytes =>
      Buffer.from(bytes.toString('latin1').replace('"name":"flowcore"', '"nome":"flowcore"'), 'latin1'),
    ),
    // the state has a checksum of the file, which would be noticed first
    removeState(/_export$/),
    [`b.json ${DATASET}`, /has a damaged footer. Restore it/],
    putBack,
    ['...', { rows: 1 }],
  ],
  'an output or a dataset that is a link to nowhere has that restored or removed': [
    ({ cwd }) => symlinkSync('disk', join(cwd, 'exports')),
    [`a.json ${DATASET}`, /exports is a link to disk, which is missing. Restore that, or remove the link/],
    ({ cwd }) => mkdirSync(join(cwd, 'disk')),
    ({ cwd }) => symlinkSync('gone', join(cwd, 'exports/events')),
    ['...', /events is a link to gone, which is missing/],
    ({ cwd }) => unlinkSync(join(cwd, 'exports/events')),
    ['...', { rows: 1 }],
  ],
})
