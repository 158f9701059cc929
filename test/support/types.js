// Values of every type that PostgreSQL exports, with what they are stored as.
import { serverVersion } from './postgres.js'

const version = await serverVersion()
export const INTERVAL = 'STRUCT("months" INTEGER, "days" INTEGER, micros BIGINT)'
const LARGEST = 2n ** 63n - 1n
const micros = iso => BigInt(Date.parse(iso)) * 1000n
const bytes = (...values) => new Uint8Array(values)

// PostgreSQL type, Parquet type, and pairs of input and stored value. Without a stored value it is the text that PostgreSQL prints.
export const TYPES = [
  [
    'smallint',
    'SMALLINT',
    [
      ['-32768', -32768],
      ['32767', 32767],
    ],
  ],
  [
    'integer',
    'INTEGER',
    [
      ['-2147483648', -2147483648],
      ['2147483647', 2147483647],
    ],
  ],
  [
    'bigint',
    'BIGINT',
    [
      ['9007199254740993', 9007199254740993n],
      ['-9223372036854775808', -LARGEST - 1n],
    ],
  ],
  [
    'real',
    'FLOAT',
    [
      ['1.5', 1.5],
      ['NaN', NaN],
      ['-Infinity', -Infinity],
      ['-0', -0],
      ['0', 0],
    ],
  ],
  [
    'float8',
    'DOUBLE',
    [
      ['NaN', NaN],
      ['Infinity', Infinity],
      ['-Infinity', -Infinity],
      ['5e-324', 5e-324],
      ['0', 0],
      ['-0', -0],
    ],
  ],
  [
    'boolean',
    'BOOLEAN',
    [
      ['t', true],
      ['f', false],
    ],
  ],
  [
    'date',
    'DATE',
    [
      ['1969-12-31', -1],
      ['0044-03-15 BC', -735160],
      ['5874897-12-31', 2145042905],
      ['infinity', 2 ** 31 - 1],
      ['-infinity', 1 - 2 ** 31],
    ],
  ],
  [
    'bytea',
    'BLOB',
    [
      ['\\x00ff10', bytes(0, 255, 16)],
      ['', bytes()],
      [`\\x${'f07f'.repeat(20)}`, bytes(...Array(20).fill([0xf0, 0x7f]).flat())],
    ],
  ],
  [
    'timestamp',
    'TIMESTAMP',
    [
      ['2024-06-01 20:00:00.000007', micros('2024-06-01T20:00Z') + 7n],
      ['4713-01-01 BC', micros('-004712-01-01T00:00Z')],
      ['-infinity', -LARGEST],
    ],
  ],
  [
    'timestamptz',
    'TIMESTAMPTZ',
    [
      ['1960-06-01 20:00:00.5+02', micros('1960-06-01T18:00:00.5Z')],
      ['infinity', LARGEST],
    ],
  ],
  [
    'time',
    'TIME',
    [
      ['00:00:00.000001', 1n],
      ['23:59:59.999999', 86_399_999_999n],
    ],
  ],
  ['uuid', 'UUID', [['5b1e7a52-0c3d-4f6e-9a21-7d8c4e0b6f13'], ['ffffffff-ffff-ffff-ffff-fffffffffffe']]],
  [
    'interval',
    INTERVAL,
    [
      ['2000 hours', { months: 0, days: 0, micros: 7_200_000_000_000n }],
      ['-1 mon 3 days 1 microsecond', { months: -1, days: 3, micros: 1n }],
    ],
  ],
  ['text', 'VARCHAR', [[''], ['twelve bytes'], ['thirteen byte'], ['😀\t\n\\ "x"'], ['long '.repeat(5000)]]],
  ...[
    ['char(5)', 'ab'],
    ['varchar(9)', 'x '],
    ['xml', '<a>b</a>'],
    ['json', '{"a": 1.0,  "a": 2}'],
    ['jsonb', '{"b": 1e40, "a": []}'],
    ['inet', '192.0.2.1'],
    ['macaddr', '08:00:2b:01:02:03'],
    ['timetz', '12:00:00+05:30'],
    ['mood', 'glad'],
    ['int4range', 'empty'],
    ['daterange', '[2024-01-02,2024-03-04)'],
    ['pair', '(,)'],
    ['bit(3)', '101'],
    ['point', '(1.5,2)'],
    ['box', '(1,2),(3,4)'],
    ['tsvector', 'a b'],
    ['oid', '4294967295'],
    ['"char"', 'c'],
    ['int2vector', '1 2'],
    ['address', '192.0.2.1'],
    ['numeric(60,20)', '1.5'],
  ].map(([type, value]) => [type, 'VARCHAR', [[value]]]),
  ['small', 'INTEGER', [['7', 7]]],
]

export const DECIMALS = [
  ['numeric(4,2)', 'DECIMAL(4,2)', ['-99.99', '0.00']],
  ['numeric(9,9)', 'DECIMAL(9,9)', ['0.000000001']],
  ['numeric(18,0)', 'DECIMAL(18,0)', ['-999999999999999999']],
  ['numeric(38,10)', 'DECIMAL(38,10)', [`-${'9'.repeat(28)}.${'9'.repeat(10)}`, '-1.5000000000']],
  ['price', 'DECIMAL(7,2)', ['12345.67']],
  ...(version >= 15
    ? [
        ['numeric(3,-2)', 'DECIMAL(5,0)', ['12300']],
        ['numeric(2,5)', 'DECIMAL(5,5)', ['0.00012']],
      ]
    : []),
  ['money', 'DECIMAL(19,2)', ['-92233720368547758.08']],
  ['numeric', 'DECIMAL(18,4)', ['99999999999999.9999', '1.5000']],
  ['numeric', 'DECIMAL(38,6)', ['0.000042', '100000000000000000000.000000']],
  ['numeric', 'VARCHAR', [`1${'0'.repeat(40)}.001`, '1.50']],
  ['numeric', 'VARCHAR', ['NaN', '1']],
]

/** The SQL that makes those of the types which are not built in. */
export const OWN_TYPES = `
  CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text);
  CREATE DOMAIN address AS inet; CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE DOMAIN small AS positive; CREATE DOMAIN price AS numeric(7,2)`

/** A value as an element of an array. */
export const element = text => `"${text.replace(/["\\]/g, '\\$&')}"`
