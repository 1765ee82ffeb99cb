// Polls the router once a second, refreshes the page that is open, and says when the figures are stale.

import { api, explainError, route, token } from "./api.js";
import { byId, setText } from "./elements.js";
import { findTrouble } from "./findings.js";
import { counted, duration } from "./format.js";
import * as connections from "./pages/connections.js";
import * as filters from "./pages/filters.js";
import * as memory from "./pages/memory.js";
import * as network from "./pages/network.js";
import * as overview from "./pages/overview.js";
import * as streams from "./pages/streams.js";
import * as subscriptions from "./pages/subscriptions.js";
import * as tuning from "./pages/tuning.js";
import * as types from "./pages/types.js";
import { Trends } from "./trends.js";

const POLL_MS = 1000;
const STALE_MS = 3000;

// Each has `refresh({stats, trends, findings, links})`, and may have `open(query)` for when it is turned to.
const PAGES = new Map(Object.entries({ overview, connections, subscriptions, types, filters, network, streams, memory, tuning }));

const main = document.querySelector("main");
const trends = new Trends();
let page = overview;
// The latest reading, when it was asked for, and why there is none newer.
let reading;
let readAt = performance.now();
let failure;

async function read() {
  const asked = performance.now();
  const [stats, links] = await Promise.all([api(route(["stats"])), api(route(["links"]))]);
  trends.add(stats);
  const findings = await findTrouble(stats, links, trends);
  [reading, readAt, failure] = [{ stats, links, trends, findings }, asked, undefined];
}

function showHeader({ stats, findings }) {
  document.title = `${findings.length > 0 ? `(${findings.length}) ` : ""}${stats.name} · Tamis`;
  setText(byId("name"), stats.name);
  setText(byId("about"), `${counted(stats.cores, "core")} on ${stats.io} · up ${duration(stats.uptime_seconds)} · ${stats.version}`);
  setText(byId("finding-count"), findings.length > 0 ? String(findings.length) : "");
}

// It goes by the clock, since a router that is frozen fails no request: it only never answers.
function showStatus() {
  if (!byId("login").hidden) return;
  const age = performance.now() - readAt;
  const problem = failure ?? (age > STALE_MS ? "the router does not answer" : undefined);
  setText(byId("status"), problem ?? (reading ? "live" : "connecting"));
  byId("status").className = problem ? "bad" : "b";
  byId("stale").hidden = !problem || !reading;
  setText(byId("stale"), `These figures are stale: they are from ${duration(Math.round(age / 1000))} ago.`);
  document.body.classList.toggle("stale", Boolean(problem));
}

function turnPage() {
  const [name, query] = location.hash.slice("#/".length).split("?");
  const chosen = PAGES.has(name) ? name : "overview";
  page = PAGES.get(chosen);
  document.querySelectorAll("dialog[open]").forEach((dialog) => dialog.close());
  main.querySelectorAll("[data-page]").forEach((part) => (part.hidden = part.dataset.page !== chosen));
  main.querySelectorAll("nav a").forEach((link) => (link.ariaCurrent = link.hash === `#/${chosen}` ? "page" : null));
  return Promise.all([page.open?.(new URLSearchParams(query)), page.refresh?.(reading)]);
}

function askForToken(problem) {
  // What the old token was shown must go with it.
  if (reading) return signOut();
  byId("login").hidden = false;
  byId("login-problem").textContent = token.get() || problem.status === 403 ? problem.message : "";
  token.forget();
  Object.assign(byId("status"), { textContent: "signed out", className: "standby" });
  byId("token").focus();
}

function signOut() {
  token.forget();
  location.reload();
}

async function poll() {
  try {
    if (!reading || !document.hidden) {
      await read();
      const isFirst = main.hidden;
      [main.hidden, byId("sign-out").hidden] = [false, !token.get()];
      showHeader(reading);
      await (isFirst ? turnPage() : Promise.all([page.refresh?.(reading), connections.refreshDialog()]));
    }
  } catch (error) {
    if (error.status === 401 || error.status === 403) return askForToken(error);
    failure = explainError(error);
  }
  showStatus();
  setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", (submit) => {
  submit.preventDefault();
  token.set(byId("token").value.trim());
  [byId("token").value, byId("login").hidden, readAt] = ["", true, performance.now()];
  poll();
});
byId("sign-out").addEventListener("click", signOut);
// The next poll reports what goes wrong here.
addEventListener("hashchange", () => reading && turnPage().catch(() => {}));
setInterval(showStatus, POLL_MS / 2);
poll();
