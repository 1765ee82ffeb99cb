// A live view of the ships, whose filter follows the window.

import { connect, Decimal } from "tamis";

import { Chart } from "./chart.js";

const FILTER = "LAT BETWEEN :south AND :north AND LON BETWEEN :west AND :east";
const UNPUBLISHED = "No ships have been published yet";

/** By MMSI. The page never tests a position: the router says what enters and what leaves. */
export const ships = new Map();
export const chart = new Chart(document.querySelector("canvas"), ships);

const [status, router, token, filter] = ["status", "router", "token", "filter"].map((id) =>
  document.getElementById(id),
);
let watching = new AbortController();

const number = (value) => (value instanceof Decimal ? value.toNumber() : Number(value ?? 0));

function show(state, text) {
  status.dataset.state = state;
  status.textContent = text;
}

async function watch(signal) {
  ships.clear();
  chart.redraw();
  show("loading", "Connecting…");
  const client = await connect(router.value, {
    token: token.value || undefined,
    current: true,
    reconnect: Infinity,
  });
  try {
    let asked = chart.bounds();
    let isUpdating = false;
    const id = await client.subscribe("ships", FILTER, asked);
    const isBehind = () => JSON.stringify(asked) !== JSON.stringify(chart.bounds());
    const showFilter = () =>
      (filter.textContent = FILTER.replace(/:(\w+)/g, (_, name) => asked[name].toFixed(2)));
    showFilter();
    if (client.isWaiting(id)) show("loading", UNPUBLISHED);

    // One update is under way at a time, and the next has the newest window.
    const follow = async () => {
      if (isUpdating) return;
      isUpdating = true;
      try {
        while (isBehind()) {
          asked = chart.bounds();
          show("loading", status.textContent);
          showFilter();
          await client.updateParams(id, asked);
        }
      } catch (error) {
        if (!signal.aborted) show("failed", error.message);
      }
      isUpdating = false;
    };
    chart.addEventListener("move", follow, { signal });
    follow();

    for (;;) {
      const { kind, fields, error } = await client.recv({ signal });
      if (kind === "ended") throw error;
      if (kind === "left") ships.delete(fields.MMSI);
      if (kind === "event") {
        const [lat, lon, speed, course] = [fields.LAT, fields.LON, fields.SOG, fields.COG].map(number);
        ships.set(fields.MMSI, { lat, lon, speed, course, name: fields.VesselName ?? String(fields.MMSI) });
      }
      const count = ships.size === 0 && client.isWaiting(id) ? UNPUBLISHED : `${ships.size} in view`;
      show(kind === "current" && !isBehind() ? "current" : status.dataset.state, count);
      chart.redraw();
    }
  } finally {
    await client.close();
  }
}

function start() {
  watching.abort();
  watching = new AbortController();
  const { signal } = watching;
  watch(signal).catch((error) => signal.aborted || show("failed", error.message));
}

document.querySelector("form").addEventListener("submit", (event) => {
  event.preventDefault();
  start();
});
router.value = new URLSearchParams(location.search).get("router") ?? router.value;
start();
