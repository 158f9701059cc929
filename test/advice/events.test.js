// The advice about the flags and the input of an export of events.
import { rmSync } from 'node:fs'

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
import { Catalog } from '../support/catalog.js'
import { eventJson, Flowcore } from '../support/flowcore.js'
import { s3 } from '../support/places.js'
import { freePort } from '../support/servers.js'

const [catalog, flowcore, bucket, closedPort] = await Promise.all([Catalog.start(), Flowcore.start(), s3(), freePort()])
flowcore.type('f/e', { sensitiveDataEnabled: true })
flowcore.add('f/e', { n: 1 })
const STREAM = `"${flowcore.url()}"`
const CATALOG = `--catalog ${catalog.url} --warehouse lake`
const dropTable = name => () => {
  rmSync(new URL(catalog.tables.get(name).metadata.location), { recursive: true })
  catalog.tables.delete(name)
}

const ADVICE = {
  'a dataset of bare records names their fields': [
    ['a.json --resume', /name fields with --time-field, --id-field and --type-field/],
    ['... --id-field id --split', /--split needs a --type-field/],
    ['... --type-field type --partition-by day', /need a --time-field/],
    ['... --time-field t', { rows: 1 }],
  ],
  'a flag of datasets needs --resume': [
    ['a.json --id-field id --on-repeat last', /needs --resume/],
    ['... --resume', { rows: 1 }],
    ['b.json --id-field id --scan -o other', /needs --resume/],
    ['... --resume', { rows: 1 }],
  ],
  'a shard needs --run-id or --split': [
    ['a.json --shard 0/1', /needs --run-id .* or --split/],
    ['... --run-id one', { rows: 1 }],
    ['... --split --type-field type -o other', { rows: 1 }],
  ],
  'a folder goes in -o': [
    ['a.json -f out/a', /Give the folder with -o/],
    ['a.json -f a -o out', { rows: 1 }],
    ['a.json --shard 0/1 --run-id one -o out/b.parquet', /folder above it with -o, and its name with -f/],
    ['a.json --shard 0/1 --run-id one -o out -f b', { rows: 1 }],
  ],
  'a dataset goes on as it was started': [
    `a.json ${DATASET} --time-field t`,
    ['b.json --resume -p', /started without -p. Do the same/],
    ['b.json --resume --partition-by day', /started without --partition-by. Do the same/],
    ['b.json --resume --nested struct', /--nested json. Leave that option out/],
    ['b.json --resume --unix-timestamps off', /--unix-timestamps named. Leave that option out/],
    ['b.json --resume --dialect mongo', /without --dialect. Do the same/],
    ['b.json --resume --format delta', /--format parquet/],
    ['b.json --resume', { rows: 1 }],
  ],
  'a dataset is replaced by no run': [
    `a.json ${DATASET} --time-field t`,
    ['a.json --resume --overwrite', /write a whole new table with --run-id/],
    ['a.json --overwrite --run-id one --shard 0/1', /Choose another --filename/],
    ['... --filename whole', { rows: 1 }],
  ],
  'a second run needs --overwrite': [
    'a.json --shard 0/1 --run-id one',
    ['a.json b.json --shard 0/1 --run-id two', /pass --overwrite/],
    ['... --overwrite', { rows: 2 }],
  ],
  'a known id with other content needs --on-repeat': [
    `a.json ${DATASET}`,
    ['again.json --resume', /--on-repeat first or last/],
    ['... --on-repeat first', { rows: 0 }],
    '... --on-repeat last --scan',
    ['cat exports --where "v = 2"', { rows: 1 }],
  ],
  'a value of another type needs --on-conflict': [
    ...['widen', 'rescue'].flatMap(rule => [
      `a.json ${DATASET} --on-conflict fail -o ${rule}`,
      [`b.json --resume -o ${rule}`, /--on-conflict widen.*--on-conflict rescue/],
      [`... --on-conflict ${rule}`, { rows: 1 }],
      [`verify ${rule} --source a.json --source b.json`, PROVED],
    ]),
  ],
  'a chosen type that is too narrow gets the one to give': [
    ['b.json --column-type v=BIGINT', /--column-type, such as (\S+)\./],
    ['b.json --column-type v=$1', { rows: 1 }],
  ],
  'a key that looks like a ruled one needs a rule': ['hash', 'drop', 'keep'].flatMap(rule => [
    `a.json ${DATASET} --hash-column email -o ${rule}`,
    [`b.json --resume -o ${rule}`, new RegExp(`(--${rule}-column \\S+?)[ .]`)],
    ['... $1', { rows: 1 }],
  ]),
  'a carried field that a record has already takes another name': [
    ['document.json --carry id', /needs that option/],
    ['... --records items', /as in (\S+)\./],
    ['document.json --records items --carry $1', { rows: 1 }],
    ['document.json --records numbers --carry id', /Leave out --carry/],
    ['document.json --records numbers', { rows: 1 }],
  ],
  'a pretty-printed record among JSON Lines needs --records': [
    ['mixed.json', /Line 2 .* starts a pretty-printed record. For such records pass (--records \S+)/],
    ['... $1', { rows: 2 }],
    ['verify exports --source mixed.json', PROVED],
    [`mixed.json ${DATASET} --records . -o dataset`, { rows: 2 }],
  ],
  'text that is not UTF-8 needs --encoding': [
    ['latin.json', /--encoding, such as (\S+)/],
    '... --encoding $1',
    [`cat exports --where "v = 'é'"`, { rows: 1 }],
  ],
  'a name with a dot in Iceberg needs a column of JSON': [
    [`dots.json ${DATASET} --format iceberg --nested struct`, /Pass (--column-type \S+)\./],
    ['... $1', { rows: 1 }],
  ],
  'a catalog needs its flags': [
    [`a.json ${DATASET} --namespace flags`, /need --catalog/],
    [`a.json ${DATASET} ${CATALOG}`, /needs a --namespace/],
    ['... --namespace flags --format delta', /Leave out --format delta/],
    [`a.json ${DATASET} ${CATALOG} --namespace flags`, { rows: 1 }],
    [`a.json ${DATASET} ${CATALOG} --namespace flags -o other`, /Choose another --namespace/],
    [`a.json ${DATASET} ${CATALOG} --namespace second -o other`, { rows: 1 }],
  ],
  'a table keeps the format of its output': [
    TABLE,
    `${SYNC} --format delta`,
    'CREATE TABLE "a:b" AS SELECT now() AS created_at',
    [SYNC, /Pass (--format \w+), as for the others/],
    ['... $1', { rows: 1 }],
    `a.json ${DATASET} -o plain`,
    remove('plain/events/_export'),
    ['b.json --resume -o plain --format delta', /pass (--format parquet)/],
    ['b.json --resume -o plain $1', { rows: 1 }],
  ],
  'an erasure needs a condition, and --all for every row': [
    `a.json ${DATASET}`,
    ['erase exports', /where/],
    ['... --where "id > 0"', /Pass --all/],
    ['... --all', { rows: 1 }],
  ],
  'a proof takes the kind of source that its output has': [
    'a.json -f a',
    ['verify exports/a.parquet --source a.json --table t', /Leave them out/],
    ['verify exports/a.parquet --source postgres', /Give their stream URL or JSON as --source/],
    ['verify exports/a.parquet --source a.json', PROVED],
    TABLE,
    `${SYNC} -o archive`,
    ['verify archive --source a.json', /Pass (--source postgres)/],
    ['verify archive $1', PROVED],
  ],
  'a proof of a share takes the number of shards': [
    'a.json b.json --run-id one --shard 0/2',
    'a.json b.json --run-id one --shard 1/2',
    ['verify exports --source a.json --source b.json --shard 0/3', /had (\d) shards. Give --shard that number as N/],
    ['verify exports --source a.json --source b.json --shard 0/$1', PROVED],
    'compact exports',
    ['verify exports --source a.json --source b.json --shard 0/2', /Leave out --shard/],
    ['verify exports --source a.json --source b.json', PROVED],
  ],
  'a proof of a dataset whose old files expire takes -s': [
    `a.json b.json ${DATASET} --time-field t --partition-by day`,
    remove('exports/events/year=2025/month=06/day=01'),
    ['verify exports', /pass (-s \S+) or later/],
    ['... $1', PROVED],
  ],
  'a proof of a dataset whose missing file has been written again takes a new state': [
    `a.json b.json ${DATASET} --time-field t --partition-by day`,
    remove('exports/events/year=2025/month=06/day=01'),
    ['a.json b.json --resume --scan', { rows: 1 }],
    ['verify exports --source a.json --source b.json', /delete the numbered .json files in \S+ and export once more/],
    remove('exports/events/_export'),
    ['a.json b.json --resume', { rows: 0 }],
    ['...', PROVED],
  ],
  'a proof of masked events needs an export with -i': [
    `${STREAM} --once`,
    [`verify exports --source ${STREAM}`, /Export again with -i/],
    [`${STREAM} --once -i`, /without -i.* Do the same/],
    '... -o real',
    [`verify real --source ${STREAM}`, PROVED],
  ],
  'a file that is packed or passed over needs --exclude': [
    ['logs', /Unpack it, or pass --exclude/],
    ['... --exclude *.xz', { rows: 1 }],
    ['verify exports --source logs --exclude *.xz', /Name each such file as an input, or pass --exclude/],
    ['... --exclude .hidden', PROVED],
  ],
  'a port that is taken needs another': [
    [`${STREAM} -m 1 --http-port ${new URL(flowcore.origin).port}`, /Choose another --http-port/],
    [`${STREAM} -m 1 --http-port 0`, { rows: 1 }],
  ],
  'a server that is down is named by a flag': [
    [`a.json -o ${bucket.url} --s3-endpoint 127.0.0.1:${closedPort}`, /Check that the server is up, and --s3-endpoint/],
    [`a.json -o ${bucket.url} --s3-endpoint ${bucket.origin}`, { rows: 1 }],
    TABLE,
    [`postgres snapshot --db-port ${closedPort}`, /Check --db-host and --db-port/],
    [`postgres snapshot --db-port ${new URL(process.env.TEST_POSTGRES_URL).port}`, { rows: 2 }],
  ],
  'the shards of a run share their options, or another run starts': [
    'a.json b.json --run-id one --shard 0/2',
    [
      'a.json b.json --run-id one --shard 1/2 --nested struct',
      /Give all its shards the same. Or: Start a run with another --run-id and --overwrite/,
    ],
    ['a.json b.json --run-id one --shard 1/2', { rows: 2 }],
    'a.json b.json --run-id one --shard 0/2 -o other',
    ['a.json b.json --run-id two --overwrite --nested struct -o other', { rows: 2 }],
  ],
  'a run whose input has changed is followed by another': [
    'a.json b.json --run-id one --shard 0/2',
    write('a.json', '{"id":3}'),
    write('b.json', '{"id":4}'),
    ['a.json b.json --run-id one --shard 1/2', /has changed.* Start a run with another --run-id and --overwrite/],
    ['a.json b.json --run-id two --overwrite', { rows: 2 }],
    ['verify exports --source a.json --source b.json', PROVED],
  ],
  'a run keeps the format of its table': [
    'a.json --run-id one',
    ['a.json b.json --run-id two --overwrite --format delta', /or choose another output/],
    ['... -o other', { rows: 2 }],
    ['a.json b.json --run-id two --overwrite', { rows: 2 }],
  ],
  "a dataset's folder is named by -o and -f": [
    `a.json ${DATASET}`,
    ['b.json --resume -o exports/events', /give its parent with -o and its name with -f/],
    ['b.json --resume -o exports -f events', { rows: 1 }],
    ['b.json -f events', /Did you mean --resume/],
    ['... --resume', { rows: 0 }],
  ],
  'datasets of several types need --split or --filename': [
    `a.json ${DATASET} --split --type-field type`,
    [`b.json ${DATASET} --type-field type`, /Pass --split to add to those, or name a new one with --filename/],
    ['... --split', { rows: 1 }],
    ['... --filename all', { rows: 1 }],
  ],
  'a file that a dataset leaves out needs --exclude or --scan': [
    write('logs/c.json', '{"id":3}'),
    `logs ${DATASET} --exclude *.xz --exclude c.json`,
    ['logs --resume --exclude *.xz', /Pass that in --exclude again, or pass --scan once/],
    ['... --exclude c.json', { rows: 0 }],
    ['... --scan', { rows: 1 }],
    ['...', { rows: 0 }],
  ],
  'a table in a catalog has its registration restored': [
    `a.json ${DATASET} ${CATALOG} --namespace restored`,
    moveAway(/table\.json$/),
    ['b.json --resume', /names the table in its catalog. Restore it/],
    putBack,
    ['...', { rows: 1 }],
  ],
  'a dataset that was started without a catalog stays so': [
    `a.json ${DATASET} --format iceberg`,
    [
      `b.json --resume ${CATALOG} --namespace late`,
      /without --catalog. Leave that option out, or choose another output/,
    ],
    ['... --id-field id -o other', { rows: 1 }],
    ['b.json --resume', { rows: 1 }],
  ],
  'a dataset of a stream has its ids restored': [
    `${STREAM} --once -p`,
    moveAway(/_export\/ids$/),
    removeState(/_export$/),
    [`${STREAM} --once -p`, /would be repeated. Restore it, or start a new dataset/],
    ['... -o other', { rows: 1 }],
    putBack,
    [`${STREAM} --once -p`, { rows: 0 }],
  ],
  'a run does without the flags of a dataset': [
    ['a.json --run-id one --id-field id', /Leave out --id-field/],
    ['a.json --run-id one --resume', /Leave out --resume/],
    ['a.json --run-id one', { rows: 1 }],
  ],
  'a split takes a folder and no name': [
    ['a.json --split --type-field type -f a', /Leave out --filename, and give a folder with -o/],
    ['a.json --split --type-field type -o a', { rows: 1 }],
  ],
  'a rule for personal data does without --rejects': [
    ['a.json --drop-column email --rejects bad.json', /Leave it out, and correct those records/],
    ['a.json --drop-column email', { rows: 1 }],
  ],
  'a path that no document has is left out for a suggestion': [
    ['document.json --records item', /leave it out for a suggestion/],
    ['document.json -o whole', { rows: 1 }],
    ['document.json --records items', { rows: 1 }],
  ],
  'a proof of documents without records needs --exclude': [
    'document.json a.json --records items',
    ['verify exports --source document.json --source a.json', /pass --exclude for their files/],
    ['... --exclude a.json', PROVED],
  ],
  'a proof of a key that a record has twice needs --drop-column': [
    write('twice.json', '{"id":1,"v":1,"v":2}'),
    'twice.json -o first',
    ['verify first --source twice.json', /export with --drop-column if you need neither/],
    'twice.json --drop-column v',
    ['verify exports --source twice.json', { equal: true }],
  ],
  'a name in --exclude that would let a rotated file through takes a pattern': [
    write('logs/c.json.1', '{"id":3}'),
    write('logs/c.json', '{"id":4}'),
    ['logs --exclude *.xz --exclude c.json', /Add (--exclude \S+), or write/],
    ['... $1', { rows: 1 }],
    ['logs --exclude *.xz --exclude c.json', /or write (\S+) for that name alone/],
    ['logs --exclude *.xz --exclude $1 -o other', { rows: 2 }],
  ],
  'a name in --exclude that does not fit its file is spelled as the input, or stands alone': [
    ['logs --exclude *.xz --exclude old/a.json b.json', /Spell the input as it does, or give only "(\S+)"/],
    ['logs --exclude *.xz --exclude $1 b.json', { rows: 1 }],
    move('logs', 'old'),
    ['old --exclude *.xz --exclude old/a.json b.json -o other', { rows: 1 }],
  ],
  'a thousand keys that look like a ruled one take a pattern': [
    write('many.json', Array.from({ length: 1000 }, (_, n) => `{"id":${n + 2},"to":{"email_${n}":"x"}}`).join('\n')),
    `a.json ${DATASET} --hash-column email`,
    ['many.json --resume', /Name them by a pattern in --hash-column, --drop-column or --keep-column/],
    ['... --keep-column to.email_* --dry-run', { rows: 1000 }],
    ['... --drop-column to.email_*', { rows: 1000 }],
  ],
  'a DynamoDB export with a damaged manifest is copied again, or is read without its manifests': [
    write('logs/manifest-summary.json', '{"itemCount":1}'),
    ['logs --exclude *.xz --dialect dynamodb', /has no manifest-files.json. Copy it again/],
    move('logs/a.json', 'logs/data/a.json'),
    write('logs/data/a.json', '{"Item":{"n":{"N":"1"}}}'),
    write('logs/manifest-files.json', '{"itemCount":1,"dataFileS3Key":"data/a.json"}'),
    damage('logs/manifest-files.json'),
    ['...', /manifest-files.json" is not a manifest.* Copy it again, or .* with (--exclude \S+)\./],
    ['... $1 -o other', { rows: 1 }],
    putBack,
    ['...', { rows: 1 }],
  ],
  'a proof of events against an output without envelopes needs another export': [
    write('event.json', eventJson('f/e', { n: 1 })),
    write('bare.json', '{"n":1}'),
    'bare.json -f a',
    ['verify exports --source event.json', /has no envelopes. Export again/],
    'event.json -f a --overwrite',
    ['...', PROVED],
  ],
  'a table that its catalog has lost is restored, or starts anew': [
    `a.json ${DATASET} ${CATALOG} --namespace lost`,
    own => {
      own.table = catalog.tables.get('lost.events')
      catalog.tables.delete('lost.events')
    },
    ['b.json --resume', /no longer has the table .* restore the table under that name/],
    ({ table }) => catalog.tables.set('lost.events', table),
    ['...', { rows: 1 }],
    dropTable('lost.events'),
    [
      `b.json ${DATASET} ${CATALOG} --namespace lost`,
      / of (\S+)\. .* delete the files that it has left, and move that folder away/,
    ],
    moveAway('$1'),
    ['...', { rows: 1 }],
  ],
  'a table in a catalog that has lost its registration starts anew': [
    `a.json ${DATASET} ${CATALOG} --namespace anew`,
    remove(/table\.json$/),
    [`a.json ${DATASET} ${CATALOG} --namespace anew`, /drop that table with its files, and move (\S+) away/],
    dropTable('anew.events'),
    moveAway('$1'),
    ['...', { rows: 1 }],
  ],
  'a table that a URL cannot name is renamed or left out': [
    `${TABLE}; CREATE TABLE ".." AS TABLE t`,
    [`${MIRROR} ${CATALOG} --namespace dots`, /A URL cannot name the table .* Rename it, or leave it out/],
    '... --table t',
    'ALTER TABLE ".." RENAME TO u',
    ['...', { rows: 2 }],
  ],
  'a dataset whose ids do not match its files has their folder restored': [
    write('events.json', [1, 2].map(n => eventJson('f/e', { n })).join('\n')),
    'events.json --resume -p',
    moveAway(/_export\/ids$/),
    ['erase exports --where "n = 1"', /The ids in \S+ do not match .* Restore that folder/],
    putBack,
    ['...', { rows: 1 }],
  ],
}

follow(ADVICE, { ...flowcore.env, ...bucket.env })
