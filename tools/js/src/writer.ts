/** Writes the arguments of the state machine's functions, in the protocol's encodings. */

import { Decimal } from "./decimal.js";
import { TamisError } from "./error.js";
import type { Field, Param, Params } from "./types.js";

const enum Tag {
  Null = 0,
  Bool = 1,
  Integer = 2,
  Decimal = 3,
  Float = 4,
  Timestamp = 5,
  Text = 6,
  Bytes = 8,
}

/** No router takes a frame that is larger. */
export const MAX_FRAME_BYTES = 64 << 20;
/** The most that a value without a length takes, with its field's id and its tag. */
const FIXED_BYTES = 19;
const encoder = new TextEncoder();

export class Writer {
  #bytes = new Uint8Array(1024);
  #view = new DataView(this.#bytes.buffer);
  #end = 0;

  clear(): void {
    this.#end = 0;
  }

  written(): Uint8Array {
    return this.#bytes.subarray(0, this.#end);
  }

  text(text: string): void {
    // Three bytes of UTF-8 hold any one unit of UTF-16.
    this.#reserve(4 + 3 * text.length, text.length);
    const { written } = encoder.encodeInto(text, this.#bytes.subarray(this.#end + 4));
    this.#count(written);
    this.#end += written;
  }

  params(params: Params, hasLateFields: boolean): void {
    const bindings = Object.entries(params);
    if (hasLateFields) bindings.push(["", true]);
    this.#count(bindings.length);
    for (const [name, given] of bindings) {
      const values = (Array.isArray(given) ? given : [given]) as readonly Param[];
      this.text(name);
      this.#count(values.length);
      for (const value of values) this.#value(value, name);
    }
  }

  field(id: number, { name, type }: Field, value: unknown): void {
    this.#reserve(FIXED_BYTES);
    this.#view.setUint16(this.#end, id, true);
    this.#end += 2;
    if (value instanceof Uint8Array) {
      this.#reserve(5 + value.length);
      this.#tag(Tag.Bytes, 0);
      this.#count(value.length);
      this.#bytes.set(value, this.#end);
      this.#end += value.length;
    } else if (type === "f64" && typeof value === "number") {
      this.#view.setFloat64(this.#tag(Tag.Float, 8), value, true);
    } else if (type === "timestamp" && typeof value === "bigint") {
      this.#view.setBigInt64(this.#tag(Tag.Timestamp, 8), signed(value, name), true);
    } else {
      this.#value(value, name);
    }
  }

  #value(value: unknown, name: string): void {
    this.#reserve(FIXED_BYTES);
    const view = this.#view;
    if (typeof value === "string") {
      this.#tag(Tag.Text, 0);
      this.text(value);
    } else if (typeof value === "bigint" || Number.isSafeInteger(value)) {
      const integer = BigInt(value as bigint | number);
      const at = this.#tag(Tag.Integer, 16);
      view.setBigUint64(at, BigInt.asUintN(64, integer) === integer ? integer : signed(integer, name), true);
      view.setBigInt64(at + 8, integer < 0n ? -1n : 0n, true);
    } else if (typeof value === "number") {
      view.setFloat64(this.#tag(Tag.Float, 8), value, true);
    } else if (typeof value === "boolean") {
      view.setUint8(this.#tag(Tag.Bool, 1), Number(value));
    } else if (value instanceof Decimal) {
      const at = this.#tag(Tag.Decimal, 9);
      view.setBigInt64(at, signed(value.units, name), true);
      view.setUint8(at + 8, value.scale);
    } else if (value instanceof Date && !Number.isNaN(value.getTime())) {
      view.setBigInt64(this.#tag(Tag.Timestamp, 8), signed(BigInt(value.getTime()) * 1_000_000n, name), true);
    } else if (value === null) {
      this.#tag(Tag.Null, 0);
    } else {
      throw new TamisError(
        `\`${name}\` must be a boolean, a number, a bigint, a Decimal, a string or a valid Date`,
      );
    }
  }

  /** Returns the place of the so many bytes that follow it. */
  #tag(tag: Tag, bytes: number): number {
    this.#bytes[this.#end] = tag;
    this.#end += 1 + bytes;
    return this.#end - bytes;
  }

  #count(count: number): void {
    this.#reserve(4);
    this.#view.setUint32(this.#end, count, true);
    this.#end += 4;
  }

  #reserve(mostBytes: number, leastBytes = mostBytes): void {
    if (this.#end + mostBytes <= this.#bytes.length) return;
    if (this.#end + leastBytes > MAX_FRAME_BYTES)
      throw new TamisError("no router takes over 64 MiB at once", "limit");
    const larger = new Uint8Array(Math.max(this.#end + mostBytes, 2 * this.#bytes.length));
    larger.set(this.written());
    this.#bytes = larger;
    this.#view = new DataView(larger.buffer);
  }
}

function signed(integer: bigint, name: string): bigint {
  if (BigInt.asIntN(64, integer) !== integer)
    throw new TamisError(`the value of \`${name}\` does not fit in 64 bits`);
  return integer;
}
