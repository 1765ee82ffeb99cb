// What the scenarios of every client leave out.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { test } from "node:test";
import { promisify } from "node:util";

import { connect, Decimal } from "tamis";
import { WebSocketServer } from "ws";

import { nextEvent, publishTicks, startRouter, tally, TICK } from "./kit.js";

const fieldsOf = (kinds) => Object.entries(kinds).map(([name, type]) => ({ name, type, optional: true }));

test("each example in the docs prints what they say", async (t) => {
  const page = await readFile("javascript.md", "utf8");
  const examples = [...page.matchAll(/```js\n(.*?)```\n\n```text\n(.*?)```/gs)];
  assert.equal(examples.length, page.split("```js\n").length - 1);
  assert.ok(examples.length > 0);
  for (const [, code, printed] of examples) {
    const router = await startRouter(t);
    await writeFile("example.mjs", code.replaceAll("ws://127.0.0.1:7421", router.url));
    assert.equal((await promisify(execFile)(process.execPath, ["example.mjs"])).stdout, printed);
  }
});

test("a field takes each value that means one thing for it, and no other", async (t) => {
  const client = await (await startRouter(t)).connect();
  const kinds = {
    i: "i64",
    u: "u32",
    d: "decimal(2)",
    f: "f64",
    t: "timestamp",
    s: "string",
    b: "bytes",
    j: "json",
  };
  const all = await client.advertise({
    name: "all",
    fields: fieldsOf({ ...kinds, ["__proto__"]: "decimal(0)" }),
  });
  await client.subscribe("all");
  const long = "\ufeff" + "é🚢".repeat(5000);
  for (const [given, read] of [
    [
      { i: -7, u: 7n, f: -0, s: null },
      { i: -7n, u: 7, f: -0 },
    ],
    [
      { d: 0.1, f: NaN, s: long },
      { d: new Decimal(10n, 2), f: NaN, s: long },
    ],
    [
      { d: "-1.5", t: new Date(1), b: Uint8Array.of(0, 255) },
      { d: new Decimal(-150n, 2), t: 1_000_000n, b: Uint8Array.of(0, 255) },
    ],
    [
      { t: "1970-01-01T00:00:01Z", s: "é" },
      { t: 1_000_000_000n, s: "é" },
    ],
    [{ ["__proto__"]: 3 }, { ["__proto__"]: new Decimal(3n, 0) }],
  ]) {
    await client.publish(all, given);
    assert.deepEqual((await nextEvent(client)).fields, read);
  }
  const misfits = [
    { i: 2 ** 53 },
    { i: 2n ** 63n },
    { i: 2n ** 64n },
    { i: "1" },
    { u: -1 },
    { u: 1.5 },
    { d: 0.001 },
  ];
  for (const values of [
    ...misfits,
    { t: 5 },
    { t: new Date(NaN) },
    { s: 1 },
    { j: "{" },
    { j: {} },
    { other: 1 },
  ]) {
    await assert.rejects(client.publish(all, values), {
      name: "TamisError",
      message: RegExp(`\`${Object.keys(values)}\``),
    });
  }
  await client.sync();
  assert.equal(client.recvBuffered(), undefined);
});

test("events that are read in the inbox equal those that the state machine lays out", async (t) => {
  const router = await startRouter(t);
  const [quick, plain] = [await router.connect(), await router.connect({ matched: true })];
  const publisher = await router.connect();
  let seed = 1;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const word = () => (BigInt(random(2 ** 30)) << 34n) | BigInt(random(2 ** 30));
  const text = () => Array.from({ length: random(15) }, () => ["\0", "a", "b", "é"][random(4)]).join("");
  const makers = {
    bool: () => random(2) === 1,
    i32: () => random(2 ** 30) - 2 ** 29,
    u32: () => 4 * random(2 ** 30),
    i64: () => BigInt.asIntN(64, word()),
    u64: word,
    f64: () => random(1000) / 7,
    "decimal(0)": () => new Decimal(BigInt.asIntN(64, word()), 0),
    "decimal(18)": () => new Decimal(BigInt.asIntN(64, word()), 18),
    timestamp: () => BigInt.asIntN(64, word()),
    string: text,
    bytes: () => new TextEncoder().encode(text()),
    json: () => JSON.stringify([text()]),
  };
  const publications = [];
  for (const name of ["mixed.a", "mixed.b", "mixed.c"]) {
    const field = (type) => ({
      name: `"]; ${type} \\`,
      type,
      optional: name === "mixed.a" || random(2) === 1,
    });
    publications.push(await publisher.advertise({ name, fields: Object.keys(makers).map(field) }));
  }
  for (const client of [quick, plain]) await client.subscribeAll("mixed.");
  const sent = [];
  for (let nth = 0; nth < 3000; nth++) {
    const [publication, share] = [publications[(nth >> 4) % 3], random(5)];
    const given = publication.schema.fields.filter(({ optional }) => !optional || random(4) < share);
    sent.push([publication.schema.name, Object.fromEntries(given.map((it) => [it.name, makers[it.type]()]))]);
    await publisher.publish(publication, sent[nth][1]);
  }
  await publisher.sync();
  for (const client of [quick, plain]) {
    const events = [];
    while (events.length < sent.length) events.push(await nextEvent(client));
    assert.deepEqual(
      events.map(({ type, fields }) => [type, fields]),
      sent,
    );
  }
});

