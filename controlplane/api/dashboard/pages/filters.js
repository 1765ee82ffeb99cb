// A filter on the live stream, and its explanation.

import { api, route } from "../api.js";
import { byId, html, onSubmit, reconcile, setText } from "../elements.js";
import { showExplanation } from "../explanation.js";
import { Feed } from "../feed.js";
import { counted, exact } from "../format.js";
import { checked, members, object } from "../json.js";
import { showEvents } from "../table.js";
import { showText } from "../text.js";
import { fieldsOf } from "./types.js";

const REDRAW_MS = 250;

let types = new Map();
let feed;

function showFields() {
  const type = types.get(byId("type").value);
  showText(byId("fields"), type ? fieldsOf(type) : "", "Fields");
  byId("current-choice").hidden = !type?.key;
}

export async function refresh() {
  const { items } = await api(route(["types"], { limit: 1000 }));
  types = new Map(items.map((type) => [type.name, type]));
  reconcile(byId("type-names"), items, { key: (type) => type.name, create: (type) => html("option", { value: type.name }), update() {} });
  if (byId("type").value === "" && document.activeElement !== byId("type")) byId("type").value = items[0]?.name ?? "";
  showFields();
}

function losses({ lost, unknownGaps }) {
  const unknown = unknownGaps > 0 && `${counted(unknownGaps, "gap")} of unknown size`;
  return [(lost > 0n || !unknown) && `${exact(lost)} lost`, unknown].filter(Boolean).join(" and ");
}

function draw() {
  // Rows would otherwise leave from under whoever is reading them.
  const isHeld = byId("events").matches(":has(:focus-visible)");
  const held = isHeld ? " · the table is held while it has the focus" : "";
  setText(byId("stream-status"), `${feed.state} · ${exact(feed.received)} received · ${losses(feed)}${held}`);
  setText(byId("stream-warnings"), feed.warnings.join("\n"));
  const drawn = String(feed.received);
  if (isHeld || byId("events").dataset.drawn === drawn) return;
  byId("events").dataset.drawn = drawn;
  const { newest } = feed;
  showEvents(byId("events"), newest.map(([, event]) => members(event)), { key: (_, nth) => newest[nth][0], ifEmpty: "No event has matched yet." });
}

async function subscribe(submit) {
  submit.preventDefault();
  feed?.stop();
  const current = byId("current").checked && !byId("current-choice").hidden;
  const own = (feed = new Feed({ type: byId("type").value, filter: byId("filter").value, current }));
  const redraw = setInterval(() => own === feed && draw(), REDRAW_MS);
  delete byId("events").dataset.drawn;
  [byId("stream-problem").textContent, byId("stop").disabled] = ["", false];
  await own.run().catch((error) => own === feed && setText(byId("stream-problem"), error.message));
  clearInterval(redraw);
  if (own !== feed) return;
  if (document.activeElement === byId("stop")) byId("filter").focus();
  byId("stop").disabled = true;
  draw();
}

onSubmit(byId("explain"), async () => {
  const given = (id, what) => (byId(id).value.trim() ? checked(byId(id).value, what) : undefined);
  byId("explanation").replaceChildren();
  const body = object({
    type: JSON.stringify(byId("type").value),
    filter: JSON.stringify(byId("filter").value),
    params: given("explain-params", "The parameters' text"),
    event: given("explain-event", "The event"),
  });
  showExplanation(byId("explanation"), await api(route(["explain"]), { method: "POST", body }));
});

byId("try").addEventListener("submit", subscribe);
byId("stop").addEventListener("click", () => feed.stop());
byId("type").addEventListener("input", showFields);
