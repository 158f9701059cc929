// What the samples in test/formats were made from.
import { succeeds } from './cli.js'
import { eventJson, HOUR, timeId } from './flowcore.js'

/** The event with a number, on a day of its own. */
export function sampleEvent(number, payload, envelope) {
  const at = Date.UTC(2025, 5, number)
  const line = eventJson('f/e', payload, { at, eventId: timeId(at + HOUR / 2, '8000-000000000000') })
  return { ...JSON.parse(line), ...envelope }
}

export const FIRST_EVENTS = [1, 2, 3].map(n => sampleEvent(n, { n, at: 1_735_689_600, v: n < 3 ? 'text' : n }))
export const LATE_COLUMN = [4, 5, 6].map(n => sampleEvent(n, { n, late: true }))
export const FRACTION = [sampleEvent(4, { n: 4.5 })]
export const ODD_TYPES = [null, 5].map((flowType, index) => sampleEvent(4 + index, { n: 4 + index }, { flowType }))

export const TABLE = `CREATE TABLE t (id int PRIMARY KEY, v text, created_at timestamptz, updated_at timestamptz);
  INSERT INTO t VALUES (1, 'a', '2025-06-01Z', '2025-06-01Z'), (2, 'b', '2025-06-02Z', '2025-06-02Z'),
    (3, 'c', '2025-06-03Z', NULL), (4, 'gone', '2025-06-03Z', NULL);
  CREATE TABLE keyless AS SELECT id, v, created_at FROM t`
export const CHANGES = `UPDATE t SET v = 'z' WHERE id = 2; DELETE FROM t WHERE id = 4;
  ALTER TABLE t ADD tier text DEFAULT 'free'; ALTER TABLE keyless ADD tier text DEFAULT 'free';
  INSERT INTO t VALUES (5, 'e', '2025-06-05Z', '2025-06-05Z'), (6, 'f', '2025-06-06Z', '2025-06-06Z')`

/** Events of one day whose numbers and times rise in small steps, which are stored as differences. */
export const steps = (from, count, more) =>
  Array.from({ length: count }, (_, index) => from + index).map(n => {
    const at = Date.UTC(2025, 5, 1) + n * 1000
    const payload = { n, falling: 5_000_000_000 - n * 7, gaps: n % 3 ? n : null, ...more }
    return eventJson('f/e', payload, { at, eventId: timeId(at, '8000-000000000000') })
  })

/** So many days that the last files of their commit wait as hidden objects on S3. */
export const MANY_DAYS = Array.from({ length: 33 }, (_, index) => sampleEvent(4 + index, { n: 4 + index, late: true }))

/** Three runs' events, all of one day. */
export const PEOPLE = [1, 3, 5].map(first =>
  [first, first + 1].map(n => {
    const at = Date.UTC(2025, 5, 1, n)
    return eventJson('f/e', { n, name: `person ${n}` }, { at, eventId: timeId(at, '8000-000000000000') })
  }),
)

export const login = n => sampleEvent(n, { n }, { eventType: 'user:login' })

export const USERS = `CREATE TABLE users (id int PRIMARY KEY, email text, v text);
  INSERT INTO users SELECT n, 'secret' || n || '@example.com', 'v' FROM generate_series(1, 4) n;
  CREATE TABLE keyless AS SELECT 1 AS n`
export const RENAMING = `UPDATE users SET v = 'w' WHERE id = 3; ALTER TABLE users RENAME TO people`

/** The database of `3/erased`: a mirror with `--hash-column email`, from which "a" has been erased. */
export const SPELLED = `CREATE TABLE t (id text, at text, code text, email text, who text, PRIMARY KEY (id, at, code));
  INSERT INTO t VALUES ('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', '2025-06-01T12:00:00Z', '007', 'a@x', 'a'),
    ('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A12', '2025-06-01T12:00:00Z', '007', 'b@x', 'b')`

/** The database of `3/marked`: a mirror with `--deletion-vectors`, which had a cycle after each of these. */
export const MARKED = [
  'CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 100) n',
  `DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new' WHERE id = 2`,
]

/** The table of the sample of a purge. Its rows 1 to 3 are purged, and a purge of row 4 was killed before its commit. */
export const PURGED = `CREATE TABLE t (id int, created_at timestamptz, v text, PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
  CREATE TABLE p2 PARTITION OF t FOR VALUES FROM ('2024-01-03Z') TO ('2040-01-01Z');
  INSERT INTO t VALUES (5, '2024-01-05Z', 'v5'), (6, '2024-01-06Z', 'v6')`

