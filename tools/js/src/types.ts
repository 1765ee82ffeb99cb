/** What programs give to a client, and get from it. */

import type { Decimal } from "./decimal.js";
import type { TamisError } from "./error.js";

/** What a field holds. */
export type FieldType =
  | "bool"
  | "i32"
  | "i64"
  | "u32"
  | "u64"
  | "f64"
  | `decimal(${number})`
  | "timestamp"
  | "string"
  | "bytes"
  | "json";

/** One named part of a type. */
export interface Field {
  readonly name: string;
  readonly type: FieldType;
  readonly optional?: boolean;
}

/** A type of event. */
export interface Schema {
  readonly name: string;
  readonly fields: readonly Field[];
  /** Routers keep the newest event for each value of these fields. */
  readonly key?: readonly string[];
  /** For how long a key lasts without an update, such as `10m`. */
  readonly expire?: string;
}

/** A field's value. `i64`, `u64` and `timestamp` (in nanoseconds) are bigints, and `json` is its text. */
export type Value = boolean | number | bigint | Decimal | string | Uint8Array;

/** An event's values by their fields' names, without the absent ones. */
export type Fields = Record<string, Value | undefined>;

/** The values of an event to publish. Null and undefined are absent. */
export type Values = Readonly<Record<string, Value | Date | null | undefined>>;

/** One value of a filter's parameter. */
export type Param = boolean | number | bigint | Decimal | string | Date | null;

/** Values for a filter's `:names`: one each, or a list for `IN :name`. */
export type Params = Readonly<Record<string, Param | readonly Param[]>>;

/** How a filter is read. */
export interface FilterOptions {
  /** Lets the filter name fields that its type lacks. Each counts as absent until the type gains it. */
  lateFields?: boolean;
}

/** The right to publish one type on one client. It outlasts a reconnection. */
export interface Publication {
  readonly schema: Schema;
}

/** What an event is known by. */
export interface Position {
  /** The router at which it entered. */
  origin: string;
  source: string | undefined;
  stream: string;
  /** Its number in that stream. */
  number: bigint;
  /** When it arrived at its origin, in nanoseconds since 1970. */
  time: bigint;
}

/** An event. */
export interface Delivery {
  kind: "event";
  type: string;
  fields: Fields;
  /** There is one if the client has positions, and the network gives them. */
  position: Position | undefined;
  /** With the option `matched`: the subscriptions that match it, ascending. */
  matched: bigint[] | undefined;
}

/** A key that has left the client's views. */
export interface Left {
  kind: "left";
  type: string;
  /** Those of its key. */
  fields: Fields;
}

/** Why events were lost. */
export type GapReason =
  "queue_full" | "conflated" | "route" | "reconnect" | "source" | "datagram" | "history" | "restart";

/** Events are missing here. */
export interface Gap {
  kind: "gap";
  /** Their type, unless they could be of any. */
  type: string | undefined;
  reason: GapReason;
  /** How many, where that is known. */
  count: bigint | undefined;
  /** The same as a sentence. */
  message: string;
}

/** What a subscriber receives. Later releases may add kinds. */
export type Message =
  | Delivery
  | Left
  | Gap
  /** A subscription that waited for its type is now in force. */
  | { kind: "active"; id: bigint }
  /** The router has made a subscription for `subscribeAll`. */
  | { kind: "matched"; id: bigint; type: string }
  /** A subscription is gone. */
  | { kind: "ended"; id: bigint; error: TamisError }
  /** The views have had all the values so far. */
  | { kind: "current" }
  /** The past has been read, and what follows is live. */
  | { kind: "level" }
  /** The client has come to its `until`. */
  | { kind: "end" };

/** How to connect. Times are in seconds. */
export interface Options {
  /** What operators see this connection as. */
  name?: string;
  /** For a router that asks for one. It is sent inside the connection, never in a URL. */
  token?: string;
  /** In Node: turns TLS on, trusting the authorities in this PEM file. */
  tlsCa?: string;
  /** How long to wait for a connection, and for a sign of life. 15 by default. */
  timeout?: number;
  /** For how long to try to connect again after a break. It may be `Infinity`. With 0, the default, a break is an error. */
  reconnect?: number;
  /** What the router does if this client falls behind. `drop` by default. */
  onSlow?: "drop" | "block" | "disconnect" | "catch-up" | `conflate:${string}`;
  /** The most that is held of messages that have not been received. 64 MiB by default. */
  inboxBytes?: number;
  /** Makes an update or an unsubscription keep the events that had arrived, and fail the new filter. */
  keepArrived?: boolean;
  /** Tells which subscriptions each event matches. */
  matched?: boolean;
  /** Where its subscriptions begin: `start`, a duration such as `10m`, or a time. */
  since?: string | Date;
  /** Begins just after what an earlier client had received. */
  cursor?: string;
  /** Where they end: `now`, or a time. */
  until?: string | Date;
  /** Asks for positions and a cursor. So do `since`, `cursor`, `until` and `catch-up`. */
  positions?: boolean;
  /** Makes each subscription a live view of a keyed type. */
  current?: boolean;
  /** Gives at most one event for each key in this time, the newest. */
  every?: number;
  /** Publishes as a named source, `NAME` or `NAME@RUN`. */
  source?: string;
  /** How much of a source's recent events is kept, to send again after a reconnection. 32 MiB by default. */
  resendBytes?: number;
  /** Makes `sync` wait until the events are on the router's disk. */
  durable?: boolean;
}
