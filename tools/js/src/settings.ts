/** Checks a client's options and addresses, and works out what follows from them. */

import { TamisError } from "./error.js";
import type { Options } from "./types.js";

const MAX_BUFFER_BYTES = 1 << 29;
/** A timer that is set for longer goes off at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

const KINDS: Record<keyof Options, "string" | "number" | "boolean" | "time"> = {
  name: "string",
  token: "string",
  tlsCa: "string",
  timeout: "number",
  reconnect: "number",
  onSlow: "string",
  inboxBytes: "number",
  keepArrived: "boolean",
  matched: "boolean",
  since: "time",
  cursor: "string",
  until: "time",
  positions: "boolean",
  current: "boolean",
  every: "number",
  source: "string",
  resendBytes: "number",
  durable: "boolean",
};

/** What is asked of each new connection, as the state machine takes it. */
export interface Opening {
  positions: boolean;
  since: string | undefined;
  cursor: string | undefined;
  until: string | undefined;
  current: boolean;
  everyNs: number;
  onSlow: string;
  keepArrived: boolean;
  matched: boolean;
  source: string | undefined;
  resendBytes: number;
  durable: boolean;
  dropPastBytes: number | undefined;
}

export interface Settings {
  name: string;
  token: string | undefined;
  timeoutMs: number;
  reconnectMs: number;
  inboxBytes: number;
  opening: Opening;
}

export function settingsOf(options: Options): Settings {
  checkKinds(options);
  const { onSlow = "drop", current = false, every = 0, keepArrived = false, reconnect = 0, cursor } = options;
  const [since, until] = [options.since, options.until].map((it) =>
    it instanceof Date ? it.toISOString() : it,
  );
  const hasViews = current || every > 0;
  const positions =
    options.positions === true || (since ?? cursor ?? until) !== undefined || onSlow === "catch-up";
  if (since !== undefined && cursor !== undefined) throw new TamisError("give `since` or `cursor`, not both");
  if (keepArrived && hasViews) {
    throw new TamisError("a view holds only what matches it now, so it cannot keep what has arrived");
  }
  const inboxBytes = bounded(options.inboxBytes ?? 64 << 20);
  const mayDrop = (onSlow === "drop" || onSlow.startsWith("conflate:")) && !hasViews && !positions;
  return {
    name: options.name ?? "",
    token: options.token,
    timeoutMs: Math.min((options.timeout ?? 15) * 1000, MAX_TIMER_MS),
    reconnectMs: reconnect * 1000,
    inboxBytes,
    opening: {
      positions,
      since,
      cursor,
      until,
      current,
      everyNs: Math.ceil(every * 1e9),
      onSlow,
      keepArrived,
      matched: options.matched ?? false,
      source: withRun(options.source),
      resendBytes: reconnect > 0 ? bounded(options.resendBytes ?? 32 << 20) : 0,
      durable: options.durable ?? false,
      dropPastBytes: mayDrop ? inboxBytes : undefined,
    },
  };
}

function checkKinds(options: Options): void {
  for (const [name, value] of Object.entries(options) as [string, unknown][]) {
    if (!Object.hasOwn(KINDS, name)) throw new TamisError(`there is no option \`${name}\``);
    const kind = KINDS[name as keyof Options];
    const fits = kind === "time" ? typeof value === "string" || value instanceof Date : typeof value === kind;
    if (value !== undefined && !fits) throw new TamisError(`\`${name}\` must be a ${kind}`);
    if (typeof value === "number" && !(value >= 0)) throw new TamisError(`\`${name}\` must be 0 or more`);
  }
}

function bounded(bytes: number): number {
  return Math.min(Math.floor(bytes), MAX_BUFFER_BYTES);
}

/** A source's run must be the same on every connection. */
function withRun(source: string | undefined): string | undefined {
  if (source === undefined || source.includes("@")) return source;
  const [run = 0n] = crypto.getRandomValues(new BigUint64Array(1));
  return `${source}@${run.toString(16).padStart(16, "0")}`;
}

/** The URLs of the routers' sockets. There is at least one. */
export function socketUrls(addresses: string | readonly string[], needsTls: boolean): string[] {
  const listed = (typeof addresses === "string" ? addresses.split(",") : addresses).map((it) => it.trim());
  const urls = listed.filter((it) => it !== "").map((it) => socketUrl(it, needsTls));
  if (urls.length === 0) throw new TamisError("name at least one router, such as ws://127.0.0.1:7421");
  return urls;
}

/** No message repeats the address, which may have a secret in it. */
function socketUrl(address: string, needsTls: boolean): string {
  const whole = address.includes("://")
    ? address.replace(/^http/i, "ws")
    : `${needsTls ? "wss" : "ws"}://${address}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  if (url?.protocol !== "ws:" && url?.protocol !== "wss:") {
    throw new TamisError("a router's address is that of its API, as ws://HOST:PORT or wss://HOST:PORT");
  }
  if (url.username || url.password || url.search || url.hash) {
    throw new TamisError(
      "a router's address has no user, query or fragment: give a token as the option `token`",
    );
  }
  if (needsTls && url.protocol === "ws:") throw new TamisError("`tlsCa` needs a wss:// address");
  url.pathname = url.pathname.replace(/\/(v1\/socket)?$|$/, "/v1/socket");
  return url.href;
}
