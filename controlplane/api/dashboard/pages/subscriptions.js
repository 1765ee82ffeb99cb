// The subscriptions, and one of them in a dialog. There may be millions, so they are loaded only on request.

import { api, explainError, route } from "../api.js";
import { byId, onSubmit, openDialog } from "../elements.js";
import { showExplanation } from "../explanation.js";
import { checked, object } from "../json.js";
import { Pager } from "../pager.js";
import { showFacts, showTable } from "../table.js";

const PAGE_ROWS = 25;
// A longer filter would make the browser slow in a text area, so it is not offered for editing.
const EDITED_CHARS = 10_000;

export const keyOf = (row) => `${row.connection}/${row.id}`;

const paramsOf = (row) => (Object.keys(row.params).length > 0 ? JSON.stringify(row.params) : "–");

export const FILTER_COLUMNS = [
  { heading: "Subscription", text: keyOf, press: show },
  { heading: "Type", text: (row) => `${row.type}${row.waiting ? " (not declared)" : ""}`, isBad: (row) => row.waiting },
  { heading: "Filter", text: (row) => row.filter || "–", kind: "code" },
  { heading: "Parameters", text: paramsOf, kind: "code" },
];

let query = {};
// The subscription in the dialog, and the filter that its text area began with.
let shown;
let offered;

const list = new Pager(
  byId("subscriptions"),
  (from, signal) => api(route(["subscriptions"], { ...query, from, limit: PAGE_ROWS }), { signal }),
  (rows) => showTable(byId("subscriptions"), FILTER_COLUMNS, rows, { key: keyOf, ifEmpty: "No such subscription." }),
);

function showDetails(row) {
  shown = row;
  byId("subscription-title").textContent = `Subscription ${keyOf(row)}`;
  showFacts(byId("subscription-facts"), [["Type", row.type], ["Filter", row.filter || "–"], ["Parameters", paramsOf(row)]]);
  byId("new-filter").value = row.filter.length > EDITED_CHARS ? "" : row.filter;
  [offered, byId("new-params").value] = [byId("new-filter").value, ""];
  explain(row);
}

async function explain(row) {
  const place = byId("subscription-explanation");
  place.replaceChildren();
  try {
    const explanation = await api(route(["subscriptions", row.connection, row.id, "explanation"]));
    if (row === shown) showExplanation(place, explanation);
  } catch (error) {
    if (row === shown) place.textContent = explainError(error);
  }
}

function show(row) {
  showDetails(row);
  openDialog(byId("subscription"));
}

export function open() {
  query = { search: byId("subscription-text").value.trim(), connection: byId("subscription-connection").value };
  return list.rewind();
}

byId("subscription-search").addEventListener("submit", (submit) => {
  submit.preventDefault();
  open();
});

onSubmit(byId("subscription-change"), async (pressed) => {
  const url = route(["subscriptions", shown.connection, shown.id]);
  if (pressed === "end") {
    if (!confirm(`End subscription ${keyOf(shown)}?`)) return;
    await api(url, { method: "DELETE" });
    list.refresh();
    return "It has ended, and its client has been told.";
  }
  const [filter, params] = [byId("new-filter").value, byId("new-params").value.trim()];
  const body = object({
    filter: filter === offered ? undefined : JSON.stringify(filter),
    params: params ? checked(params, "The parameters' text") : undefined,
  });
  const changed = await api(url, { method: "PATCH", body });
  showDetails(changed);
  list.refresh();
  return ["Changed, and its client has been told.", ...(changed.warnings ?? [])].join("\n");
});
