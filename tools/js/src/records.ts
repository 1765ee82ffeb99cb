/** Makes messages of the records that `machine/src/records.rs` lays out. */

import { Decimal } from "./decimal.js";
import { errorOf, type Failure, TamisError } from "./error.js";
import { compileReader, type FixedReader } from "./fixed.js";
import type { Machine } from "./machine.js";
import { readBytes, readText } from "./texts.js";
import type { Field, Fields, GapReason, Message, Position, Value } from "./types.js";

const What = { event: 0, left: 1, notice: 2, failure: 3 } as const;
const RUN_PLACE = 32;
const HEAD_BYTES = 48;
const CELL_BYTES = 16;

interface KnownType {
  name: string;
  fields: Field[];
  isRevised: boolean;
  read?: FixedReader;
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
  readonly #mayCompile: boolean;
  readonly #types: KnownType[] = [];
  #stream: KnownStream = { origin: "", name: "", source: null };
  #bytes: Uint8Array = new Uint8Array();
  #view: DataView = new DataView(this.#bytes.buffer);

  constructor(machine: Machine, mayCompile: boolean) {
    this.#mayCompile = mayCompile;
    this.#machine = machine;
  }

  /** The next message, if one has arrived. It shares no memory with the inbox. */
  next(): Message | undefined {
    return this.#machine.events.next(this.#memory()) ?? this.#nextRecord();
  }

  #memory(): DataView {
    if (this.#bytes.length === 0) {
      this.#bytes = this.#machine.memory();
      this.#view = new DataView(this.#bytes.buffer);
    }
    return this.#view;
  }

  #nextRecord(): Message | undefined {
    const at = this.#machine.next();
    if (at === 0) return undefined;
    const view = this.#memory();
    const what = view.getUint8(at);
    if (what === What.notice) return messageOf(this.#machine.answer() as Notice);
    if (what === What.failure) throw errorOf(this.#machine.answer() as Failure);

    const typeNumber = view.getUint32(at + 4, true);
    const matched = view.getUint8(at + 1) ? this.#takeNews(typeNumber) : undefined;
    const type = this.#types[typeNumber];
    if (!type) throw new TamisError("an event is of a type that was never described");
    const fields = this.#fields(type.fields, at + HEAD_BYTES, view.getUint32(at + 8, true));
    if (what === What.left) return { kind: "left", type: type.name, fields };
    if (type.read) this.#machine.events.begin(view, at + RUN_PLACE, type.name, type.read);
    const position = view.getUint8(at + 2) ? this.#position(at) : undefined;
    return { kind: "event", type: type.name, fields, position, matched };
  }

  #takeNews(typeNumber: number): bigint[] | undefined {
    const { type, stream, matched } = this.#machine.answer() as News;
    if (type) {
      const read = this.#mayCompile && !type.isRevised ? compileReader(type.fields) : undefined;
      this.#types[typeNumber] = { ...type, read };
    }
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

  #fields(known: Field[], start: number, cells: number): Fields {
    const fields: Fields = {};
    for (let at = start; at < start + cells * CELL_BYTES; at += CELL_BYTES) {
      const name = known[this.#view.getUint16(at, true)]?.name ?? "";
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
        return readText(view, view.getUint32(at, true), view.getUint32(at + 4, true));
      default:
        return readBytes(view, view.getUint32(at, true), view.getUint32(at + 4, true));
    }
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
