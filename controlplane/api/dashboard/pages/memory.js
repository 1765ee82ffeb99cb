// Memory, and who holds it.

import { api, route } from "../api.js";
import { byId } from "../elements.js";
import { isNearlyFull, quotasOf } from "../findings.js";
import { bytes, exact, orDash } from "../format.js";
import { showFacts, showTable } from "../table.js";
import { COLUMNS as CONNECTION_COLUMNS } from "./connections.js";

const LARGEST = 10;

function quotaColumn(heading, nth) {
  const text = ([, used, limit, format]) => (limit === null ? format(used) : `${format(used)} of ${format(limit)}`);
  const isBad = ([, used, limit]) => isNearlyFull(used, limit);
  return { heading, text: (token) => text(quotasOf(token)[nth]), kind: "number", isBad: (token) => isBad(quotasOf(token)[nth]) };
}

const TOKEN_COLUMNS = [
  { heading: "Token", text: (token) => token.name },
  ...["Connections", "Subscriptions", "Memory"].map(quotaColumn),
  { heading: "Most events a second", text: (token) => orDash(token.max_events_per_second, exact), kind: "number" },
];

export async function refresh({ stats }) {
  showFacts(byId("memory"), [
    ["Charged to clients", bytes(stats.memory_bytes), isNearlyFull(stats.memory_bytes, stats.memory_limit_bytes)],
    ["Of at most", bytes(stats.memory_limit_bytes)],
    ["In queues", bytes(stats.queue_bytes)],
    ["Keys", exact(stats.keys)],
    ["Keys copied for views", exact(stats.keys_copied)],
    ["Views", exact(stats.views)],
  ]);
  showTable(byId("tokens"), TOKEN_COLUMNS, stats.tokens, { key: (token) => token.name, ifEmpty: "This router has no tokens." });
  const { items } = await api(route(["connections"], { largest: true, limit: LARGEST }));
  showTable(byId("largest"), CONNECTION_COLUMNS, items, { key: (row) => row.id, ifEmpty: "Nobody is connected." });
}
