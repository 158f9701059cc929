import type { JsonSyntax } from './scan/json-syntax.js'

/** Every way to split a path into its first key and the rest, since a dot may separate two keys or be part of one. */
export function firstSteps(path: string): { key: string; rest?: string; isEach: boolean }[] {
  return [...path.matchAll(/((?:\[])*)(\.|$)/g)].map(({ 0: mark, 1: each, 2: point, index }) => ({
    key: path.slice(0, index),
    rest: point ? path.slice(index + mark.length) : undefined,
    isEach: each !== '',
  }))
}

/** Paths into JSON, such as `items[].note`, as a tree of keys. */
export class PathTree<T> {
  /** What the paths that end here stand for, and whether each ends in `[]`. */
  readonly ends: { value: T; isEach: boolean }[] = []
  readonly children: { key: string; bytes: Buffer; tree: PathTree<T> }[] = []

  add(path: string, value: T): void {
    for (const { key, rest, isEach } of firstSteps(path)) {
      if (rest === undefined) this.child(key).ends.push({ value, isEach })
      else this.child(key).add(rest, value)
    }
  }

  private child(key: string): PathTree<T> {
    const { children } = this
    const known = children.find(each => each.key === key)
    return (known ?? children[children.push({ key, bytes: Buffer.from(key), tree: new PathTree() }) - 1]).tree
  }

  /** The tree below the key that `json` has just read, if a path leads there. */
  below(json: JsonSyntax, at: number, end: number): PathTree<T> | undefined {
    const text = json.escaped ? json.text(at, end) : undefined
    for (const { key, bytes, tree } of this.children) {
      if (text === key) return tree
      if (text !== undefined || bytes.length !== end - at - 2) continue
      let index = 0
      while (index < bytes.length && bytes[index] === json.bytes[at + 1 + index]) index++
      if (index === bytes.length) return tree
    }
    return undefined
  }
}
