// The package and the map in Chromium.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { after, test } from "node:test";

import { build } from "esbuild";
import { chromium } from "playwright-core";

import { nextEvent, publishTicks, start, startRouter, tally, TICK } from "./kit.js";

const executablePath =
  process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({
  executablePath,
  args: ["--disable-gpu", "--disable-quic"],
  timeout: 0,
});
after(() => browser.close());

/** Serves the map, and starts a router that admits it. */
async function setUp(t) {
  const { line: origin } = await start(t, process.execPath, "map/serve.js", "0");
  const router = await startRouter(t, "--allow-origin", origin);
  const page = await browser.newPage({ viewport: { width: 1200, height: 700 } });
  page.setDefaultTimeout(120_000);
  const strays = [];
  page.on("pageerror", (error) => strays.push(error));
  page.on(
    "request",
    (request) => new URL(request.url()).hostname === "127.0.0.1" || strays.push(request.url()),
  );
  t.after(async () => {
    await page.close();
    assert.deepEqual(strays, []);
  });
  return { router, page, open: (from = origin) => page.goto(`${from}/?router=${router.url}`) };
}

/** A subscriber in the page, which receives nothing until it is asked to. */
function subscribeIn(page, url, type, options) {
  return page.evaluateHandle(
    async ([url, type, options]) => {
      const client = await (await import("tamis")).connect(url, options);
      await client.subscribe(type);
      return client;
    },
    [url, type, options],
  );
}

/** Checks that the page has just the ships that are in its window, and returns them. */
async function checkWindow(page, fleet) {
  await page.waitForSelector("#status[data-state=current]");
  const [shown, { south, north, west, east }] = await page.evaluate(async () => {
    const { ships, chart } = await import("./map.js");
    return [[...ships.keys()].map(Number), chart.bounds()];
  });
  const inside = fleet.filter(({ LAT, LON }) => LAT >= south && LAT <= north && LON >= west && LON <= east);
  assert.deepEqual(shown.sort(), inside.map((it) => it.MMSI).sort());
  assert.ok(shown.length > 0 && shown.length < fleet.length);
  assert.equal(await page.textContent("#status"), `${shown.length} in view`);
  return shown;
}

/** Pans and zooms. At each stop, some ships have come and some have gone. */
async function roam(page, fleet) {
  const drag = async (right, down) => {
    await page.mouse.move(600, 350);
    await page.mouse.down();
    await page.mouse.move(600 + right, 350 + down, { steps: 4 });
    await page.mouse.up();
  };
  await checkWindow(page, fleet);
  if (process.env.TAMIS_SCREENSHOT)
    await page.screenshot({ path: `${process.env.TAMIS_SCREENSHOT}-${fleet.length}.png` });
  await page.locator("canvas").press("+");
  await drag(400, 0);
  let before = await checkWindow(page, fleet);
  for (const [right, down] of [
    [-590, -100],
    [-300, 200],
  ]) {
    await drag(right, down);
    const shown = await checkWindow(page, fleet);
    assert.ok(shown.some((it) => !before.includes(it)) && before.some((it) => !shown.includes(it)));
    before = shown;
  }
  return before;
}

test("the map shows just the ships in its window, as it moves and as they do", async (t) => {
  const { router, page, open } = await setUp(t);
  const publisher = await router.connect();
  const fields = [
    { name: "MMSI", type: "i64" },
    { name: "LAT", type: "decimal(5)" },
    { name: "LON", type: "f64" },
  ];
  const ships = await publisher.advertise({ name: "ships", key: ["MMSI"], fields });
  const fleet = Array.from({ length: 3600 }, (_, n) => ({
    MMSI: n,
    LAT: n % 60,
    LON: -160 + 2 * Math.floor(n / 60),
  }));
  for (const ship of fleet) await publisher.publish(ships, ship);
  await publisher.sync();
  await open();
  const shown = await roam(page, fleet);

  const [sunk, gone] = shown.map((it) => fleet[it]);
  await publisher.publish(ships, Object.assign(fleet[0], { LAT: sunk.LAT, LON: sunk.LON }));
  await publisher.publish(ships, Object.assign(gone, { LON: 100 }));
  await publisher.delete(ships, { MMSI: sunk.MMSI });
  await page.getByText(`${shown.length - 1} in view`).waitFor();
  await checkWindow(
    page,
    fleet.filter((it) => it !== sunk),
  );
});

