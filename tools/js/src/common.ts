/** What the package offers on every platform, beside `connect`. */

export type { Client } from "./client.js";
export { Decimal } from "./decimal.js";
export { type Code, TamisError } from "./error.js";
export type * from "./types.js";
