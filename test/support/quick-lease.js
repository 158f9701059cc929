// Shortens the waits of the lease in the process that imports it. The long tests keep the real times.
import { LEASE_TIMES } from '../../dist/store/lease.js'

// the expiry stays far above a heartbeat, since a busy machine can hold a living writer up for seconds
if (!process.env.LONG) Object.assign(LEASE_TIMES, { beatMs: 300, expiryMs: 6000, watchMs: 100 })
