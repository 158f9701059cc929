/** Spare bytes at the end of every buffer, so that hot loops can read and write whole words. */
export const SLACK = 16
/** Up to this many bytes, a loop copies more quickly than a call into the runtime. */
export const SHORT_BYTES = 320

/** A growing byte buffer. Hot loops call `reserve` once and then use the fields directly. */
export class ByteSink {
  bytes: Buffer
  view: DataView
  length: number = 0

  constructor(buffer: ArrayBufferLike = new ArrayBuffer(256)) {
    this.bytes = Buffer.from(buffer)
    this.view = new DataView(buffer)
  }

  reserve(count: number): void {
    if (this.length + count + SLACK > this.bytes.length) this.grow(count)
  }

  /** Appends `start` to `end` of a source of valid UTF-8. */
  copyText(source: ByteSink, start: number, end: number): void {
    this.reserve(end - start)
    if (end - start < 8) {
      this.view.setInt32(this.length, source.view.getInt32(start, true), true)
      this.view.setInt32(this.length + 4, source.view.getInt32(start + 4, true), true)
    } else this.overwrite(this.length, source, start, end)
    this.length += end - start
  }

  /** Appends valid UTF-8, preceded by its length in four bytes. */
  copySized(source: ByteSink, start: number, end: number): void {
    this.reserve(4)
    this.view.setInt32(this.length, end - start, true)
    this.length += 4
    this.copyText(source, start, end)
  }

  append(bytes: Uint8Array): void {
    this.reserve(bytes.length)
    this.put(this.length, bytes)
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

  /**
   * Copies valid UTF-8 to a position that has room for it. Short runs are copied as doubles, which is quicker than a
   * call into the runtime. No bits change, because no eight bytes of UTF-8 form a NaN.
   */
  private overwrite(at: number, source: ByteSink, start: number, end: number): void {
    const last = end - start - 8
    if (last < 0 || end - start > SHORT_BYTES)
      return this.put(at, new Uint8Array(source.bytes.buffer, start, end - start))
    const from = source.view
    const to = this.view
    for (let offset = 0; offset < last; offset += 8)
      to.setFloat64(at + offset, from.getFloat64(start + offset, true), true)
    to.setFloat64(at + last, from.getFloat64(start + last, true), true)
  }

  /** `set` is slow on shared memory and `fill` is slow to start, so the length decides which of them copies. */
  private put(at: number, bytes: Uint8Array): void {
    if (bytes.length > SHORT_BYTES) this.bytes.fill(bytes, at, at + bytes.length)
    else this.bytes.set(bytes, at)
  }

  private grow(count: number): void {
    const larger = Buffer.allocUnsafeSlow(Math.max(this.bytes.length * 2, this.length + count + SLACK))
    larger.set(this.contents())
    this.bytes = larger
    this.view = new DataView(larger.buffer)
  }
}

/** The bytes of a typed array, not copied. */
export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength)
}
