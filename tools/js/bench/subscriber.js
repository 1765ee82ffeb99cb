// One turn's subscriber. It reads every field of every event, and checks it.

import WebSocket from "ws";

import { BLOCK, HEAP_START, quote, SCHEMA } from "./quotes.js";

const [contender, url, total] = process.argv.slice(2);
const [count, warmUp] = [Number(total), Math.floor(total / 10)];
const expected = Array.from({ length: BLOCK }, (_, nth) => quote(nth));
let taken = 0;
let start;

function take(id, symbol, price, size) {
  const wanted = expected[taken % BLOCK];
  if (id !== wanted.id || symbol !== wanted.symbol || price !== wanted.price || size !== wanted.size) {
    throw new Error(`${contender}: event ${taken} is wrong`);
  }
  if (++taken % (25 * BLOCK) === 0) process.send({ taken });
  if (taken === warmUp) start = { ms: performance.now(), cpu: process.cpuUsage() };
  if (taken < count) return;
  const { user, system } = process.cpuUsage(start.cpu);
  const perSecond = ((count - warmUp) * 1e3) / (performance.now() - start.ms);
  process.send({ perSecond, perCpuSecond: ((count - warmUp) * 1e6) / (user + system) }, () => process.exit());
}

let view = new DataView(new ArrayBuffer(0));

/** Payloads share buffers, so one view serves many. It takes the symbol for ASCII, which Tamis's client may not. */
function takePayload(data) {
  if (view.buffer !== data.buffer) view = new DataView(data.buffer);
  const start = data.byteOffset;
  let symbol = "";
  for (let at = HEAP_START; at < data.length; at++) symbol += String.fromCharCode(data[at]);
  take(
    view.getBigUint64(start + 2, true),
    symbol,
    view.getFloat64(start + 18, true),
    view.getUint32(start + 26, true),
  );
}

if (contender.startsWith("tamis")) {
  const client = await (await import("tamis")).connect(url, { onSlow: "block" });
  await client.declare(SCHEMA);
  await client.subscribe("quote");
  process.send({ taken });
  if (contender.endsWith("for await")) {
    for await (const { fields } of client) take(fields.id, fields.symbol, fields.price, fields.size);
  }
  for (;;) {
    const { fields } = client.recvBuffered() ?? (await client.recv());
    take(fields.id, fields.symbol, fields.price, fields.size);
  }
} else {
  globalThis.WebSocket = WebSocket;
  const client = await (await import("@nats-io/nats-core")).wsconnect({ servers: url, reconnect: false });
  const isIterated = contender.endsWith("for await");
  const subscription = client.subscribe(
    "quote",
    isIterated ? {} : { callback: (_, message) => takePayload(message.data) },
  );
  await client.flush();
  process.send({ taken });
  if (isIterated) for await (const message of subscription) takePayload(message.data);
  throw (await client.closed()) ?? new Error("NATS closed the connection");
}
