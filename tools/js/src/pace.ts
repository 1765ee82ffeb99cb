/** What a client does between two messages when its program is slow. Socket buffers hide such a reader from the router. */

import type { Link } from "./link.js";
import { type Machine, MAIN } from "./machine.js";

const INTERVAL_MS = 100;
/** While the clock stands still between messages, it is read for only one in so many. */
const STRIDE = 16;

export class Pace {
  readonly #machine: Machine;
  /** The field by which it conflates. Without one, it tells the router that it is still reading. */
  readonly #field: string | undefined;
  /** Since when the program has had messages without a break, or since this last acted. */
  #busySince: number | undefined;
  /** The events that conflation left are all read before the next, or a key that changes often would never have its turn. */
  #batchEnd = 0;
  #lastReading = 0;
  #unclocked = 0;

  private constructor(machine: Machine, field: string | undefined) {
    this.#machine = machine;
    this.#field = field;
  }

  /** None if the policy calls for nothing. */
  static of(machine: Machine, onSlow: string): Pace | undefined {
    const field = /^conflate:(.*)/s.exec(onSlow)?.[1];
    return onSlow === "block" || field !== undefined ? new Pace(machine, field) : undefined;
  }

  /** There was no message. */
  handleIdle(): void {
    this.#busySince = undefined;
    this.#batchEnd = 0;
  }

  /** The program wants another message. */
  handleBusy(link: Link): void {
    if (--this.#unclocked <= 0) this.#readClock(link);
  }

  #readClock(link: Link): void {
    const now = Date.now();
    this.#unclocked = now === this.#lastReading ? STRIDE : 0;
    this.#lastReading = now;
    this.#busySince ??= now;
    if (Math.abs(now - this.#busySince) < INTERVAL_MS) return;
    this.#busySince = now;
    if (this.#field === undefined) {
      this.#machine.run(MAIN, { heartbeat: false });
      link.send();
    } else if (link.refresh().takenBytes >= this.#batchEnd) {
      this.#batchEnd = this.#machine.run(MAIN, { conflate: this.#field }) as number;
      link.setPaused(false);
    }
  }
}
