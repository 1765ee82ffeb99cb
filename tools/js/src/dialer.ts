/** Makes connections to the routers of a list. */

import { errorOf, Outage, TamisError } from "./error.js";
import { Link } from "./link.js";
import type { Machine, Status } from "./machine.js";
import type { Platform } from "./platform.js";
import type { Opening, Settings } from "./settings.js";
import { Signal } from "./signal.js";

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 2000;

export class Dialer {
  readonly #platform: Platform;
  readonly #machine: Machine;
  readonly #settings: Settings;
  readonly #urls: readonly string[];
  readonly #stopping = new AbortController();
  #opening: Opening;

  constructor(platform: Platform, machine: Machine, urls: readonly string[], settings: Settings) {
    this.#platform = platform;
    this.#machine = machine;
    this.#urls = urls;
    this.#settings = settings;
    this.#opening = settings.opening;
  }

  /** Later connections begin there. */
  resumeAt(cursor: string): void {
    this.#opening = { ...this.#opening, cursor };
  }

  /** Whatever it is doing fails with this, and so does all that follows. */
  stop(cause: Error): void {
    this.#stopping.abort(cause);
  }

  /** Tries each router in turn, while the errors are of one that is away. Any other would come from all of them. */
  async dial(first = 0): Promise<Link> {
    const start = first % this.#urls.length;
    let last: unknown;
    for (const url of [...this.#urls.slice(start), ...this.#urls.slice(0, start)]) {
      try {
        return await this.#connect(url, this.#settings.timeoutMs, this.#opening);
      } catch (thrown) {
        if (!mayPass(thrown)) throw thrown;
        last = thrown;
      }
    }
    throw last;
  }

  /** Goes round the list for as long as the client may reconnect, from the router at `url` or the one after it. */
  async redial(url: string, movesOn: boolean): Promise<Link> {
    const deadline = performance.now() + this.#settings.reconnectMs;
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      // A router that restarts would otherwise have all its clients back in the same instant.
      await this.#pause(Math.min((pauseMs * (1 + Math.random())) / 2, deadline - performance.now()));
      try {
        return await this.dial(this.#urls.indexOf(url) + Number(movesOn));
      } catch (thrown) {
        if (!mayPass(thrown) || performance.now() >= deadline) throw thrown;
      }
    }
  }

  /** Whether a router answers a second connection. A refusal is an answer too. */
  async probe(url: string, timeoutMs: number): Promise<boolean> {
    try {
      (await this.#connect(url, timeoutMs)).discard();
      return true;
    } catch (thrown) {
      return !(thrown instanceof Outage);
    }
  }

  async #pause(ms: number): Promise<void> {
    const over = new Signal();
    const timer = setTimeout(over.notify.bind(over), Math.max(ms, 0));
    await over.wait(this.#stopping.signal);
    clearTimeout(timer);
  }

  async #connect(url: string, timeoutMs: number, opening?: Opening): Promise<Link> {
    const { signal } = this.#stopping;
    signal.throwIfAborted();
    const link = new Link(this.#platform, this.#machine, url, this.#settings);
    const changed = new Signal();
    link.onChange = changed.notify.bind(changed);
    const timer = setTimeout(() => {
      link.end(new Outage(`${url} has not answered in ${timeoutMs / 1000} s`));
    }, timeoutMs);
    const until = async (isDone: (status: Status) => boolean): Promise<void> => {
      for (;;) {
        signal.throwIfAborted();
        if (link.ending) throw link.ending;
        if (isDone(link.refresh())) return;
        await changed.wait(signal);
      }
    };
    try {
      await until((status) => status.isWelcome);
      if (opening) this.#machine.run(link.handle, { open: opening });
      await until((status) => status.isSettled);
      const [failure] = link.takeFailures();
      if (failure) throw errorOf(failure);
      return link;
    } catch (thrown) {
      link.discard();
      throw thrown;
    } finally {
      clearTimeout(timer);
    }
  }
}

function mayPass(thrown: unknown): boolean {
  return thrown instanceof Outage || (thrown instanceof TamisError && thrown.code === "limit");
}
