/** A set of the whole numbers below some size. Bit 0 of the first byte stands for 0. */
export class Bitmap {
  readonly bytes: Uint8Array

  constructor(size: number) {
    this.bytes = new Uint8Array(Math.ceil(size / 8))
  }

  has(number: number): boolean {
    return (this.bytes[number >>> 3] & (1 << (number & 7))) !== 0
  }

  add(number: number): void {
    this.bytes[number >>> 3] |= 1 << (number & 7)
  }

  delete(number: number): void {
    this.bytes[number >>> 3] &= ~(1 << (number & 7))
  }

  /** Adds the numbers of another bitmap of the same size, given its bytes. */
  addAll(bytes: Uint8Array): void {
    for (let index = 0; index < bytes.length; index++) this.bytes[index] |= bytes[index]
  }

  /** Sorted. */
  numbers(): Uint32Array {
    const { bytes } = this
    const numbers = new Uint32Array(bytes.length * 8)
    let count = 0
    for (let index = 0; index < bytes.length; index++)
      for (let left = bytes[index]; left !== 0; left &= left - 1)
        numbers[count++] = index * 8 + 31 - Math.clz32(left & -left)
    return numbers.slice(0, count)
  }
}
