// The tuning keys. A field follows the router until it is edited.

import { api, byId, html } from "./common.js";

const fields = new Map();

function addField({ key, help, range }) {
  const field = range.words
    ? html("select", { name: key }, ...range.words.map((word) => html("option", {}, word)))
    : html("input", { name: key, inputmode: "numeric", title: `${range.min} to ${range.max}` });
  field.addEventListener("input", () => field.classList.add("edited"));
  byId("keys").append(html("label", {}, html("span", {}, html("code", {}, key), html("small", {}, help.replaceAll("`", ""))), field));
  return fields.set(key, field).get(key);
}

export async function loadTuning() {
  for (const entry of await api("v1/tuning/keys")) {
    const field = fields.get(entry.key) ?? addField(entry);
    if (!field.classList.contains("edited")) field.value = entry.value;
    field.parentElement.classList.toggle("tuned", entry.value !== entry.default);
  }
}

byId("tuning").addEventListener("submit", async (submit) => {
  submit.preventDefault();
  const edited = [...fields.values()].filter((field) => field.classList.contains("edited"));
  const say = (text, className) => Object.assign(byId("tuning-status"), { textContent: text, className });
  if (edited.length === 0) return say("Nothing is edited. An empty field returns to its configured value.", "hint");
  try {
    const body = Object.fromEntries(edited.map((field) => [field.name, field.value.trim() || null]));
    await api("v1/tuning", { method: "PATCH", body });
    edited.forEach((field) => field.classList.remove("edited"));
    await loadTuning();
    say(`Applied ${Object.keys(body).join(", ")}.`, "hint");
  } catch (error) {
    say(error.message, "problem");
  }
});