test("an update in the midst of a backlog discards just what fails it", async (t) => {
  const client = await (await startRouter(t)).connect();
  const id = await client.subscribe("tick");
  await publishTicks(client, 100);
  assert.equal((await tally(client, 10)).events, 10);
  await client.update(id, "n < 12 OR n > 97");
  const rest = Array.from({ length: 5 }, () => client.recvBuffered()?.fields.n);
  assert.deepEqual(rest, [10, 11, 98, 99, undefined]);
});

test("a conflating subscriber that stays busy skips to the newest event", async (t) => {
  const client = await (await startRouter(t)).connect({ onSlow: "conflate:pad" });
  await client.subscribe("tick");
  await publishTicks(client, 1000);
  // Each look at the clock finds it a second later.
  let now = Date.now();
  t.mock.method(Date, "now", () => (now += 1000));
  assert.deepEqual(await tally(client, 1000), { events: 1, lost: 999, reasons: ["conflated"] });
});

test("a decimal keeps its digits and has no operators", () => {
  for (const text of ["0", "-0.05", "922337203685477.5807"]) assert.equal(`${Decimal.parse(text)}`, text);
  assert.equal(JSON.stringify([Decimal.parse("1.50")]), '["1.50"]');
  assert.throws(() => Decimal.parse("9") < Decimal.parse("10"), TypeError);
  assert.throws(() => Decimal.parse("1e3"), /not a decimal/);
});

test("calls that are not awaited keep their order, and each has its own outcome", async (t) => {
  const client = await (await startRouter(t)).connect({ matched: true });
  const [ticks, values] = [await client.advertise(TICK), { n: 1 }];
  const calls = [client.subscribe("tick", "n IN :some", { some: [1, 2] }), client.subscribe("tick", "m > 1")];
  calls.push(
    client.publish(ticks, values),
    client.subscribe("tick", "m > 1 OR n = 2", {}, { lateFields: true }),
  );
  values.n = 2;
  calls.push(client.publish(ticks, values), client.describe("nothing"), client.describe("tick"));
  const [first, bad, , second, , unknown, known] = await Promise.allSettled(calls);
  assert.equal(bad.reason.code, "bad_filter");
  assert.deepEqual([unknown, known.value], [{ status: "fulfilled", value: undefined }, ticks.schema]);
  const events = [await nextEvent(client), await nextEvent(client)];
  assert.deepEqual(
    events.map((it) => it.fields.n),
    [1, 2],
  );
  assert.deepEqual(events[1].matched, [first.value, second.value]);
});

test("a subscriber reads the fields that its type gains", async (t) => {
  const client = await (await startRouter(t)).connect();
  await client.subscribe("grows");
  for (const values of [{ a: 1 }, { a: 2, b: 3 }]) {
    const fields = Object.keys(values).map((name) => ({ name, type: "i32", optional: true }));
    await client.publish(await client.advertise({ name: "grows", fields }), values);
    assert.deepEqual((await nextEvent(client)).fields, values);
  }
});

test("events from before a revision are read by the type as it now is", async (t) => {
  const router = await startRouter(t);
  const publisher = await router.connect();
  const before = await publisher.advertise({
    name: "revised",
    fields: fieldsOf({ gone: "string", n: "i32" }),
  });
  for (const n of [1, 2]) await publisher.publish(before, { gone: "x", n });
  await publisher.sync();
  const schema = { name: "revised", fields: fieldsOf({ n: "i64" }) };
  const request = {
    method: "PUT",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(schema),
  };
  const response = await fetch(`http://${router.api}/v1/types/revised?replace=true`, request);
  assert.ok(response.ok, await response.text());
  const client = await router.connect({ since: "start" });
  await client.subscribe("revised");
  await client.publish(await client.advertise(schema), { n: 2n ** 60n });
  for (const n of [1n, 2n, 2n ** 60n]) assert.deepEqual((await nextEvent(client)).fields, { n });
});

