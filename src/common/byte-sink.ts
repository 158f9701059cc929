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

  /** Appends `start` to `end` of a source that has `SLACK` bytes to spare. */
  copy(source: ByteSink, start: number, end: number): void {
    const count = end - start
    this.reserve(count)
    const at = this.length
    if (count > 256) {
      this.bytes.set(new Uint8Array(source.bytes.buffer, start, count), at)
    } else {
      // a call into the runtime costs more than this loop
      const from = source.view
      const to = this.view
      for (let offset = 0; offset < count; offset += 8) {
        to.setInt32(at + offset, from.getInt32(start + offset, true), true)
        to.setInt32(at + offset + 4, from.getInt32(start + offset + 4, true), true)
      }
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
