// Works out who is hurting, why, and what an operator can do.
//
// A finding has a `key`, `who`, `why` and `remedy`; may be `isUrgent`; and has `places`, each a label and a page's address.

import { Problem, api, request, route } from "./api.js";
import { bytes, counted, duration, exact, percent } from "./format.js";
import { WINDOW_SECONDS } from "./trends.js";

const WORST = 20;
// Less than this in a queue is an ordinary burst.
const BACKLOG_BYTES = 1 << 20;
const NEARLY_FULL = 0.8;
const SILENT_SECONDS = 60;

const tune = (key) => [`Tune ${key}`, `#/tuning?key=${key}`];

export const nameOf = (connection) => `${connection.id} · ${connection.name || connection.address}`;

// Each of a token's quotas that has a use to show: [what, used, limit or null, format].
export const quotasOf = (token) => [
  ["connections", token.connections, token.max_connections, exact],
  ["subscriptions", token.subscriptions, token.max_subscriptions, exact],
  ["memory", token.memory_bytes, token.max_memory_bytes, bytes],
];

export const isNearlyFull = (used, limit) => limit !== null && used >= NEARLY_FULL * limit;

function ofConnection(connection, trends) {
  const { id, holding, queued_bytes: queued, untested_bytes: untested } = connection;
  const dropped = connection.events_dropped - connection.drops.conflated;
  const lost = trends.growth(`connection ${id}`, dropped, connection.age_seconds < WINDOW_SECONDS);
  const loss = lost > 0 ? ` It lost ${counted(lost, "event")} in the last minute.` : "";
  const about = { key: `connection ${id}`, who: nameOf(connection), isUrgent: lost > 0 || holding > 0 };
  const open = ["Open the connection", `#/connections?id=${id}`];
  if (holding > 0) {
    const why = `It reads too slowly, and its policy is block, so it holds back ${counted(holding, "publisher")}.`;
    return [{ ...about, why, remedy: "Change its policy, or disconnect it.", places: [open] }];
  }
  if (untested > BACKLOG_BYTES || (lost > 0 && connection.drops.untested > 0)) {
    const why = `Its filters cost more than its share, so ${bytes(untested)} of events wait to be tested.${loss}`;
    return [{ ...about, why, remedy: "Explain its filters, and make them ones that the index can settle.", places: [open] }];
  }
  if (queued > BACKLOG_BYTES || lost > 0) {
    const why = `It reads too slowly: ${bytes(queued)} wait for it, and its policy is ${connection.on_slow}.${loss}`;
    return [{ ...about, why, remedy: "Narrow its filters, conflate, or disconnect it.", places: [open, tune("queue.bytes")] }];
  }
  return [];
}

function ofLink(link, trends) {
  const about = { key: `link ${link.peer}`, who: `The link to ${link.name ?? link.peer}`, isUrgent: true, places: [["Network", "#/network"]] };
  const lost = trends.growth(about.key, link.events_dropped);
  if (link.state === "down") {
    const remedy = link.dialled ? "It is being dialled. Check that router, and the path to it." : "That router dials this one. Check that it runs.";
    return [{ ...about, why: `It is down: ${link.problem ?? "no answer yet"}.`, remedy }];
  }
  if (link.conflicts.length > 0) {
    return [{ ...about, why: `Some events cannot cross it: ${link.conflicts[0]}.`, remedy: "Make the type the same on both sides." }];
  }
  if (lost > 0 || link.queued_bytes > BACKLOG_BYTES) {
    const why = `It is too slow: ${bytes(link.queued_bytes)} wait, and it dropped ${counted(lost, "event")} in the last minute.`;
    const remedy = "Give it more capacity. If its far end finds much unwanted, raise summary.budget there.";
    return [{ ...about, why, remedy, isUrgent: lost > 0 }];
  }
  return [];
}

