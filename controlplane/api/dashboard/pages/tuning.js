// The tuning keys. A field follows the router until it is edited.

import { api, route } from "../api.js";
import { byId, html, onSubmit } from "../elements.js";

const fields = new Map();

function addField({ key, help, range }) {
  const field = range.words
    ? html("select", { name: key }, ...range.words.map((word) => html("option", {}, word)))
    : html("input", { name: key, inputmode: "numeric", title: `${range.min} to ${range.max}` });
  field.addEventListener("input", () => field.classList.add("edited"));
  byId("keys").append(html("label", {}, html("span", {}, html("code", {}, key), html("small", {}, help.replaceAll("`", ""))), field));
  return fields.set(key, field).get(key);
}

export async function refresh() {
  for (const entry of await api(route(["tuning", "keys"]))) {
    const field = fields.get(entry.key) ?? addField(entry);
    if (!field.classList.contains("edited") && field.value !== String(entry.value)) field.value = entry.value;
    field.parentElement.classList.toggle("tuned", entry.value !== entry.default);
  }
}

export async function open(query) {
  if (!query.has("key")) return;
  await refresh();
  fields.get(query.get("key"))?.focus();
}

onSubmit(byId("tuning"), async () => {
  const edited = [...fields.values()].filter((field) => field.classList.contains("edited"));
  if (edited.length === 0) return "Nothing is edited. An empty field returns to its configured value.";
  const changes = Object.fromEntries(edited.map((field) => [field.name, field.value.trim() || null]));
  fields.forEach((field) => (field.ariaInvalid = null));
  try {
    await api(route(["tuning"]), { method: "PATCH", body: JSON.stringify(changes) });
  } catch (error) {
    const refused = edited.find((field) => error.message.includes(`\`${field.name}\``));
    refused?.setAttribute("aria-invalid", "true");
    refused?.focus();
    throw error;
  }
  edited.forEach((field) => field.classList.remove("edited"));
  await refresh();
  return `Applied ${Object.keys(changes).join(", ")}.`;
});
