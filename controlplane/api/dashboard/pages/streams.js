// History, and the streams and sources that it holds.

import { api, route } from "../api.js";
import { byId } from "../elements.js";
import { bytes, duration, exact, orDash } from "../format.js";
import { Pager } from "../pager.js";
import { showFacts, showTable } from "../table.js";

const PAGE_ROWS = 25;

const COLUMNS = [
  { heading: "Stream", text: (row) => row.stream, kind: "code" },
  { heading: "Source", text: (row) => orDash(row.source) },
  { heading: "Token", text: (row) => row.token || "–" },
  { heading: "Publishers", text: (row) => exact(row.publishers), kind: "number" },
  { heading: "Oldest held", text: (row) => orDash(row.oldest, exact), kind: "number" },
  { heading: "Newest", text: (row) => orDash(row.newest, exact), kind: "number" },
  { heading: "Silent for", text: (row) => orDash(row.silent_seconds, duration), kind: "number" },
];

const list = new Pager(
  byId("streams"),
  (from, signal) => api(route(["streams"], { from, limit: PAGE_ROWS }), { signal }),
  (rows) => showTable(byId("streams"), COLUMNS, rows, { key: (row) => row.stream, ifEmpty: "Nothing has been published here." }),
);

export function refresh({ stats }) {
  showFacts(byId("history"), [
    ["History holds", bytes(stats.history_bytes)],
    ["Of at most", bytes(stats.history_limit_bytes)],
    ["It reaches back", duration(stats.history_span_seconds)],
    ["Events replayed", exact(stats.events_replayed)],
    ["Repeats dropped", exact(stats.events_repeated)],
    ["Disk failures", exact(stats.history_disk_failures), stats.history_disk_failures > 0],
  ]);
  return list.refresh();
}
