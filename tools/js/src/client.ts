/** The client that programs use. */

import { Connection } from "./connection.js";
import { Dialer } from "./dialer.js";
import { asError, TamisError } from "./error.js";
import { type Command, Machine, MAIN } from "./machine.js";
import type { Platform } from "./platform.js";
import { settingsOf, socketUrls } from "./settings.js";
import type { Field, FilterOptions, Message, Options, Params, Publication, Schema, Values } from "./types.js";
import { Writer } from "./writer.js";

const DONE = Promise.resolve();

interface Publisher {
  number: number;
  fields: Map<string, { id: number; field: Field }>;
}

export async function open(
  platform: Platform,
  routers: string | readonly string[],
  options: Options,
): Promise<Client> {
  const settings = settingsOf(options);
  const urls = socketUrls(routers, options.tlsCa !== undefined);
  const machine = await Machine.start();
  const dialer = new Dialer(platform, machine, urls, settings);
  return new Client(machine, new Connection(platform, machine, dialer, settings, await dialer.dial()));
}

/** A connection to a router. Calls take effect in the order in which they are made, whether or not they are awaited. */
export class Client implements AsyncIterable<Message> {
  readonly #machine: Machine;
  readonly #connection: Connection;
  readonly #publishers = new WeakMap<Publication, Publisher>();
  readonly #values = new Writer();

  /** @internal */
  constructor(machine: Machine, connection: Connection) {
    this.#machine = machine;
    this.#connection = connection;
  }

