// Numbers as people read them. Counts are exact; only rates, sizes and times are rounded.

const scaled = (step, units) => (value) => {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(step)));
  const number = value / step ** power;
  return `${number < 1000 ? Number(number.toPrecision(3)) : Math.round(number)}${units[power]}`;
};

// It takes an integer, or the digits of one.
export const exact = (value) => BigInt(value).toLocaleString("en");
export const counted = (value, noun) => `${exact(value)} ${noun}${value === 1 ? "" : "s"}`;

export const rate = scaled(1000, ["", " k", " M", " G", " T"]);
export const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
export const nanos = scaled(1000, [" ns", " µs", " ms", " s"]);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${seconds < 10 ? Number(seconds.toFixed(1)) : Math.floor(seconds / size)} ${unit}`;
}

// A dash stands for a value that is missing.
export const orDash = (value, format = String) => ((value ?? null) === null ? "–" : format(value));

// `queue_full 12, route 1`, for counts by reason.
export function reasons(counts) {
  const given = Object.entries(counts).filter(([, count]) => count > 0);
  return given.map(([reason, count]) => `${reason} ${exact(count)}`).join(", ") || "none";
}
