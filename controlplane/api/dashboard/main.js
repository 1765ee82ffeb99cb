// Polls the router once a second, and shows its totals, rates and connections.

import { WINDOW_SECONDS, drawChart, quantile } from "./charts.js";
import { api, byId, bytes, count, html, nanos, showTable } from "./common.js";
import { showNetwork } from "./network.js";
import { loadTypes } from "./stream.js";
import { loadTuning } from "./tuning.js";

const POLL_MS = 1000;
const POLLS_PER_RELOAD = 5;
const CONNECTIONS = 10;

const COLUMNS = [
  ["Connection", (row) => `${row.id} · ${row.name || row.address}`],
  ["If slow", (row) => row.on_slow],
  ["Queued", (row) => bytes(row.queued_bytes), "number"],
  ["Dropped", (row) => count(row.events_dropped), "number", (row) => row.events_dropped > 0],
  ["In", (row) => count(row.events_in), "number"],
  ["Out", (row) => count(row.events_out), "number"],
];

const main = document.querySelector("main");
let previous;
let samples = [];

function takeSample(stats) {
  const [before, at] = [previous, stats.uptime_seconds];
  previous = stats;
  if (!before || at <= before.uptime_seconds || stats.events_in < before.events_in) {
    samples = [];
    return;
  }
  const rate = (name) => (stats[name] - before[name]) / (at - before.uptime_seconds);
  samples = samples.filter((sample) => at - sample.at <= WINDOW_SECONDS);
  samples.push({
    at,
    in: rate("events_in"),
    out: rate("events_out"),
    dropped: rate("events_dropped"),
    median: quantile(before.transit, stats.transit, 0.5),
    p99: quantile(before.transit, stats.transit, 0.99),
    update: quantile(before.update_delay, stats.update_delay, 0.99),
  });
}

function uptime(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function showTotals(stats) {
  document.title = `${stats.name} · Tamis`;
  byId("name").textContent = stats.name;
  const cores = `${stats.cores} ${stats.cores === 1 ? "core" : "cores"} on ${stats.io}`;
  byId("about").textContent = `${cores} · up ${uptime(stats.uptime_seconds)} · ${stats.version}`;
  const last = samples.at(-1) ?? {};
  const tile = (label, value, format, kind = "") =>
    html("div", {}, html("dt", {}, label), html("dd", { class: kind }, (value ?? null) === null ? "–" : format(value)));
  byId("totals").replaceChildren(
    tile("Events in /s", last.in, count),
    tile("Events out /s", last.out, count),
    tile("Dropped /s", last.dropped, count, last.dropped > 0 ? "bad" : ""),
    tile("Inside, p99", last.p99, nanos),
    tile("Updates, p99", samples.findLast((sample) => sample.update !== null)?.update, nanos),
    tile("Subscriptions", stats.subscriptions, count),
    tile("Connections", stats.connections, count),
    tile("Queue memory", stats.queue_bytes, bytes),
  );
  drawChart(byId("rates"), samples, { bad: "dropped", b: "out", a: "in" }, count);
  drawChart(byId("latency"), samples, { b: "p99", a: "median" }, nanos);
}

function showConnections(lagging, oldest, stats) {
  const others = oldest.filter((row) => !lagging.some((laggard) => laggard.id === row.id));
  showTable(byId("connections"), COLUMNS, [...lagging, ...others].slice(0, CONNECTIONS), "Nobody is connected.");
  const reasons = (counts) =>
    Object.entries(counts).filter(([, n]) => n > 0).map(([reason, n]) => `${reason} ${count(n)}`).join(", ") || "none";
  byId("losses").textContent = `Drops: ${reasons(stats.drops)} · Disconnects: ${reasons(stats.disconnects)}`;
}

async function refresh(nth) {
  const routes = ["stats", "network", "links", `connections?lagging=true&limit=${CONNECTIONS}`, `connections?limit=${CONNECTIONS}`];
  const [stats, routers, links, lagging, oldest] = await Promise.all(routes.map((route) => api(`v1/${route}`)));
  main.hidden = false;
  takeSample(stats);
  showTotals(stats);
  showNetwork(routers, links);
  showConnections(lagging.items, oldest.items, stats);
  if (nth % POLLS_PER_RELOAD === 0) await Promise.all([loadTypes(), loadTuning()]);
}

function setStatus(textContent, className) {
  Object.assign(byId("status"), { textContent, className });
  main.classList.toggle("stale", className === "bad");
}

function askForToken(problem) {
  [main.hidden, byId("login").hidden] = [true, false];
  byId("login-problem").textContent = sessionStorage.getItem("token") || problem.status === 403 ? problem.message : "";
  sessionStorage.removeItem("token");
  setStatus("signed out", "standby");
  byId("token").focus();
}

async function poll(nth) {
  try {
    if (nth === 0 || !document.hidden) await refresh(nth);
    setStatus("live", "b");
  } catch (error) {
    if (error.status === 401 || error.status === 403) return askForToken(error);
    setStatus(error.status ? error.message : "the router does not answer", "bad");
  }
  setTimeout(poll, POLL_MS, nth + 1);
}

byId("login").addEventListener("submit", (submit) => {
  submit.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  [byId("token").value, byId("login").hidden] = ["", true];
  poll(0);
});

poll(0);
