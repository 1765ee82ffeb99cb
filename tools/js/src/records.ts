/** Makes messages of the records that `machine/src/records.rs` lays out. */

import { Decimal } from "./decimal.js";
import { errorOf, type Failure, TamisError } from "./error.js";
import type { Machine } from "./machine.js";
import type { Fields, GapReason, Message, Position, Value } from "./types.js";

const What = { event: 0, left: 1, notice: 2, failure: 3 } as const;
const HEAD_BYTES = 32;
const CELL_BYTES = 16;
/** Up to this length, making an ASCII string here is quicker than a call of the decoder. */
const SHORT_TEXT_BYTES = 12;
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

interface KnownType {
  name: string;
  fields: string[];
}

interface KnownStream {
  origin: string;
  name: string;
  source: string | null;
}

interface News {
  type?: KnownType;
  stream?: KnownStream;
  matched?: string[];
}

type Notice =
  | { kind: "gap"; type: string | null; reason: GapReason; count: string | null; message: string }
  | { kind: "active"; id: string }
  | { kind: "matched"; id: string; type: string }
  | { kind: "ended"; id: string; failure: Failure }
  | { kind: "current" | "level" | "end" };

export class Records {
  readonly #machine: Machine;
  readonly #types: KnownType[] = [];
  #stream: KnownStream = { origin: "", name: "", source: null };
  #bytes: Uint8Array = new Uint8Array();
  #view: DataView = new DataView(this.#bytes.buffer);

  constructor(machine: Machine) {
    this.#machine = machine;
  }

  /** The next message, if one has arrived. It shares no memory with the inbox. */
  next(): Message | undefined {
    const at = this.#machine.next();
    if (at === 0) return undefined;
    if (this.#bytes.length === 0) {
      this.#bytes = this.#machine.memory();
      this.#view = new DataView(this.#bytes.buffer);
    }
    const view = this.#view;
    const what = view.getUint8(at);
    if (what === What.notice) return messageOf(this.#machine.answer() as Notice);
    if (what === What.failure) throw errorOf(this.#machine.answer() as Failure);

    const typeNumber = view.getUint32(at + 4, true);
    const matched = view.getUint8(at + 1) ? this.#takeNews(typeNumber) : undefined;
    const type = this.#types[typeNumber];
    if (!type) throw new TamisError("an event is of a type that was never described");
    const fields = this.#fields(type.fields, at + HEAD_BYTES, view.getUint32(at + 8, true));
    if (what === What.left) return { kind: "left", type: type.name, fields };
    const position = view.getUint8(at + 2) ? this.#position(at) : undefined;
    return { kind: "event", type: type.name, fields, position, matched };
  }

  #takeNews(typeNumber: number): bigint[] | undefined {
    const { type, stream, matched } = this.#machine.answer() as News;
    if (type) this.#types[typeNumber] = type;
    if (stream) this.#stream = stream;
    return matched?.map(BigInt);
  }

  #position(at: number): Position {
    const { origin, name, source } = this.#stream;
    const number = this.#view.getBigUint64(at + 16, true);
    return {
      origin,
      source: source ?? undefined,
      stream: name,
      number,
      time: this.#view.getBigUint64(at + 24, true),
    };
  }

  #fields(names: string[], start: number, cells: number): Fields {
    const fields: Fields = {};
    for (let at = start; at < start + cells * CELL_BYTES; at += CELL_BYTES) {
      const name = names[this.#view.getUint16(at, true)] ?? "";
      const value = this.#value(at);
      if (name === "__proto__") {
        // To assign it would replace the object's prototype.
        Object.defineProperty(fields, name, { value, enumerable: true, writable: true, configurable: true });
      } else {
        fields[name] = value;
      }
    }
    return fields;
  }

  #value(cell: number): Value {
    const view = this.#view;
    const at = cell + 8;
    switch (view.getUint8(cell + 2)) {
      case 0:
        return view.getUint8(at) !== 0;
      case 1:
        return view.getFloat64(at, true);
      case 2:
        return view.getInt32(at + 4, true) * 2 ** 32 + view.getUint32(at, true);
      case 3:
        return view.getBigInt64(at, true);
      case 4:
        return view.getBigUint64(at, true);
      case 5:
        return new Decimal(view.getBigInt64(at, true), view.getUint8(cell + 3));
      case 6:
        return this.#text(view.getUint32(at, true), view.getUint32(at + 4, true));
      default:
        return this.#bytes.slice(
          view.getUint32(at, true),
          view.getUint32(at, true) + view.getUint32(at + 4, true),
        );
    }
  }

  #text(start: number, length: number): string {
    if (length <= SHORT_TEXT_BYTES) {
      let text = "";
      let bits = 0;
      for (let at = start; at < start + length; at++) {
        const byte = this.#view.getUint8(at);
        bits |= byte;
        text += String.fromCharCode(byte);
      }
      if (bits < 0x80) return text;
    }
    return decoder.decode(this.#bytes.subarray(start, start + length));
  }
}

function messageOf(notice: Notice): Message {
  switch (notice.kind) {
    case "gap":
      return {
        ...notice,
        type: notice.type ?? undefined,
        count: notice.count ? BigInt(notice.count) : undefined,
      };
    case "active":
    case "matched":
      return { ...notice, id: BigInt(notice.id) };
    case "ended":
      return { kind: "ended", id: BigInt(notice.id), error: errorOf(notice.failure) };
    default:
      return notice;
  }
}
