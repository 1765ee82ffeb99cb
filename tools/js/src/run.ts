/** Events of one type that lie next in the inbox, and that the state machine has let JavaScript read there. */

import type { FixedReader } from "./fixed.js";
import type { Delivery } from "./types.js";

const HEADER_BYTES = 8;

export class Run {
  #type = "";
  #read: FixedReader = () => undefined;
  /** The kind and the type id in the header of each of its frames. */
  #headerEnd = 0;
  #start = 0;
  #at = 0;
  #end = 0;

  /** Begins where a record says, at this place in it. */
  begin(view: DataView, place: number, type: string, read: FixedReader): void {
    this.#start = this.#at = view.getUint32(place, true);
    this.#end = this.#start + view.getUint32(place + 4, true);
    this.#headerEnd = view.getInt32(place + 8, true);
    this.#type = type;
    this.#read = read;
  }

  /** Its next event, unless the next frame is anything else or has not all arrived. */
  next(view: DataView): Delivery | undefined {
    const body = this.#at + HEADER_BYTES;
    if (body > this.#end || view.getInt32(this.#at + 4, true) !== this.#headerEnd) return undefined;
    const bytes = view.getUint32(this.#at, true);
    const fields = body + bytes <= this.#end ? this.#read(view, body, bytes) : undefined;
    if (!fields) return undefined;
    this.#at = body + bytes;
    return { kind: "event", type: this.#type, fields, position: undefined, matched: undefined };
  }

  /** Ends it, and returns how many of its bytes were read. */
  finish(): number {
    const bytes = this.#at - this.#start;
    this.#start = this.#at = this.#end = 0;
    return bytes;
  }
}
