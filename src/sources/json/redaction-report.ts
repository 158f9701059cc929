import type { RuleNode } from './rule-tree.js'

/** Where keys are data, there is no end to the paths. */
export const MOST_PATHS = 1000

/** What redacting some JSON has met, as plain data that a worker can send. */
export interface RedactionFindings {
  /** The rules that have met a key. */
  rules: Set<string>
  /** What was done at some of the paths. */
  paths: Map<string, 'dropped' | 'hashed'>
  /** The paths with text that no rule covers, though their keys look like ruled names. */
  lookAlikes: Set<string>
}

export class RedactionReport implements RedactionFindings {
  readonly rules: RedactionFindings['rules'] = new Set()
  readonly paths: RedactionFindings['paths'] = new Map()
  readonly lookAlikes: RedactionFindings['lookAlikes'] = new Set()

  note({ action, rules, label: path }: RuleNode): void {
    const { paths, lookAlikes } = this
    if (!action) return void (lookAlikes.size < MOST_PATHS && lookAlikes.add(path))
    for (const rule of rules) this.rules.add(rule)
    if (paths.size < MOST_PATHS) paths.set(path, action === 'drop' ? 'dropped' : 'hashed')
  }

  add({ rules, paths, lookAlikes }: RedactionFindings): void {
    for (const rule of rules) this.rules.add(rule)
    for (const [path, action] of paths) if (this.paths.size < MOST_PATHS) this.paths.set(path, action)
    for (const path of lookAlikes) if (this.lookAlikes.size < MOST_PATHS) this.lookAlikes.add(path)
  }
}
