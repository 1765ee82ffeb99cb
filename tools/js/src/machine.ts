/** The state machine that all clients share, as `machine/src/lib.rs` offers it. */

import { CODE } from "./code.js";
import { errorOf, type Failure } from "./error.js";
import { Run } from "./run.js";
import type { Params } from "./types.js";
import { Writer } from "./writer.js";

/** The session that lasts as long as the client. */
export const MAIN = 0;

interface Exports {
  memory: WebAssembly.Memory;
  tamis_argument(bytes: number): number;
  tamis_answer(): number;
  tamis_answer_bytes(): number;
  tamis_command(handle: number): void;
  tamis_publish(publisher: number, deletes: number): number;
  tamis_next(): number;
  tamis_run_read(bytes: number): void;
  tamis_input(handle: number, bytes: number): number;
  tamis_output(handle: number): number;
  tamis_output_bytes(handle: number): number;
  tamis_output_sent(handle: number): void;
}

export interface Status {
  isWelcome: boolean;
  isSettled: boolean;
  isRestored: boolean;
  isNearDisk: boolean;
  isSubscriber: boolean;
  isPublisher: boolean;
  unreadBytes: number;
  takenBytes: number;
  farewell: Failure | null;
  /** Those since the last status. */
  failures: Failure[];
}

/** A command's name, with its arguments. */
export type Command = Record<string, unknown>;

const decoder = new TextDecoder();
let compiled: Promise<WebAssembly.Module> | undefined;

function compile(): Promise<WebAssembly.Module> {
  const binary = atob(CODE);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return WebAssembly.compile(bytes);
}

export class Machine {
  /** It ends with any call that could change the inbox, or depend on how much of it has been read. */
  readonly events = new Run();
  readonly #exports: Exports;
  readonly #writer = new Writer();
  #bytes = new Uint8Array();

  private constructor(instance: WebAssembly.Instance) {
    this.#exports = instance.exports as unknown as Exports;
  }

  static async start(): Promise<Machine> {
    return new Machine(await WebAssembly.instantiate(await (compiled ??= compile())));
  }

  /** All its memory. Any call may make that grow, which empties the array that was returned before. */
  memory(): Uint8Array {
    if (this.#bytes.length === 0) this.#bytes = new Uint8Array(this.#exports.memory.buffer);
    return this.#bytes;
  }

  run(handle: number, command: Command, params: Params = {}, hasLateFields = false): unknown {
    this.#finishRun();
    this.#writer.clear();
    this.#writer.text(JSON.stringify(command));
    this.#writer.params(params, hasLateFields);
    this.#pass(this.#writer);
    this.#exports.tamis_command(handle);
    const { value, failure } = this.answer() as { value?: unknown; failure?: Failure };
    if (failure) throw errorOf(failure);
    return value;
  }

  answer(): unknown {
    const at = this.#exports.tamis_answer();
    return JSON.parse(decoder.decode(this.memory().subarray(at, at + this.#exports.tamis_answer_bytes())));
  }

  publish(publisher: number, values: Writer, deletes: boolean): void {
    this.#pass(values);
    if (!this.#exports.tamis_publish(publisher, Number(deletes))) throw errorOf(this.answer() as Failure);
  }

  /** The address of the next message's record, or 0. */
  next(): number {
    this.#finishRun();
    return this.#exports.tamis_next();
  }

  receive(handle: number, bytes: Uint8Array): Status {
    this.#finishRun();
    const at = this.#exports.tamis_input(handle, bytes.length);
    if (at !== 0) this.memory().set(bytes, at);
    return this.run(handle, { received: bytes.length }) as Status;
  }

  outputBytes(handle: number): number {
    return this.#exports.tamis_output_bytes(handle);
  }

  takeOutput(handle: number): Uint8Array {
    const at = this.#exports.tamis_output(handle);
    const output = this.memory().slice(at, at + this.outputBytes(handle));
    this.#exports.tamis_output_sent(handle);
    return output;
  }

  #finishRun(): void {
    const bytes = this.events.finish();
    if (bytes > 0) this.#exports.tamis_run_read(bytes);
  }

  #pass(writer: Writer): void {
    const argument = writer.written();
    const at = this.#exports.tamis_argument(argument.length);
    this.memory().set(argument, at);
  }
}
