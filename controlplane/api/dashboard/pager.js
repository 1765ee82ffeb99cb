// A table of one of the API's paged lists, with the buttons that move through it.

import { explainError } from "./api.js";
import { button, html, setText } from "./elements.js";

export class Pager {
  #fetchPage;
  #show;
  // The `from` of each page up to the present one, and that of the next.
  #trail = [undefined];
  #next = null;
  #loading;
  #status = html("span", { class: "hint", role: "status" });
  #back = button("Previous", () => this.#move(this.#trail.slice(0, -1)), "quiet");
  #on = button("Next", () => this.#next && this.#move([...this.#trail, this.#next]), "quiet");

  // `fetchPage(from, signal)` gives `{items, next}`, and `show(items)` fills the table.
  constructor(table, fetchPage, show) {
    [this.#fetchPage, this.#show] = [fetchPage, show];
    table.parentElement.after(html("div", { class: "row pager" }, this.#back, this.#on, this.#status));
    this.#showPlace();
  }

  // Goes to the first page, as after a new search.
  rewind() {
    return this.#move([undefined]);
  }

  // Loads the present page again, unless a load is under way.
  async refresh() {
    if (!this.#loading) await this.#load(this.#trail);
  }

  async #move(trail) {
    if (trail.length === 0) return;
    setText(this.#status, "Loading…");
    await this.#load(trail);
  }

  async #load(trail) {
    this.#loading?.abort();
    const { signal } = (this.#loading = new AbortController());
    try {
      let page = await this.#fetchPage(trail.at(-1), signal);
      // A search ends a page early rather than take long, so a page may be empty and not be the last.
      while (page.items.length === 0 && page.next) page = await this.#fetchPage(page.next, signal);
      if (signal.aborted) return;
      [this.#trail, this.#next] = [trail, page.next];
      this.#show(page.items);
      this.#showPlace();
    } catch (error) {
      if (!signal.aborted) Object.assign(this.#status, { textContent: explainError(error), className: "problem" });
    } finally {
      if (!signal.aborted) this.#loading = undefined;
    }
  }

  // A button that was disabled outright would drop the focus.
  #showPlace() {
    const [isFirst, isLast] = [this.#trail.length === 1, !this.#next];
    [this.#back.ariaDisabled, this.#on.ariaDisabled] = [String(isFirst), String(isLast)];
    this.#back.hidden = this.#on.hidden = isFirst && isLast;
    this.#status.className = "hint";
    setText(this.#status, isFirst && isLast ? "" : `Page ${this.#trail.length}`);
  }
}
