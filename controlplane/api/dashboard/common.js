// Requests, formats and elements. Text reaches the page only as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export class Problem extends Error {
  constructor({ detail, status }) {
    super(detail);
    this.status = status;
  }
}

export async function request(route, { method = "GET", body, signal } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(route, { method, headers, signal, body: body && JSON.stringify(body) });
  if (!response.ok) throw new Problem(await response.json());
  return response;
}

export const api = async (route, options) => (await request(route, options)).json();

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A column is [heading, row => text, class, row => whether it is alarming].
export function showTable(table, columns, rows, ifEmpty) {
  if (rows.length === 0) return table.replaceChildren(html("caption", {}, ifEmpty));
  const cell = (row, [, text, kind = "", isBad]) =>
    html("td", { class: isBad?.(row) ? `${kind} bad` : kind, title: text(row) }, text(row));
  table.replaceChildren(
    html("tr", {}, ...columns.map(([heading, , kind = ""]) => html("th", { class: kind }, heading))),
    ...rows.map((row) => html("tr", {}, ...columns.map((column) => cell(row, column)))),
  );
}

const scaled = (step, units) => (value) => {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(value, 1)) / Math.log(step)));
  return `${Number((value / step ** power).toPrecision(3))}${units[power]}`;
};

export const count = scaled(1000, ["", " k", " M", " G", " T"]);
export const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
export const nanos = scaled(1000, [" ns", " µs", " ms", " s"]);
