// Lines over the last minute.

import { svg } from "./elements.js";
import { WINDOW_SECONDS } from "./trends.js";

const MARGIN = { left: 54, right: 6, top: 8, bottom: 20 };
const GRID_LINES = 4;

function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 2, 2.5, 5, 10].find((step) => step * decade >= value);
}

// `series` maps a class to the member of each sample that it draws. A null leaves a hole in the line.
export function drawChart(chart, samples, series, format) {
  const { width, height } = chart.getBoundingClientRect();
  const values = samples.flatMap((sample) => Object.values(series).map((member) => sample[member] ?? 0));
  const step = roundUp(Math.max(1, Math.max(...values) / GRID_LINES));
  const now = samples.at(-1)?.at;
  const x = (ago) => width - MARGIN.right - (ago / WINDOW_SECONDS) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => height - MARGIN.bottom - (value / step / GRID_LINES) * (height - MARGIN.top - MARGIN.bottom);

  const grid = Array.from({ length: GRID_LINES + 1 }, (_, nth) => nth * step).flatMap((value) => [
    svg("line", { class: "grid", x1: x(WINDOW_SECONDS), x2: x(0), y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const times = [[WINDOW_SECONDS, "start"], [WINDOW_SECONDS / 2, "middle"], [0, "end"]].map(([ago, anchor]) =>
    svg("text", { x: x(ago), y: height - 3, "text-anchor": anchor }, ago ? `${ago} s ago` : "now"),
  );
  const lines = Object.entries(series).map(([kind, member]) => {
    const point = (sample, nth) => {
      if (sample[member] === null) return "";
      const place = `${x(now - sample.at)} ${y(sample[member])}`;
      return (samples[nth - 1]?.[member] ?? null) === null ? `M${place}h0` : `L${place}`;
    };
    return svg("path", { class: kind, d: samples.map(point).join("") });
  });
  chart.replaceChildren(...grid, ...times, ...lines);
}
