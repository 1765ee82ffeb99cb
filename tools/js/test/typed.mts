// Is only compiled, against the installed package's types.

import { type Client, connect, Decimal, type Message, TamisError } from "tamis";

const client: Client = await connect(["ws://127.0.0.1:7421"], { current: true, onSlow: "conflate:symbol" });
const quotes = await client.advertise({ name: "quote", fields: [{ name: "price", type: "decimal(2)" }] });
await client.publish(quotes, { price: Decimal.parse("1.50") });
const id: bigint = await client.subscribe("quote", "price IN :prices", { prices: [1, 2n] });
// @ts-expect-error There is no such type of field.
await client.declare({ name: "quote", fields: [{ name: "price", type: "money" }] });

for await (const message of client satisfies AsyncIterable<Message>) {
  if (message.kind === "event") console.log(message.fields.price, message.position?.number);
  if (message.kind === "ended" && message.id === id) throw message.error satisfies TamisError;
  // @ts-expect-error Only some kinds have fields.
  console.log(message.fields);
}
