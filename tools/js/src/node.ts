/** The package in Node. */

import { readFile } from "node:fs/promises";

import WebSocket from "ws";

import { type Client, open } from "./client.js";
import { asError, TamisError } from "./error.js";
import type { Socket, SocketEvents } from "./platform.js";
import type { Options } from "./types.js";

export * from "./common.js";

/** Connects to the first router that answers, of those with these API addresses. */
export async function connect(routers: string | readonly string[], options: Options = {}): Promise<Client> {
  const authorities = typeof options.tlsCa === "string" ? await readAuthorities(options.tlsCa) : undefined;
  return open(
    { open: (url, events) => openSocket(url, events, authorities), soon: setImmediate, mayCompile: true },
    routers,
    options,
  );
}

async function readAuthorities(path: string): Promise<string> {
  const pem = await readFile(path, "utf8").catch((thrown: unknown) => {
    throw new TamisError(`cannot read \`tlsCa\`: ${asError(thrown).message}`);
  });
  // Given nothing, Node would trust its own authorities.
  if (!pem.includes("CERTIFICATE-----")) throw new TamisError(`${path} holds no certificate in PEM`);
  return pem;
}

function openSocket(url: string, events: SocketEvents, ca: string | undefined): Socket {
  const socket = new WebSocket(url, { ca, perMessageDeflate: false });
  socket.on("open", () => {
    events.opened();
  });
  socket.on("message", (bytes) => {
    events.received(bytes as Buffer);
  });
  socket.on("error", (error: NodeJS.ErrnoException) => {
    events.closed(error.message || (error.code ?? "the socket failed"));
  });
  socket.on("close", () => {
    events.closed("it was closed");
  });
  return {
    send(bytes) {
      socket.send(bytes, () => {
        events.drained();
      });
    },
    unsentBytes: () => socket.bufferedAmount,
    setPaused(isPaused) {
      if (isPaused) socket.pause();
      else socket.resume();
    },
    close() {
      socket.close();
    },
    abort() {
      socket.terminate();
    },
  };
}
