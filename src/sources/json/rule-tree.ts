// What the rules about personal data say of each place in a JSON value.
import {
  appliesAtAnyDepth,
  fitsName,
  isPattern,
  lastStepOf,
  looksLikeData,
  resembledName,
} from '../../schema/name-patterns.js'
import type { Redactions } from '../../schema/redactions.js'
import { firstSteps } from './paths.js'
import type { JsonSyntax } from './scan/json-syntax.js'
import { FIELD_NAMES } from './scan/line-members.js'

/** Keys are compared as bytes while an object has had no more than this many. */
const QUICK_KEYS = 32
/** Where keys are data, there is no end to them. Nodes past this many are worked out anew each time. */
const KEPT_NODES = 10_000

export interface Rules extends Pick<Redactions, 'drop' | 'hash'> {
  /** The rules that ignore case though they have no `*`, since they are the ends of rules that have one. */
  anyCase?: string[]
  /** The paths that may be exported though they look like a ruled name. If set, all other such paths are reported. */
  kept?: string[]
  /** The rules that the text has been through already, so that no hash is hashed again. */
  done?: string[]
}

/** What is left of a rule's path at some node. */
interface RemainingPath {
  rule: string
  path: string
  drops: boolean
  ignoresCase: boolean
  isDone: boolean
}

/** What all nodes of one tree share. */
interface Tree {
  ruledNames: string[]
  kept?: string[]
  size: number
}

/** The value at a path of keys. An array's elements have the array's node. The tree grows as keys are met. */
export class RuleNode {
  /** What happens to the whole value, and the rules that this satisfies. */
  action?: 'drop' | 'hash' | 'hash each'
  rules: string[] = []
  /** Set if its key looks like a ruled name, and neither a rule nor a kept path covers it. */
  isLookAlike: boolean = false
  private readonly quick: { bytes: Buffer; node: RuleNode }[] = []
  private readonly byKey: Map<string, RuleNode> = new Map()
  private readonly redirected: Set<string> = new Set()

  private constructor(
    private readonly tree: Tree,
    readonly path: string,
    readonly remaining: RemainingPath[],
    /** The path as it may be shown and stored. It has `*` for each key that may be data. */
    readonly label: string = path,
    /** The same, as the start of a longer one. */
    private readonly stem: string = label,
  ) {}

  static root({ drop, hash, anyCase = [], kept, done = [] }: Rules): RuleNode {
    const rules = [...drop, ...hash]
    const remaining = rules.map(rule => ({
      rule,
      path: rule,
      drops: drop.includes(rule),
      ignoresCase: isPattern(rule) || anyCase.includes(rule),
      isDone: done.includes(rule),
    }))
    return new RuleNode({ ruledNames: kept ? rules.map(lastStepOf) : [], kept, size: 0 }, '', remaining)
  }

  /** Whether anything inside the value may be ruled, or has to be reported. */
  get mattersInside(): boolean {
    return this.remaining.length > 0 || this.tree.kept !== undefined
  }

  /** The node of the member whose key `json` has just read, from `at` to `end`. */
  below(json: JsonSyntax, at: number, end: number): RuleNode {
    const { quick } = this
    for (const { bytes, node } of quick) {
      if (bytes.length !== end - at) continue
      let index = 1
      while (index < bytes.length && bytes[index] === json.bytes[at + index]) index++
      if (index === bytes.length) return node
    }
    const key = json.text(at, end)
    const node = this.child(key)
    if (quick.length < QUICK_KEYS && this.byKey.has(key))
      quick.push({ bytes: Buffer.from(json.bytes.subarray(at, end)), node })
    return node
  }

  child(key: string): RuleNode {
    const node = this.byKey.get(key) ?? this.newChild(key, false)
    if (!this.byKey.has(key) && this.tree.size++ < KEPT_NODES) this.byKey.set(key, node)
    return node
  }

