// The JavaScript client's driver for the scenarios. `README.md` has its commands.
// It runs from a directory in which the package is installed.

import { createInterface } from "node:readline";

import { connect, Decimal } from "tamis";

const OPTIONS = {
  token: (token) => ({ token }),
  tls_ca: (tlsCa) => ({ tlsCa }),
  reconnect: (seconds) => ({ reconnect: Number(seconds) }),
  since: (since) => ({ since }),
  until: (until) => ({ until }),
  cursor: (cursor) => ({ cursor }),
  source: (source) => ({ source }),
  positions: () => ({ positions: true }),
  current: () => ({ current: true }),
  keep_arrived: () => ({ keepArrived: true }),
};

const READERS = {
  bool: (word) => word === "true",
  i32: Number,
  u32: Number,
  f64: Number,
  i64: BigInt,
  u64: BigInt,
  timestamp: BigInt,
  decimal: Decimal.parse,
  string: String,
  json: String,
  bytes: (hex) => Buffer.from(hex, "hex"),
};

let client;
const publications = new Map();

const pairs = (words) => words.map((word) => word.split(/=(.*)/s, 2));
const params = (words) => Object.fromEntries(pairs(words).map(([name, value]) => [name, BigInt(value)]));

function change(type, words) {
  const publication = publications.get(type);
  const kindOf = (name) => publication.schema.fields.find((field) => field.name === name).type.split("(")[0];
  return [
    publication,
    Object.fromEntries(pairs(words).map(([name, word]) => [name, READERS[kindOf(name)](word)])),
  ];
}

function describe({ kind, type, fields, position }) {
  const written = (value) =>
    value instanceof Uint8Array ? Buffer.from(value).toString("hex") : String(value);
  const all = Object.entries({ ...fields, _number: position?.number, _source: position?.source });
  return [
    kind,
    type,
    ...all.filter(([, it]) => it !== undefined).map(([name, it]) => `${name}=${written(it)}`),
  ];
}

async function receive() {
  for (;;) {
    const message = await client.recv();
    if (message.kind === "event" || message.kind === "left") return describe(message);
    if (message.kind === "gap") return ["gap", message.reason, message.count ?? "?"];
    if (message.kind === "ended") return ["ended", message.error.code];
    if (message.kind === "current" || message.kind === "end") return [message.kind];
  }
}

const COMMANDS = {
  async connect(routers, ...words) {
    client = await connect(
      routers,
      Object.assign({}, ...pairs(words).map(([name, value]) => OPTIONS[name](value))),
    );
  },
  async advertise(name, key, ...words) {
    const field = ([name, kind]) => ({ name, type: kind.replace("?", ""), optional: kind.endsWith("?") });
    publications.set(
      name,
      await client.advertise({ name, fields: pairs(words).map(field), key: key ? [key] : [] }),
    );
  },
  publish: (type, ...words) => client.publish(...change(type, words)),
  delete: (type, ...words) => client.delete(...change(type, words)),
  number: (number) => client.setNumber(BigInt(number)),
  sync: () => client.sync().then(() => client.repeats()),
  subscribe: (type, filter, ...words) => client.subscribe(type, filter, params(words)),
  subscribe_all: (prefix, filter) => client.subscribeAll(prefix, filter),
  update: (id, filter, ...words) => client.update(BigInt(id), filter, params(words)),
  unsubscribe: (id) => client.unsubscribe(BigInt(id)),
  cursor: () => client.cursor(),
};

async function answer([command, ...words]) {
  try {
    if (command === "recv") return await receive();
    const result = await COMMANDS[command](...words);
    return result === undefined ? ["ok"] : ["ok", result];
  } catch (error) {
    return ["error", error.code ?? "none", error.message.replaceAll("\n", " ")];
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log((await answer(line.split("\t"))).join("\t"));
}
await client?.close();
