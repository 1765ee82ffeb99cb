// A subscription over server-sent events, which comes back after a break.
//
// It is read by fetch, since an EventSource can show no token and send no filter in a body.

import { Problem, request, route } from "./api.js";
import { parse } from "./json.js";

const KEPT_EVENTS = 8;
// A pause after each read leaves a fast stream to the router's `drop` policy, and the page responsive.
const PAUSE_MS = 50;
const RETRY_MS = 1000;
// The router says something every 15 s.
const SILENCE_MS = 40_000;

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

export class Feed {
  state = "Subscribing";
  received = 0;
  // The events that are known to be lost, and the gaps whose size nobody knows.
  lost = 0n;
  unknownGaps = 0;
  warnings = [];
  // Each is [its serial number, its JSON], newest first.
  newest = [];

  #wish;
  #stopping = new AbortController();
  #lastId;
  #hasBegun = false;

  constructor({ type, filter, current }) {
    this.#wish = { type, filter, current };
  }

  stop() {
    this.#stopping.abort();
  }

  // Ends when it is stopped, or throws when the router refuses it for good.
  async run() {
    try {
      while (!this.#stopping.signal.aborted) {
        await this.#follow().catch((error) => this.#handleBreak(error));
        if (this.#stopping.signal.aborted) break;
        this.state = "Reconnecting";
        await pause(RETRY_MS);
      }
    } finally {
      this.state = "Stopped";
    }
  }

  #handleBreak(error) {
    if (!(error instanceof Problem) || error.status >= 500) return;
    // A router that has restarted may not accept the place, and yet accept the subscription.
    if (!this.#lastId || this.state !== "Reconnecting") throw error;
    this.#lastId = undefined;
  }

  async #follow() {
    const { type, filter, current } = this.#wish;
    const silence = new AbortController();
    let timer;
    const heard = () => {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
    };
    try {
      heard();
      const response = await request(route(["events", type, "stream"], current ? { current } : { resume: true }), {
        method: "POST",
        body: JSON.stringify({ filter }),
        headers: this.#lastId && { "Last-Event-ID": this.#lastId },
        signal: AbortSignal.any([silence.signal, this.#stopping.signal]),
      });
      if (this.#hasBegun && !this.#lastId && !current) this.unknownGaps += 1;
      [this.#hasBegun, this.warnings] = [true, []];
      await this.#read(response.body.pipeThrough(new TextDecoderStream()).getReader(), heard);
    } finally {
      clearTimeout(timer);
      silence.abort();
    }
  }

  async #read(reader, heard) {
    for (let rest = "", read; !(read = await reader.read()).done; ) {
      heard();
      rest += read.value;
      // A large event comes in many pieces, and is searched only once.
      if (!read.value.includes("\n")) continue;
      const messages = rest.split("\n\n");
      rest = messages.pop();
      messages.forEach((message) => this.#take(message));
      await pause(PAUSE_MS);
    }
  }

  #take(message) {
    if (message === ": waiting") this.state = "Waiting for the type to be declared";
    if (message === ": subscribed") this.state = "Subscribed";
    if (message.startsWith(": warning: ")) this.warnings.push(message.replace(/^: /gm, ""));
    const lines = message.split("\n");
    const field = (name) => lines.find((line) => line.startsWith(`${name}: `))?.slice(name.length + 2);
    const [name, data] = [field("event") ?? "message", field("data")];
    this.#lastId = field("id") ?? this.#lastId;
    if (name === "end") throw new Problem(JSON.parse(data));
    if (name === "gap") this.#countGap(parse(data).count);
    if (data && (name === "message" || name === "left")) {
      this.received += 1;
      this.newest = [[this.received, data], ...this.newest.slice(0, KEPT_EVENTS - 1)];
    }
  }

  #countGap(count) {
    if (count === null) this.unknownGaps += 1;
    else this.lost += BigInt(count);
  }
}
