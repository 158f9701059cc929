import duckdb from '@duckdb/node-bindings'

import { ByteSink } from '../common/byte-sink.js'

const FIRST_ROWS = 64
const INLINE_BYTES = 12
const TWO_32 = 2 ** 32

/** How DuckDB lays out the values of a type. */
export interface VectorType {
  layout: 'flat' | 'list' | 'struct'
  /** The bytes of one slot. */
  width: number
  children: VectorType[]
}

/** One column of a batch, built in DuckDB's own memory layout so that handing it over is a few copies. */
export class Vector {
  count: number = 0
  slots: DataView
  readonly children: Vector[]
  readonly width: number
  /** The strings too long to lie in their slot. */
  readonly heap: ByteSink = new ByteSink()
  private capacity: number = FIRST_ROWS
  private validity: Uint8Array = new Uint8Array(FIRST_ROWS / 8).fill(0xff)
  private hasNulls: boolean = false

  constructor(private readonly type: VectorType) {
    this.width = type.width
    this.slots = new DataView(new ArrayBuffer(FIRST_ROWS * type.width))
    this.children = type.children.map(child => new Vector(child))
  }

  /** Adds a row and returns the position of its slot. Read `slots` only after this call, which may replace it. */
  next(): number {
    if (this.count === this.capacity) this.grow()
    return this.count++ * this.width
  }

  isNull(row: number): boolean {
    return (this.validity[row >> 3] & (1 << (row & 7))) === 0
  }

  addNull(): void {
    const row = this.count
    const at = this.next()
    this.validity[row >> 3] &= ~(1 << (row & 7))
    this.hasNulls = true
    if (this.type.layout === 'struct') for (const child of this.children) child.addNull()
    else if (this.width === 16) for (let offset = 0; offset < 16; offset += 4) this.slots.setInt32(at + offset, 0)
  }

  /** Adds a string, or with `binary` a blob. */
  addBytes(source: ByteSink, start: number, length: number, binary: boolean): void {
    const at = this.next()
    const { slots, heap } = this
    const { view } = source
    slots.setInt32(at, length, true)
    if (length > INLINE_BYTES) {
      slots.setInt32(at + 4, view.getInt32(start, true), true)
      // an offset into the heap, which `moveHeap` turns into an address once DuckDB holds the heap
      slots.setUint32(at + 8, heap.length, true)
      if (binary) heap.append(source.bytes.subarray(start, start + length))
      else heap.copyText(source, start, start + length)
      return
    }
    // DuckDB compares short strings as whole slots, so what follows the text must be zero
    for (let offset = 0; offset < INLINE_BYTES; offset += 4) {
      const left = length - offset
      const word = view.getInt32(start + offset, true)
      slots.setInt32(at + 4 + offset, left >= 4 ? word : left <= 0 ? 0 : word & ((1 << (left * 8)) - 1), true)
    }
  }

  /** Adds a list of the next `length` rows of the child. */
  addList(length: number): void {
    const at = this.next()
    const { slots } = this
    slots.setUint32(at, this.children[0].count, true)
    slots.setUint32(at + 4, 0)
    slots.setUint32(at + 8, length, true)
    slots.setUint32(at + 12, 0)
  }

  /** Copies the rows into one of DuckDB's vectors, and empties this one. */
  moveTo(target: duckdb.Vector): void {
    const {
      count,
      children,
      type: { layout },
    } = this
    if (this.heap.length > 0) this.moveHeap(target)
    if (count * this.width > 0)
      duckdb.copy_data_to_vector(target, 0, this.slots.buffer as ArrayBuffer, 0, count * this.width)
    if (this.hasNulls) {
      duckdb.vector_ensure_validity_writable(target)
      duckdb.copy_data_to_vector_validity(target, 0, this.validity.buffer as ArrayBuffer, 0, Math.ceil(count / 64) * 8)
      this.validity.fill(0xff)
    }
    if (layout === 'struct')
      children.forEach((child, index) => child.moveTo(duckdb.struct_vector_get_child(target, index)))
    if (layout === 'list') {
      duckdb.list_vector_reserve(target, children[0].count)
      duckdb.list_vector_set_size(target, children[0].count)
      children[0].moveTo(duckdb.list_vector_get_child(target))
    }
    this.count = this.heap.length = 0
    this.hasNulls = false
  }

  /**
   * Hands DuckDB the heap as one long string, so that its vector owns the memory, and points each slot into that
   * string.
   */
  private moveHeap(target: duckdb.Vector): void {
    duckdb.vector_assign_string_element_len(target, 0, this.heap.contents())
    const { buffer, byteOffset } = duckdb.vector_get_data(target, 16)
    const whole = new DataView(buffer, byteOffset)
    if (whole.getUint32(0, true) !== this.heap.length) throw new Error('DuckDB did not take a batch of strings')
    const low = whole.getUint32(8, true)
    const high = whole.getUint32(12, true)
    const { slots } = this
    for (let at = 0; at < this.count * 16; at += 16) {
      if (slots.getUint32(at, true) <= INLINE_BYTES) continue
      const address = low + slots.getUint32(at + 8, true)
      slots.setUint32(at + 8, address, true)
      slots.setUint32(at + 12, address < TWO_32 ? high : high + 1, true)
    }
  }

  private grow(): void {
    this.capacity *= 2
    const slots = new Uint8Array(this.capacity * this.width)
    slots.set(new Uint8Array(this.slots.buffer))
    this.slots = new DataView(slots.buffer)
    const validity = new Uint8Array(this.capacity / 8).fill(0xff)
    validity.set(this.validity)
    this.validity = validity
  }
}
