// Tables and lists of facts, which are refreshed in place.

import { button, html, reconcile, setText } from "./elements.js";
import { readable } from "./json.js";
import { excerpt, showText } from "./text.js";

// A column has a `heading` and `text(row)`. It may have a `kind`, which is a class; `isBad(row)`; and `press(row)`, which
// makes each cell that has text a button.
export function showTable(table, columns, rows, { key = (_, nth) => nth, ifEmpty }) {
  const [caption, head, body] = [table.createCaption(), table.createTHead(), table.tBodies[0] ?? table.createTBody()];
  setText(caption, rows.length === 0 ? ifEmpty : "");
  reconcile(head.rows[0] ?? head.insertRow(), rows.length === 0 ? [] : columns, {
    key: (column) => column.heading,
    create: (column) => html("th", { scope: "col", class: column.kind ?? "" }, column.heading),
    update: () => {},
  });
  reconcile(body, rows, { key, create: () => html("tr", {}), update: (line, row) => showRow(line, columns, row) });
}

function showRow(line, columns, row) {
  reconcile(line, columns, {
    key: (column) => column.heading,
    create: (column) => html("td", { "data-heading": column.heading }),
    update(cell, { heading, text, kind = "", isBad, press }) {
      cell.className = isBad?.(row) ? `${kind} bad` : kind;
      if (!press) return showText(cell, text(row), heading);
      const control = cell.firstChild ?? cell.appendChild(button("", () => {}));
      setText(control, excerpt(text(row)));
      Object.assign(control, { hidden: text(row) === "", onclick: () => press(row) });
    },
  });
}

// Events, each a map from its fields' names to their JSON.
export function showEvents(table, events, options) {
  const names = new Set(events.flatMap((event) => [...event.keys()]));
  const columns = [...names].map((name) => ({ heading: name, text: (event) => readable(event.get(name)), kind: "code" }));
  showTable(table, columns, events, options);
}

// A fact is [label, text, whether it is alarming].
export function showFacts(list, facts) {
  reconcile(list, facts, {
    key: ([label]) => label,
    create: ([label]) => html("div", {}, html("dt", {}, label), html("dd", {})),
    update({ lastChild: value }, [label, text, isBad]) {
      value.className = isBad ? "bad" : "";
      showText(value, text, label);
    },
  });
}
