// Builds elements. Text reaches the page only as text nodes, never as markup.

import { explainError } from "./api.js";

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function button(label, press, kind = "link") {
  const made = html("button", { type: "button", class: kind }, label);
  made.addEventListener("click", press);
  return made;
}

// Text that has not changed keeps its selection, and is not announced again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Gives a node one child for each item. An item that is still there keeps its child, so a refresh takes away neither
// the focus nor a button that is being pressed.
export function reconcile(parent, items, { key, create, update }) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const children = items.map((item, nth) => {
    const name = String(key(item, nth));
    const child = old.get(name) ?? create(item);
    old.delete(name);
    child.dataset.key = name;
    update(child, item);
    return child;
  });
  const kept = new Set(children);
  [...parent.children].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  children.forEach((child, nth) => parent.children[nth] === child || parent.insertBefore(child, parent.children[nth] ?? null));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

// Puts a message where the eye and a screen reader will find it.
export function tell(output, message, isProblem = false) {
  Object.assign(output, { textContent: message, className: isProblem ? "problem" : "hint" });
  output.scrollIntoView({ block: "nearest" });
}

// Runs `act(name of the button)` on a submit. What it returns or throws goes into the form's own output.
export function onSubmit(form, act) {
  form.addEventListener("submit", async (submit) => {
    submit.preventDefault();
    const output = form.querySelector("output");
    output.textContent = "";
    try {
      tell(output, (await act(submit.submitter?.name)) ?? "");
    } catch (error) {
      tell(output, explainError(error), true);
    }
  });
}

export function openDialog(dialog) {
  dialog.querySelectorAll("output").forEach((output) => output.replaceChildren());
  dialog.showModal();
}
