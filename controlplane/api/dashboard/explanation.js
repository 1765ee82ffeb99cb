// What the router makes of a filter.

import { html } from "./elements.js";
import { counted, exact } from "./format.js";
import { showFacts, showTable } from "./table.js";

const MAX_ROWS = 200;
const STEP_KINDS = { box: "the index", derived_key: "the index, on a derived key", residual: "a test of each event" };

function rows(kind, heading, items, columns) {
  const table = html("table", { class: kind });
  const condition = { heading, text: (item) => item.condition, kind: "code" };
  showTable(table, [condition, ...columns], items.slice(0, MAX_ROWS), { ifEmpty: "" });
  const rest = items.length > MAX_ROWS ? `${exact(items.length - MAX_ROWS)} more are not shown.` : "";
  return html("div", { class: "scroll" }, table, html("p", { class: "hint" }, rest));
}

export function showExplanation(place, { filter, entitlement, warnings, normal_form: terms, cost, matches, tests }) {
  const facts = html("dl", { class: "facts column" });
  showFacts(facts, [
    ["Understood as", filter || "every event"],
    ...(entitlement ? [["The token's filter", entitlement]] : []),
    ...warnings.map((warning, nth) => [`Warning ${nth + 1}`, warning, true]),
    ["In the index", `${exact(cost.boxes)} ${cost.boxes === 1 ? "box" : "boxes"}, ${counted(cost.derived_keys, "derived key")}`],
    ["Left to test", `${counted(cost.residuals, "residual")}, at a cost of ${exact(cost.work)} for an event`],
    ...(cost.unindexed > 0 ? [["Tested on nearly every event", counted(cost.unindexed, "residual"), true]] : []),
    ...(matches === null ? [] : [["The event", matches ? "matches" : "does not match"]]),
  ]);
  const steps = terms.flatMap((term, box) => term.plan.map((step) => ({ ...step, box })));
  place.replaceChildren(
    facts,
    rows("plan", "Condition", steps, [
      { heading: "Settled by", text: (step) => STEP_KINDS[step.kind], isBad: (step) => step.kind === "residual" },
      { heading: "Box", text: (step) => exact(step.box + 1), kind: "number" },
    ]),
    rows("tests", "Test", tests, [{ heading: "For the event", text: (test) => String(test.result ?? "unknown") }]),
  );
}
