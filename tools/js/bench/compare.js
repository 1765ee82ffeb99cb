// Compares receiving over WebSocket with the official NATS client, in alternating turns.
// Usage: node bench/compare.js PATH_TO_TAMIS [--events N] [--turns N]
//
// Each subscriber has a process of its own. This one publishes ready-made bytes over TCP, and stays a fixed number of events
// ahead, so that each gets what it can take and loses none.

import { fork, spawn } from "node:child_process";
import { on, once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createConnection } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";

import { BLOCK, encode, quote, SCHEMA } from "./quotes.js";

const AHEAD = 100 * BLOCK;
const FIELD_TAGS = { u32: 4, u64: 5, f64: 6, string: 9 };

const options = { events: { type: "string", default: "3000000" }, turns: { type: "string", default: "5" } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });
if (positionals.length !== 1) throw new Error("usage: compare.js PATH_TO_TAMIS [--events N] [--turns N]");
const events = Math.ceil(values.events / BLOCK) * BLOCK;
const payloads = Array.from({ length: BLOCK }, (_, nth) => encode(quote(nth)));
const children = [];
const scratch = mkdtempSync(join(tmpdir(), "tamis-bench-"));
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(scratch, { recursive: true });
});

const u32 = (number) => Buffer.from(Uint32Array.of(number).buffer);
const text = (string) => Buffer.concat([u32(string.length), Buffer.from(string)]);
const frame = (kind, typeId, body) => Buffer.concat([u32(body.length), u32(kind | (typeId << 8)), body]);

function dial(address) {
  const [host, port] = address.split(":");
  return createConnection({ host, port, noDelay: true });
}

async function startTamis() {
  const flags = [
    "--json",
    "--exit-with-parent",
    "--set",
    "log.level=error",
    "--listen",
    "127.0.0.1:0",
    "--api",
    "127.0.0.1:0",
  ];
  const router = spawn(positionals[0], ["run", ...flags], { stdio: ["ignore", "pipe", "inherit"] });
  children.push(router);
  const { listen, api } = JSON.parse(await once(createInterface({ input: router.stdout }), "line"));
  const socket = dial(listen);
  const fields = SCHEMA.fields.flatMap(({ name, type }) => [text(name), Buffer.of(FIELD_TAGS[type], 0)]);
  const hello = Buffer.concat([Buffer.of(1), Buffer.alloc(8), text("bench"), Buffer.of(0)]);
  const advertise = Buffer.concat([
    Buffer.of(4),
    u32(0),
    text(SCHEMA.name),
    u32(SCHEMA.fields.length),
    ...fields,
  ]);
  socket.write(Buffer.concat([Buffer.from("\x01TAMIS\r\n"), frame(3, 0, hello), frame(3, 0, advertise)]));

  // The preamble, `Welcome`, `Type` and `Done`.
  let replies = Buffer.alloc(0);
  for await (const [bytes] of on(socket, "data")) {
    replies = Buffer.concat([replies, bytes]);
    if (replies.includes(frame(4, 0, Buffer.of(3, 0, 0, 0, 0)))) break;
  }
  const typeId = replies.readUInt32LE(8 + 8 + replies.readUInt32LE(8) + 8 + 1);
  return { url: `ws://${api}`, socket, block: Buffer.concat(payloads.map((it) => frame(1, typeId, it))) };
}

async function startNats() {
  const config = join(scratch, "nats.conf");
  writeFileSync(
    config,
    'host: "127.0.0.1"\nport: -1\nwebsocket { host: "127.0.0.1", port: -1, no_tls: true }\n',
  );
  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` };
  const server = spawn("nats-server", ["--config", config], { env, stdio: ["ignore", "ignore", "pipe"] });
  children.push(server);
  let log = "";
  for await (const line of createInterface({ input: server.stderr })) {
    log += `${line}\n`;
    if (line.includes("Server is ready")) break;
  }
  server.stderr.resume();
  const socket = dial(/client connections on (\S+)/.exec(log)[1]);
  socket.write('CONNECT {"verbose":false}\r\n');
  socket.on("data", (bytes) => bytes.includes("PING") && socket.write("PONG\r\n"));
  const parts = payloads.flatMap((it) => [
    Buffer.from(`PUB quote ${it.length}\r\n`),
    it,
    Buffer.from("\r\n"),
  ]);
  return { url: /ws:\/\/\S+/.exec(log)[0], socket, block: Buffer.concat(parts) };
}

function runTurn(contender, { url, socket, block }) {
  const subscriber = fork(new URL("subscriber.js", import.meta.url), [contender, url, events]);
  children.push(subscriber);
  let sent = 0;
  let result;
  subscriber.on("message", (report) => {
    if ("perSecond" in report) result = report;
    for (; sent < Math.min(events, report.taken + AHEAD); sent += BLOCK) socket.write(block);
  });
  return new Promise((resolve, reject) => {
    subscriber.on("close", () => (result ? resolve(result) : reject(new Error(`${contender} failed`))));
  });
}

const [tamis, nats] = [await startTamis(), await startNats()];
const contenders = {
  "tamis, for await": tamis,
  "nats, for await": nats,
  "tamis, recvBuffered": tamis,
  "nats, callback": nats,
};
const turns = [];
for (let turn = 0; turn < Number(values.turns); turn++) {
  turns.push({});
  for (const [name, broker] of Object.entries(contenders)) turns[turn][name] = await runTurn(name, broker);
}

const median = (measure) => turns.map(measure).sort((a, b) => a - b)[turns.length >> 1];
const row = (measure) => ({
  "a second": Number(median((turn) => measure(turn, "perSecond")).toFixed(2)),
  "a CPU-second of the subscriber": Number(median((turn) => measure(turn, "perCpuSecond")).toFixed(2)),
});
const table = {};
for (const name of Object.keys(contenders))
  table[`${name}: M events`] = row((turn, unit) => turn[name][unit] / 1e6);
for (const [ours, theirs] of [
  ["for await", "for await"],
  ["recvBuffered", "callback"],
]) {
  table[`ratio, ${ours} to ${theirs}`] = row(
    (turn, unit) => turn[`tamis, ${ours}`][unit] / turn[`nats, ${theirs}`][unit],
  );
}
console.table(table);
process.exit();
