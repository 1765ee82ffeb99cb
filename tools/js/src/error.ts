/** Why a router refused something. */
export type Code =
  | "protocol"
  | "denied"
  | "not_found"
  | "conflict"
  | "bad_filter"
  | "bad_event"
  | "limit"
  | "timeout"
  | "slow"
  | "shutdown"
  | "removed"
  | "lost"
  | "storage";

/** A call failed. */
export class TamisError extends Error {
  override readonly name = "TamisError";
  /** The kind of refusal, if this is one. */
  readonly code: Code | undefined;

  constructor(message: string, code?: Code) {
    super(message);
    this.code = code;
  }
}

/** The network or a restart is to blame, and not something that this client did. */
export class Outage extends TamisError {}

/** The client has let go of a connection that brought more than it could hold. */
export class Overflow extends TamisError {}

/** An error as the state machine tells it. */
export interface Failure {
  message: string;
  code: Code | null;
  of_event: boolean;
}

export function errorOf({ message, code }: Failure): TamisError {
  return code === "shutdown" ? new Outage(message, code) : new TamisError(message, code ?? undefined);
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new TamisError(String(thrown));
}
