// What has changed over the last minute, from the router's running counts.

export const WINDOW_SECONDS = 60;

// A quantile of what a histogram gained between two readings, interpolated within its bucket.
function quantile(before, after, share) {
  const counts = after.counts.map((count, nth) => count - before.counts[nth]);
  let rank = share * counts.reduce((sum, count) => sum + count);
  if (rank === 0) return null;
  for (const [nth, high] of after.bounds_ns.entries()) {
    const low = after.bounds_ns[nth - 1] ?? 0;
    if (rank <= counts[nth]) return low + ((high - low) * rank) / counts[nth];
    rank -= counts[nth];
  }
  return after.bounds_ns.at(-1);
}

export class Trends {
  // The rates and latencies between each two readings of `/v1/stats`, oldest first.
  samples = [];
  #stats;
  // For each count that is being followed, its readings as [time, value], oldest first.
  #counts = new Map();

  get #now() {
    return this.#stats.uptime_seconds;
  }

  add(stats) {
    const before = this.#stats;
    this.#stats = stats;
    if (!before || this.#now <= before.uptime_seconds || Number(stats.events_in) < Number(before.events_in)) {
      this.samples = [];
      this.#counts.clear();
      return;
    }
    const rate = (name) => (stats[name] - before[name]) / (this.#now - before.uptime_seconds);
    this.samples = this.samples.filter((sample) => this.#now - sample.at <= WINDOW_SECONDS);
    this.samples.push({
      at: this.#now,
      in: rate("events_in"),
      out: rate("events_out"),
      dropped: rate("events_dropped"),
      median: quantile(before.transit, stats.transit, 0.5),
      p99: quantile(before.transit, stats.transit, 0.99),
      update: quantile(before.update_delay, stats.update_delay, 0.99),
    });
    for (const [name, readings] of this.#counts) {
      if (this.#now - readings.at(-1)[0] > WINDOW_SECONDS) this.#counts.delete(name);
    }
  }

  // By how much a count has grown in the last minute, as far as this page has seen. If it `isNew`, it began at 0 since then.
  growth(name, value, isNew = false) {
    const readings = (this.#counts.get(name) ?? []).filter(([at]) => this.#now - at <= WINDOW_SECONDS);
    this.#counts.set(name, [...readings, [this.#now, value]]);
    return Math.max(0, value - (isNew ? 0 : readings[0]?.[1] ?? value));
  }
}
