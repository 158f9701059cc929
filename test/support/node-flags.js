/** Flags that spare a short-lived Node a tenth of its time, which it would spend on collecting garbage and optimizing. */
export const NODE_FLAGS = [
  '--min-semi-space-size=16',
  '--initial-heap-size=256',
  '--interrupt-budget=1000000',
  // the lexer that Node loads CommonJS packages with
  '--turbo-filter=-parseSource',
]
