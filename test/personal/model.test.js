// Marked values are planted in ruled columns and in rows to be erased. Random migrations, exports, compactions, erasures
// and kills follow. After each finished step no marked value is anywhere, and every other row is in the output.
import assert from 'node:assert/strict'
import { test } from 'node:test'

import { filesIn, KILLABLE, run, seeded, tempFile, tempFolder } from '../support/cli.js'
import { replayedRows } from '../support/delta.js'
import { runsOf, seedOf } from '../support/effort.js'
import { JOBS, output } from '../support/personal.js'
import { secondReader } from '../support/read.js'
import { assertNowhere, HASH_ENV } from '../support/redaction.js'

const STEPS = 7

/** An output with the steps that every job has. A row is known by its `who`, and its ruled values have "secret". */
class Trial {
  temp = tempFolder()
  logs = []
  /** What must be nowhere. */
  marks = ['secret']
  /** The rows that must be there. */
  alive = new Set()
  serial = 0

  constructor(out, env, seed) {
    Object.assign(this, { out, env: { ...env, TMPDIR: this.temp }, random: seeded(seed), history: [`seed ${seed}`] })
  }

  pick(list) {
    return list[Math.floor(this.random() * list.length)]
  }

  newRow() {
    const who = `who${++this.serial}x`
    this.alive.add(who)
    return { id: this.serial, who }
  }

  /** Runs a command to its end, after killing it part of the way now and then. */
  async finish(words, mayStop) {
    this.history.push(words.join(' '))
    if (this.random() < 0.3) {
      const env = { ...this.env, KILL_AT: String(Math.floor(this.random() * 14)) }
      this.history.push(`first killed at ${env.KILL_AT}`)
      const { stdout, stderr } = await run(words, { env, program: KILLABLE })
      this.logs.push(stdout, stderr)
    }
    const { code, stdout, stderr } = await run([...words, '--log-level', 'debug'], { env: this.env })
    this.logs.push(stdout, stderr)
    assert.ok(code === 0 || mayStop?.test(stderr), stderr)
    return code === 0
  }

  /** `where` makes the condition from the row's `who`. */
  async erase(where, who = this.pick([...this.alive])) {
    await this.finish(['erase', this.out, '--all', '--where', where(who)])
    this.alive.delete(who)
    this.marks.push(who)
    // the logs of earlier runs are not the output's to clear
    this.logs = this.logs.slice(-2)
  }