test("an event that is larger than a message and than the inbox arrives whole", async (t) => {
  const router = await startRouter(t, "--set", "limit.event_bytes=4000000");
  const [subscriber, publisher] = [await router.connect({ inboxBytes: 1 << 16 }), await router.connect()];
  await subscriber.subscribe("tick");
  const [event] = await Promise.all([nextEvent(subscriber), publishTicks(publisher, 1, 3_000_000)]);
  assert.equal(event.fields.pad.length, 3_000_000);
});

test("a subscriber that does not receive stops reading, so the router drops and counts", async (t) => {
  const router = await startRouter(t, "--set", "queue.bytes=1048576");
  const subscriber = await router.connect({ inboxBytes: 512 << 20 });
  await subscriber.subscribe("tick");
  await publishTicks(await router.connect(), 2000, 20_000);
  const { events, lost, reasons } = await tally(subscriber, 2000);
  assert.deepEqual([events + lost, reasons], [2000, ["queue_full"]]);
});

test("a blocking subscriber loses nothing through a small inbox", async (t) => {
  const router = await startRouter(t);
  const subscriber = await router.connect({ onSlow: "block", inboxBytes: 1 << 16 });
  await subscriber.subscribe("tick");
  await publishTicks(await router.connect(), 2000, 1000);
  assert.equal((await tally(subscriber, 2000)).events, 2000);
});

test("what had arrived before a break is received, and then a gap", async (t) => {
  const router = await startRouter(t);
  const client = await router.connect({ reconnect: 60 });
  await client.subscribe("tick");
  await publishTicks(client, 3);
  await router.kill();
  await startRouter(t, "--api", router.api);
  assert.equal((await tally(client, 3)).events, 3);
  assert.equal((await client.recv()).reason, "reconnect");
  await publishTicks(client, 1);
  assert.equal((await nextEvent(client)).fields.n, 0);
});

test("a frozen router counts as a break", async (t) => {
  const router = await startRouter(t);
  const client = await router.connect({ timeout: 3 });
  await client.subscribe("tick");
  router.child.kill("SIGSTOP");
  await assert.rejects(client.recv(), /no sign of life/);
});

test("a wait ends with its signal or with the client, and closing sends what was published", async (t) => {
  const router = await startRouter(t);
  const [client, subscriber, stop] = [await router.connect(), await router.connect(), new AbortController()];
  const ticks = await client.advertise(TICK);
  await subscriber.subscribe("tick");
  const waiting = subscriber.recv({ signal: stop.signal });
  stop.abort();
  await assert.rejects(waiting, { name: "AbortError" });
  const next = client[Symbol.asyncIterator]().next();
  await client.publish(ticks, { n: 5 });
  await client.close();
  assert.equal((await next).done, true);
  assert.equal((await nextEvent(subscriber)).fields.n, 5);
  await assert.rejects(client.publish(ticks, { n: 6 }), /closed/);
});

test("bad options are named", async (t) => {
  const router = await startRouter(t);
  for (const [options, message] of [
    [{ keep_arrived: true }, /no option `keep_arrived`/],
    [{ reconnect: "5" }, /`reconnect` must be a number/],
    [{ since: "lately" }, /`since`: write start/],
    [{ cursor: "AAAA" }, /`cursor`: .*damaged/],
    [{ current: true, keepArrived: true }, /a view/],
    [{ tlsCa: "package.json" }, /no certificate/],
  ]) {
    await assert.rejects(router.connect(options), { name: "TamisError", message });
  }
  const client = await router.connect();
  await assert.rejects(
    client.declare({ name: "x", fields: fieldsOf({ a: "int" }) }),
    /"int" is not a field type.*json$/,
  );
});

test("a token is in no URL or header, and a server that is no router is an error", async (t) => {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  t.after(() => server.close());
  await once(server, "listening");
  const address = `127.0.0.1:${server.address().port}`;
  for (const url of [`ws://${address}/?token=hush`, `ws://me:hush@${address}`]) {
    await assert.rejects(
      connect(url),
      ({ message }) => message.includes("`token`") && !message.includes("hush"),
    );
  }
  const refused = assert.rejects(connect(address, { token: "hush" }), { name: "TamisError" });
  const [socket, request] = await once(server, "connection");
  assert.ok((await once(socket, "message"))[0].includes("hush"));
  assert.equal(request.url, "/v1/socket");
  assert.doesNotMatch(request.rawHeaders.join(), /hush/);
  socket.send(Buffer.from("this is no preamble"));
  await refused;
});
