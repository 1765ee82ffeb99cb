// Publishes made-up ships, which sail to and fro between North American ports. Usage: node sail.js [ROUTER]

import { setTimeout as sleep } from "node:timers/promises";

import { connect } from "tamis";

const SHIPS = 1500;
/** Latitude and longitude, down the west coast and then from Texas round to Maine. */
const COASTS = [
  [
    [48.4, -125],
    [40.3, -125],
    [37.6, -123],
    [34.3, -121],
    [32.6, -117.6],
    [23, -111],
  ],
  [
    [26, -96.8],
    [29, -94.6],
    [28.7, -89.4],
    [29.5, -86],
    [24.2, -82],
    [25.6, -79.7],
    [31, -80.5],
    [35, -75],
    [40.2, -73.4],
    [43.4, -69],
  ],
];
const LEGS = COASTS.flatMap((coast) => coast.slice(1).map((to, nth) => [coast[nth], to]));

const client = await connect(process.argv[2] ?? "ws://127.0.0.1:7421", {
  token: process.env.TAMIS_TOKEN,
  reconnect: 60,
});
const publication = await client.advertise({
  name: "ships",
  key: ["MMSI"],
  expire: "1m",
  fields: [
    { name: "MMSI", type: "i64" },
    { name: "VesselName", type: "string" },
    ...["LAT", "LON", "SOG", "COG"].map((name) => ({ name, type: "f64" })),
  ],
});

const fleet = Array.from({ length: SHIPS }, (_, nth) => ({
  leg: LEGS[nth % LEGS.length],
  offset: [Math.random() - 0.5, Math.random() - 0.5],
  start: 2 * Math.random(),
  knots: nth % 5 ? 8 + 14 * Math.random() : 0,
}));

for (let turn = 0; ; turn++) {
  for (const [
    nth,
    {
      leg: [from, to],
      offset,
      start,
      knots,
    },
  ] of fleet.entries()) {
    const phase = (start + (turn * knots) / 5000) % 2;
    const [LAT, LON] = [0, 1].map(
      (axis) => from[axis] + (to[axis] - from[axis]) * (1 - Math.abs(1 - phase)) + offset[axis],
    );
    const outward = (Math.atan2(to[1] - from[1], to[0] - from[0]) * 180) / Math.PI;
    const COG = (outward + (phase < 1 ? 360 : 180)) % 360;
    await client.publish(publication, {
      MMSI: 990_000_000 + nth,
      VesselName: `Ship ${nth}`,
      LAT,
      LON,
      SOG: knots,
      COG,
    });
  }
  await client.sync();
  if (turn === 0) console.log(`${SHIPS} ships are at sea`);
  await sleep(500);
}
