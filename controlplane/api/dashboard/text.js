// Text of any length. A browser takes seconds to lay out a megabyte, so only a part is ever on the page.

import { button, byId } from "./elements.js";
import { exact } from "./format.js";

const EXCERPT_CHARS = 160;
const PAGE_CHARS = 10_000;

const shown = new WeakMap();
let reading = { text: "", page: 0 };

// The nearest place that is not inside a surrogate pair.
const boundary = (text, at) => Math.min(text.length, /[\udc00-\udfff]/.test(text[at] ?? "") ? at + 1 : at);

export const excerpt = (text) => (text.length > EXCERPT_CHARS ? `${text.slice(0, boundary(text, EXCERPT_CHARS))}…` : text);

// Shows a text, or its start and a button that opens the whole.
export function showText(node, text, title) {
  if (shown.get(node) === text) return;
  shown.set(node, text);
  const more = text.length > EXCERPT_CHARS ? [" ", button(`Read all ${exact(text.length)} characters`, () => read(text, title))] : [];
  node.replaceChildren(excerpt(text), ...more);
}

function read(text, title) {
  reading = { text, page: 0 };
  byId("reader-title").textContent = title;
  URL.revokeObjectURL(byId("reader-save").href);
  byId("reader-save").href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  turn(0);
  byId("reader").showModal();
}

function turn(pages) {
  const { text } = reading;
  reading.page = Math.max(0, Math.min(reading.page + pages, Math.ceil(text.length / PAGE_CHARS) - 1));
  const [start, end] = [reading.page, reading.page + 1].map((page) => boundary(text, page * PAGE_CHARS));
  byId("reader-text").textContent = text.slice(start, end);
  byId("reader-place").textContent = `${exact(start + 1)} to ${exact(end)} of ${exact(text.length)}`;
  byId("reader-back").hidden = byId("reader-on").hidden = text.length <= PAGE_CHARS;
}

byId("reader-back").addEventListener("click", () => turn(-1));
byId("reader-on").addEventListener("click", () => turn(1));
