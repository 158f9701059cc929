// Usage: npm run bench [-- WORD...]. Runs the measurements whose section or name holds one of the words, or all of them.
import { availableParallelism, cpus } from 'node:os'

import { withServers } from '../test/support/servers.js'
import { backfills } from './backfill.js'
import { chart } from './chart.js'
import { deltaTables } from './delta.js'
import { eventFiles, eventLayouts, eventLibrary, eventShapes } from './events.js'
import { icebergTables } from './iceberg.js'
import { logFolders } from './logs.js'
import { postgresMirror } from './mirror.js'
import { mirrorCosts } from './mirror-costs.js'
import { postgresChanges, postgresShapes, postgresSnapshot, postgresSync } from './postgres.js'
import { postgresPurge } from './purge.js'
import { storedOutputs } from './stored.js'
import { eventDatasets, eventStream } from './stream.js'
import { tables } from './tables.js'

console.log(`${availableParallelism()} cores (${cpus()[0].model}), Node ${process.version}`)
await withServers(async () => {
  for (const section of [
    chart,
    eventFiles,
    eventLayouts,
    eventStream,
    eventLibrary,
    eventDatasets,
    logFolders,
    backfills,
    eventShapes,
    tables,
    storedOutputs,
    deltaTables,
    icebergTables,
    postgresSnapshot,
    postgresSync,
    postgresChanges,
    postgresPurge,
    postgresMirror,
    mirrorCosts,
    postgresShapes,
  ])
    await section()
}, ['shared_buffers = 2GB', 'max_wal_size = 8GB', 'wal_level = logical'])