/** Events whose columns have every type, and widen from one to the next. */
export const MIXED_PAYLOADS = [
  '{"n":1,"b":true,"d":0.1,"big":18446744073709551615,"money":12345678901234567.89,"s":"é","day":"2024-02-29","at":"2024-01-01T10:00:00.000001+01:00"}',
  '{"n":2,"d":NaN,"local":"2024-01-01T10:00:00.5","nanos":"2024-01-01T10:00:00.123456789Z","o":{"a":[1,null],"b":"x"},"none":null,"S":"twin"}',
  `{"n":3.5,"b":"mixed","s":"${'long'.repeat(99)}","list":[1,2],"a b,c.d":1,"d":-Infinity}`,
]

export const ALL_TYPES = String.raw`CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE all_types AS SELECT 1 AS id, 1::int2 AS i2, 9007199254740993 AS i8, 'NaN'::real AS f4,
  '-0'::float8 AS f8, 1.5::numeric AS num, 1e27::numeric(38,10) AS dec, true AS b, 'é' AS s, 'a'::char(2) AS c, '\x00ff'::bytea AS bytes, gen_random_uuid() AS u,
  date '0044-03-15 BC' AS day, time '23:59:59.999999' AS t, timetz '10:00+01' AS tz, timestamp '2024-01-01 00:00:00.000001' AS ts, timestamptz 'infinity' AS at,
  interval '1 mon -3 days 1 us' AS span, '{"a": 1}'::jsonb AS jb, '[1,  2]'::json AS j, inet '10.0.0.1' AS ip, 'ok'::mood AS e, 4000000000::oid AS o, 12.5::money AS m,
  int4range(1, 5) AS r, B'101' AS bits, ARRAY[[1, NULL]] AS grid, ARRAY[gen_random_uuid()] AS us, ARRAY[time '10:00'] AS times, ARRAY[localtimestamp] AS stamps;
  INSERT INTO all_types (id) VALUES (2)`

/**
 * Fills a stand-in with the source of `3/backfill`, and gives what runs one of two shards. There the run "one" is committed, the
 * record with n = 3 is erased, and the run "two" has its shard 0.
 */
export function backfillSample(flowcore) {
  for (let n = 0; n < 4; n++) flowcore.add('f/e', { n }, Date.UTC(2025, 5, 1, n))
  return (out, id, shard) =>
    succeeds([flowcore.url(), '-p', '-o', out, '--run-id', id, '--shard', `${shard}/2`, '--overwrite'], flowcore)
}

/** The records of the outputs in `3/more/json`, whose spellings the columns have to remember. */
export const record = n =>
  `{"n":${n},"t":"2025-06-01T12:00:0${n}+02:00","born":"0${n}/02/2001","price":${n}.10,"o":{"a":[${n}]},"email":"secret${n}","email_kind":"k","type":"e${n % 2}","v":${n < 3 ? n : '"x"'}}`
export const DOCUMENT = '{"shop":"a","items":[{"n":1,"sum":{"$numberDecimal":"1.10"}}]}'

/** The database of `3/more/postgres`, and the changes between its first run and its second. */
export const ACCOUNTS = `CREATE TYPE mood AS ENUM ('ok');
  CREATE TABLE a (id int PRIMARY KEY, email text, m mood, v text, updated_at timestamptz);
  INSERT INTO a SELECT n, 'secret' || n, 'ok', replace(n::text, '4', 'x'), '2025-06-05Z' FROM generate_series(1, 4) n`
export const ACCOUNT_CHANGES = `DELETE FROM a WHERE id = 4; ALTER TABLE a ALTER v TYPE int USING v::int;
  ALTER TABLE a RENAME email TO mail; UPDATE a SET updated_at = '2025-06-01Z' WHERE id = 1; UPDATE a SET v = 20 WHERE id = 2`
export const ACCOUNT_RENAMING = 'ALTER TABLE a RENAME TO b'

/** Records with a key that is null in one, and one that is null in all. Format 2 has erased the first from `2/more/twice`. */
export const SPARSE = [
  '{"n":1,"o":{"k":1,"k":2},"v":null,"none":null}',
  '{"n":2,"o":{},"v":"x","none":null}',
  '{"n":3,"o":{},"v":5,"none":null}',
]
/** The database of `3/more/postgres/excluding`. The version of row 2 in which `v` was "b" has been erased from that archive. */
export const WITH_SECRETS = `${TABLE}; ALTER TABLE keyless RENAME TO secrets`
