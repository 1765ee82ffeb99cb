/** The package in a browser, and wherever else there is a standard WebSocket. */

import { type Client, open } from "./client.js";
import { TamisError } from "./error.js";
import type { Socket, SocketEvents } from "./platform.js";
import type { Options } from "./types.js";

export * from "./common.js";

/** A WebSocket does not say when it has sent something. */
const DRAIN_POLL_MS = 4;

/** Connects to the first router that answers, of those with these API addresses. */
export async function connect(routers: string | readonly string[], options: Options = {}): Promise<Client> {
  if (options.tlsCa !== undefined) {
    throw new TamisError(
      "a browser trusts only its own authorities: leave `tlsCa` out, and use a wss:// address",
    );
  }
  return open({ open: openSocket, soon, mayCompile: false }, routers, options);
}

/** A microtask would run between two awaited events, and a hidden page's timers are slowed. */
function soon(task: () => void): void {
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => {
    port1.close();
    task();
  };
  port2.postMessage(null);
}

function openSocket(url: string, events: SocketEvents): Socket {
  const socket = new WebSocket(url);
  let isPolling = false;
  const pollDrain = (): void => {
    isPolling = socket.bufferedAmount > 0 && socket.readyState === WebSocket.OPEN;
    if (isPolling) setTimeout(pollDrain, DRAIN_POLL_MS);
    events.drained();
  };
  // A page is not told why a connection failed.
  let cause = "is the router running, and does its --allow-origin name this page's origin?";
  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    cause = "it was closed";
    events.opened();
  };
  socket.onmessage = ({ data }) => {
    if (data instanceof ArrayBuffer) events.received(new Uint8Array(data));
  };
  socket.onclose = () => {
    events.closed(cause);
  };
  const close = (): void => {
    socket.close();
  };
  return {
    send(bytes) {
      socket.send(bytes);
      if (!isPolling) setTimeout(pollDrain, DRAIN_POLL_MS);
      isPolling = true;
    },
    unsentBytes: () => socket.bufferedAmount,
    close,
    abort: close,
  };
}