test(
  "the map shows the real ships",
  { skip: !process.env.TAMIS_SHIPS && "TAMIS_SHIPS names no file" },
  async (t) => {
    const { router, page, open } = await setUp(t);
    execFileSync(process.env.TAMIS, [
      "pub",
      "ships",
      process.env.TAMIS_SHIPS,
      "--key",
      "MMSI",
      "--router",
      router.listen,
    ]);
    const rows = (await readFile(process.env.TAMIS_SHIPS, "utf8")).trim().split("\n").slice(1);
    const reports = rows
      .map((row) => row.split(",").map(Number))
      .map(([MMSI, , LAT, LON]) => [MMSI, { MMSI, LAT, LON }]);
    await open();
    await roam(page, [...new Map(reports).values()]);
  },
);

test("the map waits for the made-up ships, and is refused at another origin", async (t) => {
  const { router, page, open } = await setUp(t);
  await open();
  await page.getByText("No ships have been published yet").waitFor();
  await start(t, process.execPath, "map/sail.js", router.url);
  await page.getByText(/^\d{3,} in view/).waitFor();
  if (process.env.TAMIS_SCREENSHOT)
    await page.screenshot({ path: `${process.env.TAMIS_SCREENSHOT}-made-up.png` });

  await open((await start(t, process.execPath, "map/serve.js", "0")).line);
  await page.waitForSelector("#status[data-state=failed]");
  assert.match(await page.textContent("#status"), /cannot connect.*--allow-origin/);
});

test("a page that does not receive holds a bounded inbox, and is told what it lost", async (t) => {
  const { router, page, open } = await setUp(t);
  await open();
  const client = await subscribeIn(page, router.url, "tick", { inboxBytes: 1 << 16 });
  await publishTicks(await router.connect(), 2000, 1000);
  await client.evaluate((it) => it.sync());
  const { events, lost, reasons } = await client.evaluate(tally, 2000);
  assert.deepEqual([events + lost, reasons], [2000, ["queue_full"]]);
});

test("a page with positions goes on from history when its inbox has been full", async (t) => {
  const { router, page, open } = await setUp(t);
  await open();
  const client = await subscribeIn(page, router.url, "tick", { inboxBytes: 1 << 16, positions: true });
  const redialled = page.waitForEvent("websocket");
  await publishTicks(await router.connect(), 2000, 1000);
  await client.evaluate((it) => it.sync());
  await redialled;
  assert.equal((await client.evaluate(tally, 2000)).events, 2000);
});

test("a page's view is right again when its inbox has been full", async (t) => {
  const { router, page, open } = await setUp(t);
  await open();
  const publisher = await router.connect();
  const ticks = await publisher.advertise({ ...TICK, key: ["n"] });
  const client = await subscribeIn(page, router.url, "tick", { inboxBytes: 1 << 16, current: true });
  await publisher.publish(ticks, { n: -1 });
  await client.evaluate(nextEvent);
  const redialled = page.waitForEvent("websocket");
  for (let n = 0; n < 500; n++) await publisher.publish(ticks, { n, pad: new Uint8Array(1000) });
  await publisher.delete(ticks, { n: -1 });
  await publisher.sync();
  const keys = await client.evaluate(async (it) => {
    await it.sync();
    const shown = new Set([-1]);
    while (shown.has(-1) || shown.size < 500) {
      const { kind, fields } = await it.recv();
      if (kind === "event") shown.add(fields.n);
      if (kind === "left") shown.delete(fields.n);
    }
    return [...shown].sort((a, b) => a - b);
  });
  await redialled;
  assert.deepEqual(keys, [...Array(500).keys()]);
});

test("a bundle publishes and receives exact numbers", async (t) => {
  const { router, page, open } = await setUp(t);
  await writeFile("entry.js", 'export * from "tamis";');
  await build({
    entryPoints: ["entry.js"],
    bundle: true,
    minify: true,
    format: "esm",
    outfile: "map/bundle.js",
  });
  await open();
  const read = await page.evaluate(async (url) => {
    const { connect, Decimal } = await import("./bundle.js");
    const client = await connect(url);
    const fields = [
      { name: "id", type: "u64" },
      { name: "price", type: "decimal(4)" },
    ];
    const quotes = await client.advertise({ name: "quote", fields });
    await client.subscribe("quote", "id = :id", { id: 2n ** 64n - 1n });
    const price = Decimal.parse("922337203685477.5807");
    for (let below = 50_000n; below > 0n; below--)
      await client.publish(quotes, { id: 2n ** 64n - below, price });
    await client.flush();
    const message = await client.recv();
    await client.close();
    return Object.values(message.fields).map(String);
  }, router.url);
  assert.deepEqual(read, ["18446744073709551615", "922337203685477.5807"]);
});
