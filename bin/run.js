#!/usr/bin/env node
import { runStandalone } from '../dist/standalone.js'

await runStandalone(new URL('..', import.meta.url), process.argv.slice(2))
