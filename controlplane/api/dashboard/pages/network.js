// The map of the network, and this router's own links.

import { api, explainError, route } from "../api.js";
import { byId, onSubmit, tell } from "../elements.js";
import { bytes, exact, orDash, percent } from "../format.js";
import { drawMap } from "../map.js";
import { showTable } from "../table.js";

const COLUMNS = [
  { heading: "Link to", text: (link) => link.name ?? link.peer },
  {
    heading: "State",
    text: (link) => [link.state, link.problem, ...link.conflicts].filter(Boolean).join(": "),
    isBad: (link) => link.state === "down" || link.conflicts.length > 0,
  },
  { heading: "Address", text: (link) => `${link.dialled ? "to" : "from"} ${link.peer}` },
  { heading: "Cost", text: (link) => orDash(link.cost, exact), kind: "number" },
  { heading: "In", text: (link) => exact(link.events_in), kind: "number" },
  { heading: "Unwanted", text: (link) => percent(link.unwanted_share), kind: "number" },
  { heading: "Out", text: (link) => exact(link.events_out), kind: "number" },
  { heading: "Repaired", text: (link) => exact(link.events_repaired), kind: "number" },
  { heading: "Queued", text: (link) => bytes(link.queued_bytes), kind: "number" },
  { heading: "Dropped", text: (link) => exact(link.events_dropped), kind: "number", isBad: (link) => link.events_dropped > 0 },
  { heading: "Change", text: (link) => (link.dialled ? "Remove" : ""), press: remove },
];

async function remove({ peer }) {
  if (!confirm(`End the link to ${peer}, and stop dialling it?`)) return;
  const output = byId("add-link").querySelector("output");
  try {
    await api(route(["links", peer]), { method: "DELETE" });
    tell(output, `Removed ${peer}.`);
  } catch (error) {
    tell(output, explainError(error), true);
  }
}

export async function refresh({ links }) {
  showTable(byId("links"), COLUMNS, links, { key: (link) => link.peer, ifEmpty: "This router has no links." });
  drawMap(byId("map"), await api(route(["network"])), links);
}

onSubmit(byId("add-link"), async () => {
  await api(route(["links"]), { method: "POST", body: JSON.stringify({ peer: byId("peer").value.trim() }) });
  byId("peer").value = "";
  return "It is being dialled.";
});