  /** The router's definition of a type, if it has one. */
  async describe(type: string): Promise<Schema | undefined> {
    try {
      await this.#ask({ describe: type });
    } catch (thrown) {
      if (thrown instanceof TamisError && thrown.code === "not_found") return undefined;
      throw thrown;
    }
    return (this.#run({ schema: type }) as Schema | null) ?? undefined;
  }

  /** Adds a type, or appends optional fields to it. */
  async declare(schema: Schema): Promise<void> {
    await this.#ask({ declare: schema });
  }

  /** Declares a type, and asks for the right to publish it. */
  async advertise(schema: Schema): Promise<Publication> {
    await this.#ask({ advertise: schema });
    const [number, accepted] = this.#run({ publisher: schema }) as [number, Schema];
    const publication = { schema: accepted };
    const fields = new Map(accepted.fields.map((field, id) => [field.name, { id, field }]));
    this.#publishers.set(publication, { number, fields });
    return publication;
  }

  /** Sends an event. The promise waits only while the socket is full or the client reconnects, so await it. */
  publish(publication: Publication, values: Values): Promise<void> {
    return this.#change(publication, values, false);
  }

  /** Deletes a key of a keyed type. Only the key's fields need values. */
  delete(publication: Publication, values: Values): Promise<void> {
    return this.#change(publication, values, true);
  }

  /** Tells the type's subscribers that the publisher's own source lost events here. */
  async announceGap(publication: Publication, count?: bigint | number): Promise<void> {
    await this.#emit(() => this.#run({ gap: [this.#publisher(publication).number, count?.toString()] }));
  }

  /** Gives a source's next event this number. Those passed over are a gap. */
  setNumber(number: bigint | number): Promise<void> {
    return this.#emit(() => this.#run({ number: [String(number), false] }));
  }

  /** The same, where the numbers passed over had no events. */
  skipToNumber(number: bigint | number): Promise<void> {
    return this.#emit(() => this.#run({ number: [String(number), true] }));
  }

  /** How many of a source's events the router had had already, as of the last `sync`. */
  repeats(): number {
    return this.#run({ repeats: [] }) as number;
  }

  /** Waits until all that was published has been handed to the network. */
  flush(): Promise<void> {
    return this.#connection.inTurn(() => this.#connection.flush());
  }

  /** Waits until the router has taken every event so far. It fails if any was rejected, or may have been lost. */
  async sync(): Promise<void> {
    await this.#ask({ sync: [] });
    this.#connection.checkEvents();
    this.#run({ confirm: [] });
  }

  /** Subscribes, and gives the subscription's id. Every matching event that is published afterwards will come. */
  async subscribe(
    type: string,
    filter = "",
    params: Params = {},
    options: FilterOptions = {},
  ): Promise<bigint> {
    return BigInt((await this.#ask({ subscribe: [type, filter] }, params, options)) as string);
  }

  /** Subscribes to every type whose name starts with `prefix`, now or later. */
  async subscribeAll(
    prefix: string,
    filter = "",
    params: Params = {},
    options: FilterOptions = {},
  ): Promise<void> {
    await this.#ask({ subscribeAll: [prefix, filter] }, params, options);
  }

  /** Replaces a subscription's filter and parameters. */
  async update(id: bigint, filter: string, params: Params = {}, options: FilterOptions = {}): Promise<void> {
    await this.#ask({ update: [String(id), filter] }, params, options);
  }

  /** Replaces only the named parameters. */
  async updateParams(id: bigint, params: Params): Promise<void> {
    await this.#ask({ update: [String(id), null] }, params);
  }

  /** Ends a subscription. */
  async unsubscribe(id: bigint): Promise<void> {
    await this.#ask({ unsubscribe: String(id) });
  }

  /** Whether a subscription waits for its type. */
  isWaiting(id: bigint): boolean {
    return this.#run({ isWaiting: String(id) }) as boolean;
  }

  /** The likely mistakes in a subscription's filter and parameters. */
  warnings(id: bigint): string[] {
    return this.#run({ warnings: String(id) }) as string[];
  }

  /** How far the messages that have been received go, for the option `cursor`. There is one if the client has positions. */
  cursor(): string | undefined {
    return (this.#run({ cursor: [] }) as string | null) ?? undefined;
  }

  /** Waits for the next message. If `signal` fires first, the call fails and takes none. */
  recv({ signal }: { signal?: AbortSignal } = {}): Promise<Message> {
    return this.#connection.receive(signal);
  }

  /** The next message, if one has arrived. */
  recvBuffered(): Message | undefined {
    return this.#connection.poll();
  }

  /** The messages, up to `end` or until the client is closed. Leaving the loop leaves the client open. */
  [Symbol.asyncIterator](): AsyncIterator<Message, undefined> {
    const connection = this.#connection;
    const over = { done: true, value: undefined } as const;
    let hasEnded = false;
    const give = (value: Message): IteratorResult<Message, undefined> => {
      hasEnded = value.kind === "end";
      return { done: false, value };
    };
    const fail = (thrown: unknown): Promise<typeof over> =>
      connection.isClosed ? Promise.resolve(over) : Promise.reject(asError(thrown));
    // A generator would cost several promises for each message.
    return {
      next: () => {
        if (hasEnded) return Promise.resolve(over);
        try {
          const message = connection.poll();
          return message ? Promise.resolve(give(message)) : connection.receive().then(give, fail);
        } catch (thrown) {
          return fail(thrown);
        }
      },
    };
  }

  /** Sends what has been published, and closes the connection. Calls that still wait fail. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  #run(command: Command): unknown {
    return this.#machine.run(MAIN, command);
  }

  #ask(command: Command, params: Params = {}, { lateFields }: FilterOptions = {}): Promise<unknown> {
    const given = { ...params };
    return this.#connection.inTurn(async () => {
      const value = this.#machine.run(MAIN, command, given, lateFields);
      await this.#connection.settle();
      return value;
    });
  }

  #change(publication: Publication, values: Values, deletes: boolean): Promise<void> {
    // The caller may use its object again while the event waits.
    const given = this.#connection.isClear ? values : { ...values };
    return this.#emit(() => {
      const { number, fields } = this.#publisher(publication);
      this.#values.clear();
      for (const name of Object.keys(given)) {
        const known = fields.get(name);
        if (!known) throw new TamisError(`type \`${publication.schema.name}\` has no field \`${name}\``);
        const value = given[name];
        if (value !== undefined && value !== null) this.#values.field(known.id, known.field, value);
      }
      this.#machine.publish(number, this.#values, deletes);
    });
  }

  /** Adds to the stream of events, at once if it can. */
  #emit(put: () => unknown): Promise<void> {
    const connection = this.#connection;
    if (!connection.isClear) {
      return connection.inTurn(async () => {
        await connection.awaitRoom();
        put();
        connection.handlePublished();
      });
    }
    try {
      put();
      connection.handlePublished();
      return DONE;
    } catch (thrown) {
      return Promise.reject(asError(thrown));
    }
  }

  #publisher(publication: Publication): Publisher {
    const publisher = this.#publishers.get(publication);
    if (!publisher) throw new TamisError("a publication is only for the client that advertised it");
    return publisher;
  }
}
