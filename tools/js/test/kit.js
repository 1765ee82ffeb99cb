// Routers, programs and clients that last as long as a test.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

import { connect } from "tamis";

export const TICK = {
  name: "tick",
  fields: [
    { name: "n", type: "i32" },
    { name: "pad", type: "bytes", optional: true },
  ],
};

/** Starts a program, and waits for its first line. */
export async function start(t, command, ...args) {
  const child = spawn(command, args, { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => child.kill("SIGKILL"));
  for await (const line of createInterface({ input: child.stdout })) return { child, line };
  throw new Error(`${command} ended without a line`);
}

export async function startRouter(t, ...flags) {
  const quiet = ["--json", "--exit-with-parent", "--set", "log.level=error", "--listen", "127.0.0.1:0"];
  const api = flags.includes("--api") ? [] : ["--api", "127.0.0.1:0"];
  const { child, line } = await start(t, process.env.TAMIS, "run", ...quiet, ...api, ...flags);
  const ready = JSON.parse(line);
  const url = `ws://${ready.api}`;
  return {
    ...ready,
    url,
    child,
    kill: () => Promise.all([once(child, "exit"), child.kill("SIGKILL")]),
    async connect(options) {
      const client = await connect(url, options);
      t.after(() => client.close());
      return client;
    },
  };
}

export async function publishTicks(client, count, padBytes = 0) {
  const [ticks, pad] = [await client.advertise(TICK), new Uint8Array(padBytes)];
  for (let n = 0; n < count; n++) await client.publish(ticks, { n, pad });
  await client.sync();
}

/** Receives until so many ticks have come or been counted in gaps, and checks that each stands in its place. Pages run it too. */
export async function tally(client, count) {
  const seen = { events: 0, lost: 0, reasons: [] };
  while (seen.events + seen.lost < count) {
    const message = await client.recv();
    if (message.kind === "gap") {
      seen.lost += Number(message.count);
      seen.reasons = [...new Set([...seen.reasons, message.reason])];
    } else if (message.kind === "event") {
      if (message.fields.n !== seen.events + seen.lost)
        throw new Error(`tick ${message.fields.n} is out of place`);
      seen.events++;
    }
  }
  return seen;
}

export async function nextEvent(client) {
  for await (const message of client) if (message.kind === "event") return message;
  throw new Error("no event came");
}
