/**
 * Compiles a reader for one type's fixed layout. With a function of its own for each type, the engine knows the shape of the
 * objects that it makes. `records.ts` is the plain twin, which reads whatever this declines.
 *
 * Only offsets and the snippets below go into the code. Names are passed to it as values.
 */

import { Decimal } from "./decimal.js";
import { readBytes, readText } from "./texts.js";
import type { Field, Fields } from "./types.js";

/** Reads the body of an event, unless it has another layout. */
export type FixedReader = (view: DataView, at: number, bytes: number) => Fields | undefined;

/** Wider types are mostly sparse, and their readers too long for the engine to optimise. */
const MAX_FIELDS = 128;
const HEAD_BYTES = 2;

const SCALARS = new Map<string, [bytes: number, read: (at: string) => string]>([
  ["bool", [1, (at) => `view.getUint8(${at}) !== 0`]],
  ["i32", [4, (at) => `view.getInt32(${at}, true)`]],
  ["u32", [4, (at) => `view.getUint32(${at}, true)`]],
  ["i64", [8, (at) => `view.getBigInt64(${at}, true)`]],
  ["u64", [8, (at) => `view.getBigUint64(${at}, true)`]],
  ["f64", [8, (at) => `view.getFloat64(${at}, true)`]],
  ["timestamp", [8, (at) => `view.getBigInt64(${at}, true)`]],
]);

/** The engine shares what it learns among functions with the same text. */
let serial = 0;

export function compileReader(fields: readonly Field[]): FixedReader | undefined {
  if (fields.length > MAX_FIELDS || fields.some(({ name }) => name === "__proto__")) return undefined;
  let end = HEAD_BYTES;
  const steps = fields.map(({ type, optional }, id) => {
    const slot = end + (optional ? 1 : 0);
    end = slot + (SCALARS.get(type)?.[0] ?? 8);
    const step = assignment(`fields[name${id}]`, type, `at + ${slot}`);
    return optional ? `if (view.getUint8(at + ${slot - 1}) === 1) ${step}` : step;
  });
  const code = `return function read${serial++}(view, at, bytes) {
    if (bytes < ${end} || view.getUint16(at, true) !== ${end}) return undefined;
    const fields = {}, heap = at + ${end}, heapBytes = bytes - ${end};
    ${steps.join("\n")}
    return fields;
  }`;
  try {
    // eslint-disable-next-line @typescript-eslint/no-implied-eval -- No text from outside is in the code.
    const make = new Function(
      "Decimal",
      "readText",
      "readBytes",
      ...fields.map((_, id) => `name${id}`),
      code,
    );
    return Reflect.apply(make, undefined, [
      Decimal,
      readText,
      readBytes,
      ...fields.map((it) => it.name),
    ]) as FixedReader;
  } catch (thrown) {
    // The program runs with `--disallow-code-generation-from-strings`.
    if (thrown instanceof EvalError) return undefined;
    throw thrown;
  }
}

function assignment(target: string, type: string, at: string): string {
  const scalar = SCALARS.get(type);
  if (scalar) return `${target} = ${scalar[1](at)};`;
  const scale = /^decimal\((\d+)\)$/.exec(type)?.[1];
  if (scale) return `${target} = new Decimal(view.getBigInt64(${at}, true), ${Number(scale)});`;
  return `{
    const start = view.getUint32(${at}, true), length = view.getUint32(${at} + 4, true);
    if (start + length > heapBytes) return undefined;
    ${target} = ${type === "bytes" ? "readBytes" : "readText"}(view, heap + start, length);
  }`;
}
