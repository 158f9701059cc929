// The advice about erasures and the rules for personal data.
import { join } from 'node:path'

import {
  damage,
  DATASET,
  follow,
  MIRROR,
  move,
  moveAway,
  PROVED,
  putBack,
  remove,
  removeState,
  SYNC,
  TABLE,
  write,
} from '../support/advice.js'
import { quote, sql } from '../support/read.js'

const ROWS = /^exports.*\.parquet$/
const ERASE = 'erase exports --where "id = 1"'
const SHARDS = 'a.json b.json --run-id one --shard'
const foreignFile = ({ cwd }) =>
  sql(
    `COPY (SELECT 3::BIGINT AS id, 'c@x' AS email) TO ${quote(join(cwd, 'exports/events/events_2025-01-01T00-00-00-000Z.parquet'))}`,
  )

follow({
  'a lost record of an erasure is restored': [
    `a.json b.json ${DATASET}`,
    ERASE,
    moveAway(/\.hashes$/),
    ['a.json --resume --scan', /erased rows would come back. Restore it, or export to another output/],
    putBack,
    ['...', { rows: 0 }],
  ],
  'a lost folder with erasures is restored, or starts anew without its marker': [
    `a.json b.json ${DATASET}`,
    ERASE,
    moveAway('exports/events'),
    [`a.json ${DATASET} --scan`, /erased rows would come back. Restore it/],
    putBack,
    ['...', { rows: 0 }],
    remove('exports/events'),
    [`b.json ${DATASET}`, /erase those rows in the source and delete (\S+)\./],
    remove('$1'),
    ['...', { rows: 1 }],
  ],
  'an erasure beside a file that is gone needs --allow-missing-files, and that file stays away': [
    `a.json ${DATASET}`,
    'b.json --resume',
    moveAway(ROWS),
    [ERASE, /pass --allow-missing-files if it has been deleted for good/],
    '... --allow-missing-files',
    putBack,
    ['cat exports', /(\S+) was away while rows were erased.* Move it away/],
    moveAway('$1'),
    ['... --allow-missing-files', { rows: 1 }],
  ],
  "an erasure has another tool's file moved away": [
    `a.json b.json ${DATASET}`,
    foreignFile,
    ['erase exports --where "id IN (1, 3)"', /Rows match in "?([^\s",]+)"?,.* Move those files away/],
    moveAway('$1'),
    ['... --allow-missing-files', { rows: 1 }],
  ],
  "a late rule has another tool's file moved away": [
    `a.json ${DATASET}`,
    foreignFile,
    [
      'b.json --resume --hash-column email --keep-column email_kind --rewrite-history',
      /"?([^\s"]+)"? may hold values that a new rule names.* Move it away/,
    ],
    moveAway('$1'),
    ['...', { rows: 1 }],
    ['cat exports --where "length(email) = 64" --allow-missing-files', { rows: 2 }],
    putBack,
    ['cat exports', /was away while rows were erased or a rule was applied/],
  ],
  'a late rule for every column has the folder removed': [
    'CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE u AS SELECT 1 AS id, 2 AS v',
    MIRROR,
    'DROP TABLE t',
    [`${MIRROR} --drop-column id --rewrite-history`, /leave no column in (\S+)\. Remove that folder instead/],
    remove('$1'),
    '...',
    ['cat exports', { rows: 1 }],
  ],
  'an erasure during a run has that run given up': [
    `${SHARDS} 0/1`,
    'a.json b.json --run-id two --overwrite --shard 0/2',
    [ERASE, /stop its shards and delete (\S+) and/],
    remove('$1'),
    remove(/_runs\/000002-\w+$/),
    ['...', { rows: 1 }],
    ['verify exports --source a.json --source b.json', PROVED],
  ],
  'a run whose damaged plan is deleted keeps its erased rows out': [
    `${SHARDS} 0/1`,
    ERASE,
    damage(/_runs\/\d+\.json$/),
    ['a.json b.json --run-id two --overwrite', /(\S+) is damaged. Delete it, and run all shards again/],
    remove('$1'),
    ['...', { rows: 1 }],
  ],
  'a damaged state is deleted, and the rules and erasures are repeated': [
    `a.json b.json ${DATASET} --drop-column email --drop-column email_kind`,
    ERASE,
    damage(/_export\/\d+\.json$/),
    [
      `a.json b.json ${DATASET}`,
      /state in (\S+) is damaged.* export again with all your rules .* repeat your erasures/,
    ],
    removeState('$1'),
    ['... --drop-column email --drop-column email_kind', { rows: 0 }],
    [ERASE, { rows: 0 }],
    ['cat exports', { rows: 1 }],
  ],
  'a run after an erasure keeps its options': [
    `${SHARDS} 0/1`,
    ERASE,
    ['a.json b.json --run-id two --overwrite --drop-column v', /Keep those as they were, or export to another output/],
    ['a.json b.json --run-id two --overwrite', { rows: 1 }],
    ['a.json b.json --run-id two --drop-column v -o other', { rows: 2 }],
    ['erase other --where "id = 1"', { rows: 1 }],
  ],
  'an erasure from a renamed archive needs its old versions': [
    TABLE,
    SYNC,
    `UPDATE t SET v = 'c'`,
    SYNC,
    move('exports/table=t', 'exports/table=renamed'),
    ['erase exports/table=renamed --where "id = 1"', /Rename it to (\S+), or erase from the folder that holds both/],
    move(/^exports\/_.*\/table=t$/, '$1'),
    ['...', { rows: 1, superseded: 1 }],
  ],
  'an erasure from a renamed archive takes the folder above': [
    TABLE,
    SYNC,
    `UPDATE t SET v = 'c'`,
    SYNC,
    move('exports/table=t', 'exports/table=renamed'),
    ['erase exports/table=renamed --where "id = 1"', /erase from the folder that holds both/],
    [ERASE, { rows: 2 }],
  ],
  'an erasure by a dropped column takes another': [
    `${TABLE}; CREATE TABLE u AS TABLE t`,
    `${MIRROR} --drop-column u.v`,
    [`erase exports --where "v = 'a'"`, /Name its rows by another column/],
    [ERASE, { rows: 1 }],
    ['cat exports/public.u', { rows: 1 }],
  ],
  'an erasure from tables with other columns takes a condition for each': [
    `${TABLE}; CREATE TABLE u AS SELECT id FROM t`,
    MIRROR,
    [`erase exports --where "id = 1 AND v = 'a'"`, /Give each folder a condition of its own/],
    `erase exports/public.t --where "id = 1 AND v = 'a'"`,
    ['erase exports/public.u --where "id = 1"', { rows: 1 }],
    ['cat exports/public.t', { rows: 1 }],
  ],
  'an erasure by names that differ in case is told how to write them': [
    write('cases.json', '{"id":1,"mail":"a","Mail":"b"}\n{"id":2,"mail":"b","Mail":"a"}'),
    `cases.json ${DATASET}`,
    [`erase exports --where "mail = 'a'"`, /Write .*?"(\w+)" for "mail"/],
    [`erase exports --where "$1 = 'a'"`, { rows: 1 }],
    ['cat exports --where "id = 2"', { rows: 1 }],
  ],
  'a carried field that is ruled needs a rule for its new name': [
    [
      'document.json --records items --carry who=id --hash-column id',
      /ruled field as "(\w+)". Add a rule for that name/,
    ],
    '... --hash-column $1',
    ['cat exports --where "length(who) = 64"', { rows: 1 }],
  ],
  'a late rule for a field of the layout needs another output': [
    `a.json ${DATASET} --time-field t --partition-by day`,
    ['a.json --resume --drop-column t --rewrite-history', /cannot be dropped or hashed now. Export to another output/],
    [`a.json ${DATASET} --drop-column t -o other`, { rows: 1 }],
  ],
  'an erasure from a table that has shared its rows names their earlier column too': [
    `CREATE TABLE t (id int PRIMARY KEY, created_at timestamptz, v text) PARTITION BY LIST (id);
      CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, '2024-01-01Z', 'a'), (2, '2024-01-02Z', 'b')`,
    SYNC,
    'ALTER TABLE t DETACH PARTITION p; ALTER TABLE p RENAME v TO w',
    `${SYNC} --table p`,
    [`erase exports --where "w = 'a'"`, /Add that to the condition, with OR/],
    `erase exports --where "w = 'a' OR v = 'a'"`,
    ['cat exports --where "id = 1"', { rows: 0 }],
  ],
})