  async check() {
    const pattern = new RegExp(this.marks.join('|'))
    await assertNowhere(pattern, this.out, ...this.logs)
    await assertNowhere(pattern, this.temp)
    const names = filesIn(this.out).filter(name => !/(^|\/)_(superseded|erased|export)\//.test(name))
    const logged = new Set(
      names.filter(name => name.includes('/_delta_log/')).map(name => name.split('/_delta_log/')[0]),
    )
    const plain = names.filter(name => name.endsWith('.parquet') && !logged.has(name.split('/')[0]))
    const rows = await Promise.all([
      ...[...logged].map(folder => replayedRows(`${this.out}/${folder}`)),
      ...plain.map(name => secondReader(`${this.out}/${name}`)),
    ])
    const found = new Set(rows.flat().flatMap(row => Object.values(row).map(String)))
    assert.deepEqual(
      [...this.alive].filter(who => !found.has(who)),
      [],
    )
  }

  /** Takes random steps, and names them all if one fails. */
  async walk(first, steps) {
    try {
      for (let count = 0; count <= STEPS; count++) {
        await (count === 0 ? first : this.pick(steps))()
        await this.check()
      }
    } catch (error) {
      error.message += `\nafter:\n${this.history.join('\n')}`
      throw error
    }
  }
}

async function databaseTrial(job, format, seed) {
  const { db, out, words, env } = await output(
    job,
    `CREATE TABLE t0 (id int PRIMARY KEY, who text, email text, ssn text, profile jsonb, note text, updated_at timestamp DEFAULT '2025-06-01') PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF t0 FOR VALUES FROM (0) TO (1000)`,
  )
  const trial = new Trial(out, env, seed)
  /** The table that has the rows, its partition while it has one, and the present names of the columns. */
  const now = { table: 't0', part: 'part', who: 'who', email: 'email', ssn: 'ssn' }
  const fresh = start => `${start}${++trial.serial}`
  const sql = text => (trial.history.push(text), db.query(text))
  const insert = () => {
    const { id, who } = trial.newRow()
    return sql(`INSERT INTO ${now.table} (id, ${now.who}, ${now.email}, ${now.ssn}, profile, note)
      VALUES (${id}, '${who}', 'secret${id}', 'secret', '{"pin": "secret", "n": ${id}}', 'late${id}y')`)
  }
  const rename = name => async () => sql(`ALTER TABLE ${now.table} RENAME ${now[name]} TO ${(now[name] = fresh('c'))}`)
  const migrations = [
    ...['who', 'email', 'ssn'].map(rename),
    () => sql(`ALTER TABLE ${now.table} RENAME TO ${(now.table = fresh('t'))}`),
    () => sql(`UPDATE ${now.table} SET updated_at = updated_at + interval '${trial.pick([-40, 1, 40])} days'`),
    () => sql(`ALTER TABLE ${now.table} ALTER updated_at TYPE timestamptz`),
    () => sql(`ALTER TABLE ${now.table} ADD ${fresh('n')} int DEFAULT 1`),
    async () => {
      const [old, next] = [now.email, `${now.email}_new`]
      await sql(`ALTER TABLE ${now.table} ADD ${next} text; UPDATE ${now.table} SET ${next} = ${old}`)
      await write()
      await sql(`ALTER TABLE ${now.table} DROP ${old}; ALTER TABLE ${now.table} RENAME ${next} TO ${old}`)
    },
    async () => {
      if (!now.part) return sql(`ALTER TABLE ${now.table} ALTER id TYPE ${trial.pick(['bigint', 'numeric'])}`)
      await sql(`ALTER TABLE ${now.table} DETACH PARTITION ${now.part}`)
      Object.assign(now, { table: now.part, part: undefined })
    },
    async () => {
      if (now.part) return
      const parent = fresh('t')
      await sql(`CREATE TABLE ${parent} (LIKE ${now.table} INCLUDING ALL) PARTITION BY RANGE (id);
        ALTER TABLE ${parent} ATTACH PARTITION ${now.table} FOR VALUES FROM (0) TO (1000)`)
      Object.assign(now, { table: parent, part: now.table })
    },
    async () => {
      if (now.part) return
      await sql(`CREATE TABLE dump (LIKE ${now.table} INCLUDING ALL); INSERT INTO dump TABLE ${now.table};
        DROP TABLE ${now.table}; ALTER TABLE dump RENAME TO ${now.table}`)
    },
  ]
  const write = (...flags) => trial.finish([...words, ...(format ? ['--format', format] : []), ...flags])
  const whoNames = new Set()
  const erase = one =>
    trial.erase(who => [...whoNames.add(now.who)].map(name => `${name} = '${who}'`).join(' OR '), one)
  const migrate = async () => {
    whoNames.add(now.who)
    await trial.pick(migrations)()
    await insert()
    await write()
  }
  await trial.walk(async () => {
    for (let count = 0; count < 4; count++) await insert()
    await write('--hash-column', 't0.email', '--drop-column', 'ssn', '--hash-column', 'profile.pin')
  }, [
    ...Array(5).fill(migrate),
    () => trial.finish(['compact', out]),
    async () => (await erase(), await insert(), write()),
    async () => {
      // the usual order: the application deletes first
      const who = trial.pick([...trial.alive])
      await sql(`DELETE FROM ${now.table} WHERE ${now.who} = '${who}'`)
      await insert()
      await write()
      await erase(who)
    },
    async () => {
      await write('--hash-column', 'note', '--rewrite-history')
      trial.marks.push(String.raw`late\d+y`)
    },
  ])
}

async function datasetTrial(flags, seed) {
  const [out, files] = [tempFolder(), []]
  const trial = new Trial(out, HASH_ENV, seed)
  const write = (...more) =>
    trial.finish([...files, '-o', out, '--resume', '--time-field', 'at', ...flags, ...more], /looks like/)
  const add = (count, more) => {
    const rows = Array.from({ length: count }, () => trial.newRow())
    const shapes = [{}, { phone: 5 }, { phone: 'five' }, { phone: null }]
    const shaped = ({ id, who }) => ({
      id,
      who,
      at: `2025-06-0${1 + (id % 3)}`,
      email: 'secret',
      a: [{ ssn: 'secret', n: id }],
      note: `late${id}y`,
      ...trial.pick(shapes),
      ...more,
    })
    files.push(tempFile(rows.map(shaped)))
  }
  await trial.walk(
    async () => (add(4), write('--hash-column', 'email', '--drop-column', '*ssn')),
    [
      ...Array(2).fill(async () => (add(2), write())),
      () => trial.finish(['compact', out]),
      ...Array(2).fill(async () => (await trial.erase(who => `who = '${who}'`), add(1), write())),
      async () => {
        const key = `email_${trial.serial}`
        add(1, { [key]: 'secret' })
        assert.equal(await write(), false)
        await write('--hash-column', key)
      },
      async () => {
        await write('--drop-column', 'note', '--rewrite-history')
        trial.marks.push(String.raw`late\d+y`)
      },
    ],
  )
}

const FORMATS = ['parquet', 'delta']

for (let count = 0; count < runsOf(1, 6); count++) {
  const seed = index => seedOf(2400 + 100 * count + index) * 7919
  const jobs = Object.keys(JOBS).flatMap(job => (job === 'mirror' ? [[job]] : FORMATS.map(format => [job, format])))
  for (const [index, [job, format]] of jobs.entries())
    test(`${job} keeps every marked value out and every other row in, as ${format ?? 'delta'} (${count})`, () =>
      databaseTrial(job, format, seed(index)))
  for (const [index, flags] of [
    ['--id-field', 'id', '--partition-by', 'day'],
    ['--format', 'delta'],
  ].entries())
    test(`a dataset keeps every marked value out and every other row in, with ${flags.join(' ')} (${count})`, () =>
      datasetTrial(flags, seed(10 + index)))
}
