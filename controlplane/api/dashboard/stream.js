// A filter on the live stream. It is read by fetch, since an EventSource cannot show a token.

import { Problem, api, byId, count, html, request, showTable } from "./common.js";

const ROWS = 8;
const REDRAW_MS = 250;
// A pause after each read leaves a fast stream to the router's `drop` policy, and the page responsive.
const PAUSE_MS = 50;

let types = new Map();
let running;

export async function loadTypes() {
  const { items } = await api("v1/types?limit=1000");
  types = new Map(items.map((type) => [type.name, type]));
  byId("types").replaceChildren(...items.map((type) => html("option", { value: type.name })));
  if (byId("type").value === "" && document.activeElement !== byId("type")) byId("type").value = items[0]?.name ?? "";
  showFields();
}

function showFields() {
  const fields = types.get(byId("type").value)?.fields ?? [];
  byId("fields").textContent = fields.map((field) => `${field.name} ${field.type}`).join(", ");
}

// Numbers stay as they were written, since a double would round some.
const parseEvent = (text) =>
  JSON.parse(text, (_, value, context) => (typeof value === "number" ? context?.source ?? value : value));

function take(message, feed) {
  if (message.startsWith("data: ")) {
    feed.received += 1;
    feed.newest = [message.slice("data: ".length), ...feed.newest.slice(0, ROWS - 1)];
    return;
  }
  const [, name, data] = /^event: (\w+)\ndata: (.*)$/s.exec(message) ?? [];
  if (name === "end") throw new Problem(JSON.parse(data));
  if (name === "gap") feed.lost += JSON.parse(data).count ?? 0;
  if (message === ": waiting") feed.state = "Waiting for the type to be declared";
  if (message === ": subscribed") feed.state = "Subscribed";
}

function draw({ state, received, lost, newest }) {
  byId("stream-status").textContent = `${state} · ${count(received)} received · ${count(lost)} lost`;
  const events = newest.map(parseEvent);
  const columns = Object.keys(events[0] ?? {}).map((name) => [name, (event) => String(event[name] ?? "–")]);
  showTable(byId("events"), columns, events, "No event has matched yet.");
}

async function follow(route, signal, feed) {
  const reader = (await request(route, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const messages = (rest + read.value).split("\n\n");
    rest = messages.pop();
    messages.forEach((message) => take(message, feed));
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  }
}

async function subscribe(submit) {
  submit.preventDefault();
  running?.abort();
  const own = (running = new AbortController());
  const feed = { state: "Subscribing", received: 0, lost: 0, newest: [] };
  const redraw = setInterval(() => own === running && draw(feed), REDRAW_MS);
  byId("stream-problem").textContent = "";
  byId("stop").disabled = false;
  const query = new URLSearchParams({ filter: byId("filter").value });
  await follow(`v1/events/${encodeURIComponent(byId("type").value)}?${query}`, own.signal, feed).catch((error) => {
    if (!own.signal.aborted) byId("stream-problem").textContent = error.message;
  });
  clearInterval(redraw);
  if (own !== running) return;
  byId("stop").disabled = true;
  draw({ ...feed, state: "Stopped" });
}

byId("try").addEventListener("submit", subscribe);
byId("stop").addEventListener("click", () => running.abort());
byId("type").addEventListener("input", showFields);
