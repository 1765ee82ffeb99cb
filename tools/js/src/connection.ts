/** The client's session on one link after another: waiting for it, keeping its inbox bounded, and mending it. */

import type { Dialer } from "./dialer.js";
import { asError, errorOf, Outage, Overflow, TamisError } from "./error.js";
import type { Link } from "./link.js";
import { type Machine, MAIN, type Status } from "./machine.js";
import { Pace } from "./pace.js";
import type { Platform } from "./platform.js";
import { Records } from "./records.js";
import type { Settings } from "./settings.js";
import { Signal } from "./signal.js";
import { watchSilence } from "./silence.js";
import type { Message } from "./types.js";
import { MAX_FRAME_BYTES } from "./writer.js";

/** Output is sent at once when this much has gathered. */
const BATCH_BYTES = 128 << 10;
/** A publisher waits while its socket has this much to send. */
const UNSENT_BYTES = 1 << 20;
/** A socket that can pause does so with this much unread, unless something waits for it. */
const READ_AHEAD_BYTES = 1 << 20;
/** Room for the notices in an inbox that drops events, and for the last piece that was read. */
const SLACK_BYTES = 4 << 20;

export class Connection {
  readonly #platform: Platform;
  readonly #machine: Machine;
  readonly #dialer: Dialer;
  readonly #settings: Settings;
  readonly #records: Records;
  readonly #pace: Pace | undefined;
  readonly #changed = new Signal();
  #link: Link;
  #stopWatching: () => void = () => undefined;
  #isMending = false;
  /** Why it will never have another link. */
  #finalError: Error | undefined;
  #isClosed = false;
  #isSendDue = false;
  /** How many calls wait for an answer or for room, and how many for a message. */
  #asking = 0;
  #receiving = 0;
  /** Refusals of requests, and the first of an event, that the program has not been told of. */
  readonly #refusals: TamisError[] = [];
  #rejection: TamisError | undefined;
  /** How many tasks are in turn, and the end of the last. */
  #turns = 0;
  #lastTurn: Promise<unknown> = Promise.resolve();

