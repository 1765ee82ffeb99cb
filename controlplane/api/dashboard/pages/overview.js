// What is wrong, and the router's totals.

import { drawChart } from "../charts.js";
import { byId, html, reconcile, setText } from "../elements.js";
import { bytes, exact, nanos, orDash, rate, reasons } from "../format.js";
import { showFacts } from "../table.js";
import { showText } from "../text.js";

function showFindings(findings) {
  byId("all-well").hidden = findings.length > 0;
  reconcile(byId("findings"), findings, {
    key: (finding) => finding.key,
    create: () => html("li", {}, html("strong", {}), html("p", {}), html("p", { class: "hint" }), html("div", { class: "row" })),
    update(item, finding) {
      const [who, why, remedy, places] = item.children;
      item.className = finding.isUrgent ? "bad" : "warn";
      showText(who, finding.who, "Name");
      setText(why, finding.why);
      setText(remedy, finding.remedy);
      reconcile(places, finding.places, { key: ([, href]) => href, create: ([label, href]) => html("a", { href }, label), update() {} });
    },
  });
}

function showFirstCommand(stats) {
  byId("first-event").hidden = stats.events_in > 0;
  // A router that listens on every address is reached the way that this page was.
  const address = stats.listen.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, location.hostname);
  setText(byId("first-command"), `echo '{"symbol": "IBM", "price": 101.5}' | tamis pub first --router '${address}'`);
}

export function refresh({ stats, trends: { samples }, findings }) {
  const last = samples.at(-1) ?? {};
  showFirstCommand(stats);
  showFindings(findings);
  showFacts(byId("totals"), [
    ["Events in /s", orDash(last.in, rate)],
    ["Events out /s", orDash(last.out, rate)],
    ["Dropped /s", orDash(last.dropped, rate), last.dropped > 0],
    ["Inside, p99", orDash(last.p99, nanos)],
    ["Updates, p99", orDash(samples.findLast((sample) => sample.update !== null)?.update, nanos)],
    ["Subscriptions", exact(stats.subscriptions)],
    ["Connections", exact(stats.connections)],
    ["Memory", bytes(stats.memory_bytes)],
  ]);
  showFacts(byId("counts"), [
    ["Events in", exact(stats.events_in)],
    ["Events out", exact(stats.events_out)],
    ["Unwanted", exact(stats.events_unwanted)],
    ["Rejected", exact(stats.events_rejected), stats.events_rejected > 0],
    ["Repaired", exact(stats.events_repaired)],
    ["Dropped", reasons(stats.drops), stats.events_dropped > 0],
    ["Disconnects", reasons(stats.disconnects)],
  ]);
  drawChart(byId("rates"), samples, { bad: "dropped", b: "out", a: "in" }, rate);
  drawChart(byId("latency"), samples, { b: "p99", a: "median" }, nanos);
}
