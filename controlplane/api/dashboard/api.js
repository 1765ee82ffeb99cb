// Requests to the router, with the tab's token.

import { parse } from "./json.js";

// A change may wait for other routers, for `timeout.ack_ms`.
const PATIENCE_MS = 30_000;

// The router's refusal. Any other error means that it did not answer.
export class Problem extends Error {
  constructor({ detail, status }) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (secret) => sessionStorage.setItem("token", secret),
  forget: () => sessionStorage.removeItem("token"),
};

// A route with its query. Values that are empty are left out.
export function route(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return `v1/${path.map(encodeURIComponent).join("/")}${given.length > 0 ? `?${new URLSearchParams(given)}` : ""}`;
}

// `body` is JSON text.
export async function request(url, { method = "GET", body, headers, signal = AbortSignal.timeout(PATIENCE_MS) } = {}) {
  const shown = token.get() && { Authorization: `Bearer ${token.get()}` };
  const response = await fetch(url, { method, body, signal, headers: { "Content-Type": "application/json", ...shown, ...headers } });
  if (response.ok) return response;
  // A proxy's answer, or the HTTP server's own, has no such body.
  const plain = { status: response.status, detail: `HTTP ${response.status} ${response.statusText}` };
  throw new Problem({ ...plain, ...(await response.json().catch(() => ({}))) });
}

export async function api(url, options) {
  return parse((await (await request(url, options)).text()) || "null");
}

export function explainError(error) {
  return error instanceof TypeError || error.name === "TimeoutError" ? "the router does not answer" : error.message;
}
