// What other sources may use of this one.
export { type EventLine, EventLines, hasStringId, type Origin, typeLabel, type TypeName } from './event-line.js'
export { bucketAt, bucketStartMs } from './event-time.js'
export { readMembers } from './members.js'
export { type RedactionPlan, Redactor } from './redactor.js'
export { Byte, JsonSyntaxError } from './scan/json-syntax.js'
export { LineParser, MAX_LINE_BYTES } from './scan/line-parser.js'
export type { TimeRange } from './time-range.js'
export { firstSteps } from './paths.js'
