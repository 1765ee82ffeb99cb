import { TamisError } from "./error.js";

const MAX_SCALE = 18;

/** An exact number: `units` × 10^−`scale`. */
export class Decimal {
  /** The digits, without the point. */
  declare readonly units: bigint;
  /** How many of them follow the point, from 0 to 18. */
  declare readonly scale: number;

  constructor(units: bigint, scale: number) {
    if (!Number.isInteger(scale) || scale < 0 || scale > MAX_SCALE) {
      throw new TamisError(`a decimal has 0 to ${MAX_SCALE} digits after the point, not ${scale}`);
    }
    this.units = units;
    this.scale = scale;
  }

  /** Reads digits such as `-101.50`. */
  static parse(text: string): Decimal {
    const [, whole, fraction = ""] = /^([+-]?\d+)(?:\.(\d+))?$/.exec(text) ?? [];
    if (whole === undefined) throw new TamisError(`${JSON.stringify(text)} is not a decimal such as 101.50`);
    return new Decimal(BigInt(whole + fraction), fraction.length);
  }

  /** With all its digits. */
  toString(): string {
    const digits = (this.units < 0n ? -this.units : this.units).toString().padStart(this.scale + 1, "0");
    const point = digits.length - this.scale;
    return (
      (this.units < 0n ? "-" : "") + digits.slice(0, point) + (this.scale ? "." + digits.slice(point) : "")
    );
  }

  /** A string, which loses no digit. */
  toJSON(): string {
    return this.toString();
  }

  /** The nearest float. */
  toNumber(): number {
    return Number(this.toString());
  }

  /** Without this, `a < b` would compare two decimals as text, and `a + 1` would append a digit. */
  valueOf(): never {
    throw new TypeError("a Decimal has no operators: use its units, toNumber() or toString()");
  }
}
