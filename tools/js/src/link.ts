/** One socket, and the session whose bytes it carries. */

import { asError, errorOf, type Failure, Outage } from "./error.js";
import { type Machine, MAIN, type Status } from "./machine.js";
import type { Platform, Socket } from "./platform.js";
import type { Settings } from "./settings.js";

/** The router takes messages of up to 1 MiB. */
const PIECE_BYTES = 512 << 10;

export class Link {
  readonly url: string;
  /** Is called when anything has happened to it. */
  onChange: () => void = () => undefined;
  readonly #machine: Machine;
  readonly #socket: Socket;
  #handle: number;
  #status: Status;
  #failures: Failure[] = [];
  #ending: Error | undefined;
  #isOpen = false;
  #isClosed = false;
  #isPaused = false;
  #heard = 0;

  constructor(platform: Platform, machine: Machine, url: string, { name, token }: Settings) {
    this.url = url;
    this.#machine = machine;
    this.#socket = platform.open(url, {
      opened: () => {
        this.#isOpen = true;
        this.send();
      },
      received: (bytes) => {
        this.#receive(bytes);
      },
      drained: () => {
        this.onChange();
      },
      closed: (cause) => {
        this.#isClosed = true;
        this.end(
          new Outage(`${this.#isOpen ? "lost the connection" : "cannot connect"} to ${url}: ${cause}`),
        );
      },
    });
    this.#handle = machine.run(MAIN, { greet: [name, token] }) as number;
    this.#status = machine.run(this.#handle, { status: [] }) as Status;
  }

  get handle(): number {
    return this.#handle;
  }

  /** As of the last input or refresh. */
  get status(): Status {
    return this.#status;
  }

  /** Why it carries nothing more, once that is so. */
  get ending(): Error | undefined {
    return this.#ending;
  }

  get isPaused(): boolean {
    return this.#isPaused;
  }

  get canPause(): boolean {
    return this.#socket.setPaused !== undefined;
  }

  /** A number that grows whenever the router sends something. */
  get heard(): number {
    return this.#heard;
  }

  unsentBytes(): number {
    return this.#socket.unsentBytes();
  }

  /** Sends the session's output, and returns its present status. */
  refresh(): Status {
    this.send();
    this.#note(this.#machine.run(this.#handle, { status: [] }) as Status);
    return this.#status;
  }

  takeFailures(): Failure[] {
    return this.#failures.splice(0);
  }

  send(): void {
    if (!this.#isOpen || this.#ending || this.#machine.outputBytes(this.#handle) === 0) return;
    const output = this.#machine.takeOutput(this.#handle);
    for (let at = 0; at < output.length; at += PIECE_BYTES)
      this.#socket.send(output.subarray(at, at + PIECE_BYTES));
  }

  setPaused(isPaused: boolean): void {
    if (isPaused === this.#isPaused || !this.canPause) return;
    this.#isPaused = isPaused;
    this.#socket.setPaused?.(isPaused);
  }

  /** The client's session goes on over this link. */
  adopt(hasMoved: boolean): void {
    this.#machine.run(this.#handle, { adopt: hasMoved });
    this.#handle = MAIN;
  }

  /** Ends it and frees its session, which must not be in use. */
  discard(): void {
    this.onChange = () => undefined;
    this.end(new Outage("the connection was not needed"));
    this.#machine.run(this.#handle, { discard: [] });
  }

  end(cause: Error): void {
    if (!this.#ending) {
      this.#ending = cause;
      this.#socket.abort();
    }
    this.onChange();
  }

  /** Ends it once its output has gone out, or the time is over. */
  async close(cause: Error, timeoutMs: number): Promise<void> {
    if (this.#ending) return;
    this.send();
    this.#ending = cause;
    this.setPaused(false);
    this.#socket.close();
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, timeoutMs);
      this.onChange = () => {
        if (!this.#isClosed) return;
        clearTimeout(timer);
        resolve();
      };
    });
    this.#socket.abort();
  }

  #receive(bytes: Uint8Array): void {
    if (this.#ending) return;
    this.#heard++;
    try {
      this.#note(this.#machine.receive(this.#handle, bytes));
    } catch (thrown) {
      this.end(asError(thrown));
      return;
    }
    // An answer may have had a source send its events again.
    this.send();
    if (this.#status.farewell) this.end(errorOf(this.#status.farewell));
    else this.onChange();
  }

  #note(status: Status): void {
    this.#status = status;
    for (const failure of status.failures) this.#failures.push(failure);
  }
}