  constructor(platform: Platform, machine: Machine, dialer: Dialer, settings: Settings, link: Link) {
    this.#platform = platform;
    this.#machine = machine;
    this.#dialer = dialer;
    this.#settings = settings;
    this.#records = new Records(machine, platform.mayCompile);
    this.#pace = Pace.of(machine, settings.opening.onSlow);
    this.#link = link;
    this.#attend(link);
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  /** Whether an event may go out now, and be in order. */
  get isClear(): boolean {
    return this.#turns === 0 && this.#hasRoom();
  }

  /** Runs a task after those before it. A refusal does not say which request it is of, so there is one at a time. */
  inTurn<T>(task: () => Promise<T>): Promise<T> {
    const run = async (): Promise<T> => {
      try {
        if (this.#finalError) throw this.#finalError;
        return await task();
      } finally {
        if (--this.#turns === 0) this.#changed.notify();
      }
    };
    const outcome = this.#turns++ === 0 ? run() : this.#lastTurn.then(run);
    this.#lastTurn = outcome.catch(() => undefined);
    return outcome;
  }

  /** Waits for the answer to the request that has just been made. */
  async settle(): Promise<void> {
    const earlier = this.#refusals.length;
    await this.#until((status) => status.isSettled);
    const [refusal] = this.#refusals.splice(earlier, 1);
    if (refusal) throw refusal;
  }

  /** Fails if the router has rejected an event since the last call. */
  checkEvents(): void {
    const rejection = this.#rejection;
    this.#rejection = undefined;
    if (rejection) throw rejection;
  }

  async awaitRoom(): Promise<void> {
    if (!this.#hasRoom()) await this.#until(() => this.#hasRoom());
  }

  flush(): Promise<void> {
    return this.#until(() => this.#hasRoom() && this.#link.unsentBytes() === 0);
  }

  /** Something has been published. It goes out with whatever follows at once. */
  handlePublished(): void {
    if (this.#machine.outputBytes(MAIN) >= BATCH_BYTES) {
      this.#sendBatch();
    } else if (!this.#isSendDue) {
      this.#isSendDue = true;
      this.#platform.soon(() => {
        this.#isSendDue = false;
        this.#sendBatch();
      });
    }
  }

  /** The next message, if one has arrived. */
  poll(): Message | undefined {
    if (this.#isClosed) this.#checkFinal();
    if (this.#refusals.length > 0 && this.#turns === 0) throw asError(this.#refusals.shift());
    this.#pace?.handleBusy(this.#link);
    const message = this.#records.next();
    if (!message) this.#handleIdle();
    return message;
  }

  async receive(abort?: AbortSignal): Promise<Message> {
    this.#receiving++;
    try {
      for (;;) {
        abort?.throwIfAborted();
        const message = this.poll();
        if (message) return message;
        await this.#changed.wait(abort);
      }
    } finally {
      this.#receiving--;
    }
  }

  async close(): Promise<void> {
    const cause = new TamisError("the client is closed");
    this.#isClosed = true;
    this.#finalError = cause;
    this.#stopWatching();
    this.#dialer.stop(cause);
    this.#changed.notify();
    await this.#link.close(cause, this.#settings.timeoutMs);
  }

  #hasRoom(): boolean {
    const { ending, status } = this.#link;
    return !ending && status.isRestored && status.isNearDisk && this.#link.unsentBytes() < UNSENT_BYTES;
  }

  #sendBatch(): void {
    if (this.#link.ending) return;
    if (this.#settings.opening.durable) this.#machine.run(MAIN, { syncIfDue: [] });
    this.#link.refresh();
  }

  #handleIdle(): void {
    this.#checkFinal();
    this.#pace?.handleIdle();
    const link = this.#link;
    if (link.ending) {
      this.#mend();
      return;
    }
    link.setPaused(false);
    if (this.#settings.opening.positions && this.#turns === 0 && link.status.isSubscriber) {
      this.#machine.run(MAIN, { startReading: [] });
      link.send();
    }
  }

  async #until(isDone: (status: Status) => boolean): Promise<void> {
    this.#asking++;
    try {
      for (;;) {
        const status = this.#link.refresh();
        this.#sortFailures();
        if (isDone(status)) return;
        this.#checkFinal();
        if (this.#link.ending) this.#mend();
        else this.#link.setPaused(false);
        await this.#changed.wait();
      }
    } finally {
      this.#asking--;
    }
  }

  #checkFinal(): void {
    if (this.#finalError) throw this.#finalError;
  }

  #sortFailures(): void {
    for (const failure of this.#link.takeFailures()) {
      if (failure.of_event) this.#rejection ??= errorOf(failure);
      else this.#refusals.push(errorOf(failure));
    }
  }

  #attend(link: Link): void {
    this.#link = link;
    this.#stopWatching = watchSilence(link, this.#machine, this.#dialer, this.#settings.timeoutMs);
    link.onChange = () => {
      if (link === this.#link) this.#handleChange(link);
    };
    link.refresh();
    this.#handleChange(link);
  }

  #handleChange(link: Link): void {
    this.#sortFailures();
    if (link.ending) {
      this.#stopWatching();
      if (!this.#mayMend(link.ending)) this.#finalError ??= link.ending;
      // A new link would take the place of what has arrived, so it waits until that is received, or a call needs it.
      else if (link.refresh().unreadBytes === 0 || !link.status.isSubscriber) this.#mend();
    } else {
      this.#boundInbox(link);
    }
    this.#changed.notify();
  }

  #boundInbox(link: Link): void {
    const { inboxBytes, opening } = this.#settings;
    const { unreadBytes } = link.status;
    if (link.canPause && this.#asking + this.#receiving === 0) {
      if (unreadBytes > Math.min(READ_AHEAD_BYTES, inboxBytes / 2)) link.setPaused(true);
      return;
    }
    // A receiver that waits may have had only a part of one large event.
    const limit = this.#receiving > 0 ? Math.max(inboxBytes, MAX_FRAME_BYTES) : inboxBytes;
    const slack = opening.dropPastBytes !== undefined || this.#receiving > 0 ? SLACK_BYTES : 0;
    if (unreadBytes > limit + slack) {
      link.end(
        new Overflow(`over ${inboxBytes} bytes of events have not been received (\`inboxBytes\`)`, "slow"),
      );
    }
  }

  #mayMend(cause: Error): boolean {
    const { onSlow, positions } = this.#settings.opening;
    if (cause instanceof Overflow) return onSlow === "block" ? positions : onSlow !== "disconnect";
    return cause instanceof Outage && this.#settings.reconnectMs > 0;
  }

  #mend(): void {
    if (this.#isMending || this.#finalError) return;
    this.#isMending = true;
    const { url, ending } = this.#link;
    const cursor = this.#machine.run(MAIN, { break: [] }) as string | null;
    if (cursor !== null) this.#dialer.resumeAt(cursor);
    this.#dialer
      .redial(url, ending instanceof Outage)
      .then((link) => {
        this.#isMending = false;
        if (this.#isClosed) {
          link.discard();
          return;
        }
        link.adopt(link.url !== url);
        this.#attend(link);
      })
      .catch((thrown: unknown) => {
        this.#finalError ??= asError(thrown);
        this.#changed.notify();
      });
  }
}
