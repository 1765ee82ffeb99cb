// The connections, and one of them in a dialog.

import { api, route } from "../api.js";
import { byId, onSubmit, openDialog, setText, tell } from "../elements.js";
import { nameOf } from "../findings.js";
import { bytes, duration, exact, reasons } from "../format.js";
import { Pager } from "../pager.js";
import { showFacts, showTable } from "../table.js";
import { excerpt } from "../text.js";
import { FILTER_COLUMNS, keyOf } from "./subscriptions.js";

const PAGE_ROWS = 25;
const DIALOG_FILTERS = 10;

export const COLUMNS = [
  { heading: "Connection", text: nameOf, press: (row) => show(row.id) },
  { heading: "Address", text: (row) => row.address },
  { heading: "Token", text: (row) => row.token || "–" },
  { heading: "If slow", text: (row) => (row.phase === "client" ? row.on_slow : row.phase), isBad: (row) => row.holding > 0 },
  { heading: "Filters", text: (row) => exact(row.subscriptions), kind: "number" },
  { heading: "Cost", text: (row) => exact(row.residual_work), kind: "number", isBad: (row) => row.untested_bytes > 0 },
  { heading: "Memory", text: (row) => bytes(row.memory_bytes), kind: "number" },
  { heading: "Queued", text: (row) => bytes(row.queued_bytes), kind: "number" },
  { heading: "In", text: (row) => exact(row.events_in), kind: "number" },
  { heading: "Out", text: (row) => exact(row.events_out), kind: "number" },
  { heading: "Dropped", text: (row) => exact(row.events_dropped), kind: "number", isBad: (row) => row.events_dropped > 0 },
  { heading: "Rejected", text: (row) => exact(row.events_rejected), kind: "number", isBad: (row) => row.events_rejected > 0 },
];

// The search that was submitted, and the connection in the dialog while it lasts.
let query = {};
let shownId;

const list = new Pager(
  byId("connections"),
  (from, signal) => api(route(["connections"], { ...query, from, limit: PAGE_ROWS }), { signal }),
  (rows) => showTable(byId("connections"), COLUMNS, rows, { key: (row) => row.id, ifEmpty: "No such connection." }),
);

const filters = new Pager(
  byId("connection-filters"),
  (from, signal) => api(route(["subscriptions"], { connection: shownId, from, limit: DIALOG_FILTERS }), { signal }),
  (rows) => showTable(byId("connection-filters"), FILTER_COLUMNS, rows, { key: keyOf, ifEmpty: "It has none." }),
);

function search() {
  const order = byId("connection-order").value;
  query = { search: byId("connection-text").value.trim(), ...(order && { [order]: true }) };
  return list.rewind();
}

function showDetails(row) {
  setText(byId("connection-title"), `Connection ${excerpt(nameOf(row))}`);
  showFacts(byId("connection-facts"), [
    ["Address", `${row.address}, by ${row.transport}, on core ${row.core}`],
    ["State", `${row.phase}${row.paused ? ", held back" : ""}, for ${duration(row.age_seconds)}`, row.paused],
    ["Token", row.token || "–"],
    ["Publishes", row.publishes.join(", ") || "–"],
    ["Events in", `${exact(row.events_in)}, and ${exact(row.events_rejected)} rejected`, row.events_rejected > 0],
    ["Events out", exact(row.events_out)],
    ["Dropped", reasons(row.drops), row.events_dropped > 0],
    ["Queued", `${exact(row.queued_bytes)} B`],
    ["Memory", `${exact(row.memory_bytes)} B`],
    ["Cost of its filters", `${exact(row.residual_work)} words tested; ${bytes(row.untested_bytes)} untested`, row.untested_bytes > 0],
    ["If slow", row.on_slow],
    ["Publishers held back", exact(row.holding), row.holding > 0],
  ]);
}

async function show(id) {
  shownId = id;
  setText(byId("connection-title"), `Connection ${id}`);
  byId("connection-facts").replaceChildren();
  byId("on-slow").value = "";
  openDialog(byId("connection"));
  // The status in the header tells of a router that does not answer.
  const [row] = await Promise.all([refreshDialog().catch(() => {}), filters.rewind()]);
  byId("on-slow").value ||= row?.on_slow ?? "";
}

export async function refreshDialog() {
  const id = shownId;
  if (!byId("connection").open || id === undefined) return;
  try {
    const row = await api(route(["connections", id]));
    if (id === shownId) showDetails(row);
    return row;
  } catch (error) {
    if (error.status !== 404) throw error;
    if (id === shownId) tell(byId("policy").querySelector("output"), "This connection has ended.");
  }
}

export async function open(given) {
  if (given.has("search")) [byId("connection-text").value, byId("connection-order").value] = [given.get("search"), ""];
  await Promise.all([search(), /^\d+$/.test(given.get("id")) && show(given.get("id"))]);
}

export const refresh = () => list.refresh();

byId("connection-order").addEventListener("change", search);
byId("connection-search").addEventListener("submit", (submit) => {
  submit.preventDefault();
  search();
});

onSubmit(byId("policy"), async (pressed) => {
  const url = route(["connections", shownId]);
  if (pressed === "disconnect") {
    if (!confirm(`Disconnect connection ${shownId}?`)) return;
    await api(url, { method: "DELETE" });
    return "It is closing.";
  }
  showDetails(await api(url, { method: "PATCH", body: JSON.stringify({ on_slow: byId("on-slow").value.trim() }) }));
  return "Changed.";
});
