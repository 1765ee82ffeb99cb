// The benchmark's events, which both brokers carry as the same bytes: Tamis's fixed layout.

export const SCHEMA = {
  name: "quote",
  fields: [
    { name: "id", type: "u64" },
    { name: "symbol", type: "string" },
    { name: "price", type: "f64" },
    { name: "size", type: "u32" },
  ],
};
export const HEAP_START = 30;
/** The publisher sends this many different events, over and over. */
export const BLOCK = 1000;

const SYMBOLS = ["IBM", "AAPL", "MSFT", "GOOGL", "F"];

export const quote = (nth) => ({
  id: BigInt(nth),
  symbol: SYMBOLS[nth % SYMBOLS.length],
  price: 100 + nth / 4,
  size: nth,
});

export function encode({ id, symbol, price, size }) {
  const bytes = Buffer.alloc(HEAP_START + symbol.length);
  bytes.writeUInt16LE(HEAP_START, 0);
  bytes.writeBigUInt64LE(id, 2);
  bytes.writeUInt32LE(symbol.length, 14);
  bytes.writeDoubleLE(price, 18);
  bytes.writeUInt32LE(size, 26);
  bytes.write(symbol, HEAP_START);
  return bytes;
}