  /** What happens to the value at a path with dots, or to one that holds it. */
  actionAt(path: string): RuleNode['action'] {
    for (const { key, rest } of firstSteps(path)) {
      const node = this.child(key)
      const action = node.action ?? (rest === undefined ? undefined : node.actionAt(rest))
      if (action) return action
    }
    return undefined
  }

  /** The node of a key that may have been written in another case. */
  childInAnyCase(key: string): RuleNode {
    return this.redirected.has(key) ? this.child(key) : this.newChild(key, true)
  }

  /**
   * The node of an envelope, given that of a payload. Its own fields are left alone, but for the metadata. Any further
   * field is taken as a payload's key.
   */
  envelope(): RuleNode {
    const envelope = this.copy()
    for (const name of FIELD_NAMES) envelope.redirect(name, new RuleNode({ ruledNames: [], size: 0 }, name, []))
    envelope.redirect('metadata', this.metadata())
    envelope.redirect('payload', this)
    return envelope
  }

  /** The node of a record that lacks a part of an envelope, given that of a payload. Its `payload` counts as one too. */
  nearEnvelope(): RuleNode {
    const [near, own] = [this.copy(), this.child('payload')]
    if (!own.action) near.redirect('payload', new RuleNode(this.tree, own.path, [...own.remaining, ...this.remaining]))
    return near
  }

  private redirect(key: string, node: RuleNode): void {
    this.byKey.set(key, node)
    this.redirected.add(key)
  }

  private copy(): RuleNode {
    return new RuleNode(this.tree, this.path, this.remaining)
  }

  /** A path into the metadata starts with the name of the column that holds it. */
  private metadata(): RuleNode {
    const remaining = this.remaining.filter(({ path }) => /^flowcore\.metadata(\.|$)/.test(path))
    const own = new RuleNode(this.tree, '', remaining).child('flowcore').child('metadata')
    own.remaining.push(...this.remaining.filter(({ path }) => appliesAtAnyDepth(path)))
    own.isLookAlike = false
    return own
  }

  private newChild(key: string, isAnyCase: boolean): RuleNode {
    const { tree } = this
    const steps = this.remaining.flatMap(rest =>
      firstSteps(rest.path)
        .filter(step => fitsName(step.key, key, isAnyCase || rest.ignoresCase))
        .map(({ rest: path, isEach }) => ({ ...rest, path, isEach })),
    )
    const ends = steps.filter(({ path }) => path === undefined)
    if (ends.some(({ isDone }) => isDone) && !ends.some(({ isDone, drops }) => drops && !isDone))
      return new RuleNode(tree, key, [])
    const inner = [
      ...steps.filter(step => step.path !== undefined),
      ...this.remaining.filter(each => appliesAtAnyDepth(each.path)),
    ]
    const distinct = new Map((inner as RemainingPath[]).map(rest => [`${rest.path.length} ${rest.rule}`, rest]))
    const isNamed = this.remaining.some(({ path }) => firstSteps(path).some(step => step.key === key))
    const below = (parent: string, step: string): string => (parent ? `${parent}.${step}` : step)
    const shown = !isNamed && looksLikeData(key) ? '*' : key
    const [label, stem] = [below(this.stem, shown), below(this.stem, isNamed || !this.path ? shown : '*')]
    const node = new RuleNode(tree, below(this.path, key), [...distinct.values()], label, stem)
    if (ends.length > 0) {
      node.action = ends.some(({ drops }) => drops) ? 'drop' : ends.every(({ isEach }) => isEach) ? 'hash each' : 'hash'
      // dropping or hashing a whole value satisfies the rules for its parts too
      node.rules = steps.map(({ rule }) => rule)
    } else {
      const isKept = (name: string): boolean => fitsName(name, node.path)
      node.isLookAlike = shown === key && resembledName(key, tree.ruledNames) !== undefined && !tree.kept!.some(isKept)
    }
    return node
  }
}
