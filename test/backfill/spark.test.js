import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'

import { cellsOf, inputFolder, oneOffCells } from '../support/backfill.js'
import { BIN, ROOT, start, tempFolder } from '../support/cli.js'
import { s3 } from '../support/places.js'
import { proves } from '../support/proof.js'

const python = process.env.SPARK_PYTHON

/** The first attempt at shard 2 kills the executor that has started it, and goes on beside its retry. */
const shim = folder => `#!/bin/sh
echo "$*" >> ${folder}/attempts
case "$*" in *'--shard 2/'*) if mkdir ${folder}/killed 2>/dev/null; then
  pid=$$; while [ "$(cat /proc/$pid/comm)" != java ]; do pid=$(awk '/^PPid/ { print $2 }' /proc/$pid/status); done
  kill -9 $pid
fi ;; esac
exec ${process.execPath} ${BIN} "$@"
`

test(
  'Spark runs the shards on two executors, one of which is killed',
  { skip: !python && 'SPARK_PYTHON is not set' },
  async () => {
    const [programs, { url, env, local }] = [tempFolder(), await s3()]
    writeFileSync(join(programs, 'export-parquet'), shim(programs), { mode: 0o755 })
    const source = inputFolder(
      Array.from({ length: 12 }, (_, file) =>
        Array.from({ length: 2000 }, (_, n) => ({ file, n: file === 7 ? n + 0.5 : n })),
      ),
    )
    const spark = {
      ...{ SPARK_LOCAL_IP: '127.0.0.1', SPARK_SCALA_VERSION: '2.13', PYSPARK_PYTHON: python },
      PATH: `${programs}:${dirname(python)}:${process.env.PATH}`,
    }
    const submit = [
      join(dirname(python), 'spark-submit'),
      '--master',
      'local-cluster[2,1,1024]',
      '--conf',
      'spark.ui.enabled=false',
    ]
    const { code, stderr } = await start([6, source, '-o', url, '--run-id', 'spark'], {
      program: [...submit, join(ROOT, 'examples/spark_shards.py')],
      env: { ...env, ...spark },
    }).ended
    assert.equal(code, 0, stderr)
    assert.match(stderr, /Lost executor/)
    assert.ok(readFileSync(join(programs, 'attempts'), 'utf8').match(/--shard 2\//g).length > 1)
    assert.deepEqual(await cellsOf(await local()), await oneOffCells(source))
    Object.assign(process.env, env)
    await proves(url, { source })
  },
)
