// The types, and one of them in a dialog with its current values.

import { api, request, route } from "../api.js";
import { byId, onSubmit, openDialog } from "../elements.js";
import { counted, exact, orDash } from "../format.js";
import { members, pieces } from "../json.js";
import { Pager } from "../pager.js";
import { showEvents, showTable } from "../table.js";

const PAGE_ROWS = 25;
const DIALOG_VALUES = 10;

export const fieldsOf = (type) => type.fields.map((field) => `${field.name} ${field.type}${field.optional ? "?" : ""}`).join(", ");

const COLUMNS = [
  { heading: "Type", text: (type) => type.name, press: show },
  { heading: "Fields", text: fieldsOf, kind: "code" },
  { heading: "Key", text: (type) => orDash(type.key, (key) => key.join(", ")) },
  { heading: "Keys here", text: (type) => orDash(type.keys, exact), kind: "number" },
  { heading: "Revision", text: (type) => exact(type.revision ?? 0), kind: "number" },
  { heading: "Publishers", text: (type) => exact(type.publishers), kind: "number" },
  { heading: "Interests", text: (type) => exact(type.interests), kind: "number" },
];

// The type in the dialog.
let shown;

const list = new Pager(
  byId("types"),
  (from, signal) => api(route(["types"], { from, limit: PAGE_ROWS }), { signal }),
  (types) => showTable(byId("types"), COLUMNS, types, { key: (type) => type.name, ifEmpty: "No type is declared." }),
);

const values = new Pager(byId("values"), fetchValues, (events) => showEvents(byId("values"), events, { ifEmpty: "It has none." }));

// They are kept as they were written, since a double would round some.
async function fetchValues(from, signal) {
  const page = members(await (await request(route(["current", shown.name], { from, limit: DIALOG_VALUES }), { signal })).text());
  return { items: pieces(page.get("items")).map(members), next: JSON.parse(page.get("next")) };
}

function definitionOf({ fields, key, expire }) {
  const rest = Object.entries({ key, expire }).filter(([, value]) => value).map(([name, value]) => `, "${name}": ${JSON.stringify(value)}`);
  return `{"fields": [\n${fields.map((field) => `  ${JSON.stringify(field)}`).join(",\n")}\n]${rest.join("")}}`;
}

function showDetails(type) {
  shown = type;
  byId("type-title").textContent = `Type ${type.name}`;
  byId("definition").value = definitionOf(type);
  byId("type-values").hidden = !type.key;
  if (type.key) values.rewind();
}

function show(type) {
  showDetails(type);
  openDialog(byId("type-editor"));
}

export const refresh = () => list.refresh();

onSubmit(byId("declare"), async () => {
  const { name } = await api(route(["types"]), { method: "POST", body: byId("declared").value });
  await list.refresh();
  return `Declared ${name}.`;
});

onSubmit(byId("type-change"), async (pressed) => {
  if (pressed === "remove") {
    if (!confirm(`Remove the type ${shown.name}?`)) return;
    await api(route(["types", shown.name]), { method: "DELETE" });
    return "Removed.";
  }
  const replace = pressed === "replace" || undefined;
  if (replace && !confirm(`Replace ${shown.name} on every router? Subscriptions that no longer fit it will end.`)) return;
  const type = await api(route(["types", shown.name], { replace }), { method: "PUT", body: byId("definition").value });
  showDetails(type);
  return ["It is in force.", ...(type.changes ?? [])].join("\n");
});

onSubmit(byId("publish"), async () => {
  const { published } = await api(route(["events", shown.name]), { method: "POST", body: byId("published").value });
  if (shown.key) values.refresh();
  return `Published ${counted(published, "event")}.`;
});
