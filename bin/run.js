#!/usr/bin/env node
import { runStandalone } from '../dist/cli/standalone.js'

await runStandalone(new URL('..', import.meta.url), process.argv.slice(2))
