// Calls one of the library's exports. The word is a JSON list of its name and arguments.
import * as library from '../../dist/index.js'

const [name, ...args] = JSON.parse(process.argv[2])
await library[name](...args, { info() {}, debug() {}, error: console.error })
