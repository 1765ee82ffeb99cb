// Serves the map and the package's modules on loopback. Usage: node serve.js [PORT]

import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

const TYPES = { html: "text/html; charset=utf-8", js: "text/javascript; charset=utf-8" };

const server = createServer(async (request, response) => {
  const path = request.url.split("?")[0].replace(/^\/$/, "/index.html");
  const [, isPackage, name, ending] = /^\/(tamis\/)?(\w+\.(html|js))$/.exec(path) ?? [];
  const base = isPackage ? import.meta.resolve("tamis") : import.meta.url;
  const body = name && (await readFile(new URL(name, base)).catch(() => undefined));
  if (body) response.writeHead(200, { "content-type": TYPES[ending] }).end(body);
  else response.writeHead(404).end();
});
server.listen(Number(process.argv[2] ?? 8000), "127.0.0.1", () =>
  console.log(`http://127.0.0.1:${server.address().port}`),
);
