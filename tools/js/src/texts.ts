/** Makes strings of UTF-8. A call of the decoder costs more than the rest of an event, so short ones go round it. */

const KEPT_BYTES = 8;
const SHORT_BYTES = 12;
const SLOT_BITS = 10;
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** The shortest strings are mostly symbols and codes, which recur. Each slot has one's two words and its length. */
const keys = new Int32Array(3 << SLOT_BITS);
const kept = new Array<string>(1 << SLOT_BITS).fill("");

export function readText(view: DataView, start: number, length: number): string {
  if (length > KEPT_BYTES) return decode(view, start, length);
  let low = 0;
  let high = 0;
  for (let at = start; at < start + length; at++) {
    high = (high << 8) | (low >>> 24);
    low = (low << 8) | view.getUint8(at);
  }
  const slot = Math.imul(low ^ Math.imul(high, 31), 0x9e3779b1) >>> (32 - SLOT_BITS);
  const key = 3 * slot;
  if (keys[key] !== low || keys[key + 1] !== high || keys[key + 2] !== length) {
    keys[key] = low;
    keys[key + 1] = high;
    keys[key + 2] = length;
    kept[slot] = decode(view, start, length);
  }
  return kept[slot] ?? "";
}

function decode(view: DataView, start: number, length: number): string {
  if (length <= SHORT_BYTES) {
    let text = "";
    let bits = 0;
    for (let at = start; at < start + length; at++) {
      const byte = view.getUint8(at);
      bits |= byte;
      text += String.fromCharCode(byte);
    }
    if (bits < 0x80) return text;
  }
  return decoder.decode(new Uint8Array(view.buffer, start, length));
}

/** A copy, which outlasts the inbox. */
export function readBytes(view: DataView, start: number, length: number): Uint8Array {
  return new Uint8Array(view.buffer, start, length).slice();
}
