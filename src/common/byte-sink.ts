/** Spare bytes at the end of every buffer, so that hot loops can read and write whole words. */
export const SLACK = 16

/** A growing byte buffer. Hot loops call `reserve` once and then use the fields directly. */
export class ByteSink {
  bytes: Buffer
  view: DataView
  length: number = 0

  constructor(buffer: ArrayBuffer = new ArrayBuffer(256)) {
    this.bytes = Buffer.from(buffer)
    this.view = new DataView(buffer)
  }

  reserve(count: number): void {
    if (this.length + count + SLACK > this.bytes.length) this.grow(count)
  }

  /**
   * Appends `start` to `end` of a source of valid UTF-8. Short runs move as doubles, which is quicker than a call into
   * the runtime, and exact because no eight bytes of UTF-8 spell a NaN.
   */
  copyText(source: ByteSink, start: number, end: number): void {
    const count = end - start
    this.reserve(count)
    const at = this.length
    const from = source.view
    const to = this.view
    if (count < 8) {
      to.setInt32(at, from.getInt32(start, true), true)
      to.setInt32(at + 4, from.getInt32(start + 4, true), true)
    } else if (count < 400) {
      const last = count - 8
      for (let offset = 0; offset < last; offset += 8)
        to.setFloat64(at + offset, from.getFloat64(start + offset, true), true)
      to.setFloat64(at + last, from.getFloat64(start + last, true), true)
    } else {
      this.bytes.set(new Uint8Array(source.bytes.buffer, start, count), at)
    }
    this.length = at + count
  }

  append(bytes: Uint8Array): void {
    this.reserve(bytes.length)
    this.bytes.set(bytes, this.length)
    this.length += bytes.length
  }

  byte(value: number): void {
    this.reserve(1)
    this.bytes[this.length++] = value
  }

  text(value: string): void {
    this.reserve(value.length * 3)
    this.length += this.bytes.write(value, this.length)
  }

  /** The bytes written so far, not copied. */
  contents(): Buffer {
    return this.bytes.subarray(0, this.length)
  }

  private grow(count: number): void {
    const larger = Buffer.allocUnsafeSlow(Math.max(this.bytes.length * 2, this.length + count + SLACK))
    larger.set(this.contents())
    this.bytes = larger
    this.view = new DataView(larger.buffer)
  }
}
