// JSON whose numbers stay exact. `JSON.parse` rounds them to doubles, and not every browser shows a reviver their text.

// A double holds every integer with fewer digits.
const LONG_INTEGER = /^-?\d{16,}$/;

function endOfString(text, start) {
  let at = start + 1;
  while (at < text.length && text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
  return at + 1;
}

// Calls `visit(start, end)` for each string, number and punctuation mark.
function scan(text, visit) {
  const token = /["{}[\],:]|-?\d[\d.eE+-]*/g;
  for (let found; (found = token.exec(text)); ) {
    if (found[0] === '"') token.lastIndex = endOfString(text, found.index);
    visit(found.index, token.lastIndex);
  }
}

// As `JSON.parse`, but an integer that a double might round becomes a string.
export function parse(text) {
  let [quoted, copied] = ["", 0];
  scan(text, (start, end) => {
    if (text[start] === '"' || !LONG_INTEGER.test(text.slice(start, end))) return;
    quoted += `${text.slice(copied, start)}"${text.slice(start, end)}"`;
    copied = end;
  });
  return JSON.parse(quoted + text.slice(copied));
}

// What the outermost list or object holds, each piece as it was written. An object's names and values alternate.
export function pieces(text) {
  const found = [];
  let [depth, from] = [0, 0];
  scan(text, (start, end) => {
    const mark = text[start];
    if ("{[".includes(mark) && ++depth === 1) from = end;
    if (depth === 1 && ",:]}".includes(mark)) {
      found.push(text.slice(from, start).trim());
      from = end;
    }
    if ("]}".includes(mark)) depth -= 1;
  });
  return found.filter(Boolean);
}

// An object's values by name, each as it was written.
export function members(text) {
  const all = pieces(text);
  return new Map(all.flatMap((name, nth) => (nth % 2 === 0 ? [[JSON.parse(name), all[nth + 1]]] : [])));
}

// Such a value for a person to read: a string loses its quotes.
export function readable(written = "null") {
  if (written === "null") return "–";
  return written[0] === '"' ? JSON.parse(written) : written;
}

// Checks that what somebody typed is one JSON value, so that it can go into a request unrounded.
export function checked(typed, what) {
  try {
    JSON.parse(typed);
    return typed;
  } catch (cause) {
    throw new Error(`${what} is not JSON: ${cause.message}`, { cause });
  }
}

// An object from values that are JSON already. Those that are undefined are left out.
export function object(written) {
  const given = Object.entries(written).filter(([, value]) => value !== undefined);
  return `{${given.map(([name, value]) => `${JSON.stringify(name)}:${value}`).join(",")}}`;
}