function ofToken(token) {
  return quotasOf(token).filter(([, used, limit]) => isNearlyFull(used, limit)).map(([what, used, limit, format]) => ({
    key: `token ${token.name} ${what}`,
    who: `Token ${token.name}`,
    why: `It is near its quota of ${what}: ${format(used)} of ${format(limit)}.`,
    remedy: "Raise the quota in the tokens file and send SIGHUP, or end some of its connections.",
    places: [["Its connections", `#/connections?${new URLSearchParams({ search: token.name })}`]],
  }));
}

// A source's older runs have ended, so only the one that was heard last counts.
function ofSources(streams) {
  const heard = streams.filter((stream) => stream.source && stream.silent_seconds !== null);
  const latest = new Map(heard.sort((a, b) => b.silent_seconds - a.silent_seconds).map((run) => [run.source, run]));
  return [...latest.values()].filter((run) => run.silent_seconds > SILENT_SECONDS).slice(0, WORST).map((run) => ({
    key: `source ${run.source}`,
    who: `Source ${run.source}`,
    why: `It has been silent for ${duration(run.silent_seconds)}, and ${run.connected ? "its publisher is" : "no publisher is"} connected.`,
    remedy: run.connected ? "Check what feeds its publisher." : "Start its publisher again, unless it has finished.",
    places: [["Streams", "#/streams"]],
  }));
}

function ofRouter(stats, trends) {
  const [rejected, slow, failures] = [["rejected", stats.events_rejected], ["slow", stats.disconnects.slow], ["disk", stats.history_disk_failures]]
    .map(([name, count]) => trends.growth(name, count));
  const { memory_bytes: used, memory_limit_bytes: limit } = stats;
  return [
    isNearlyFull(used, limit) && {
      who: "Memory",
      why: `Clients hold ${bytes(used)}, which is ${percent(used / limit)} of the limit. At the limit, requests are refused.`,
      remedy: "End the largest connections, or raise the limit.",
      places: [["Memory", "#/memory"], tune("limit.memory_bytes")],
      isUrgent: true,
    },
    failures > 0 && {
      who: "History",
      why: `Its folder failed ${counted(failures, "time")} in the last minute, so history has holes.`,
      remedy: "Check that the disk has room, and keeps up.",
      places: [["Streams", "#/streams"], tune("history.bytes")],
      isUrgent: true,
    },
    rejected > 0 && {
      who: "Publishers",
      why: `${counted(rejected, "event")} of theirs in the last minute were malformed, too large or past a quota.`,
      remedy: "Each was told why. Their connections show who.",
      places: [["Connections", "#/connections"]],
    },
    slow > 0 && {
      who: "Slow subscribers",
      why: `${exact(slow)} fell behind and were disconnected in the last minute.`,
      remedy: "The router's log names them.",
      places: [tune("queue.bytes")],
    },
  ].filter(Boolean).map((finding) => ({ ...finding, key: finding.who }));
}

async function ofThreads() {
  try {
    await request("healthz");
    return [];
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    const remedy = "Check that nothing else runs on its CPUs. If this lasts, restart it.";
    return [{ key: "threads", who: "The router", why: `It is stalled: ${error.message}.`, remedy, places: [], isUrgent: true }];
  }
}

// The urgent ones come first.
export async function findTrouble(stats, links, trends) {
  const [lagging, streams, stalls] = await Promise.all([
    api(route(["connections"], { lagging: true, limit: WORST })),
    api(route(["streams"], { limit: 1000 })),
    ofThreads(),
  ]);
  return [
    ...stalls,
    ...links.flatMap((link) => ofLink(link, trends)),
    ...lagging.items.filter((connection) => connection.phase !== "link").flatMap((connection) => ofConnection(connection, trends)),
    ...ofRouter(stats, trends),
    ...stats.tokens.flatMap(ofToken),
    ...ofSources(streams.items),
  ].sort((a, b) => Boolean(b.isUrgent) - Boolean(a.isUrgent));
}
