/** What differs between Node and a browser. */

export interface SocketEvents {
  opened(): void;
  received(bytes: Uint8Array): void;
  /** Less is waiting to be sent. */
  drained(): void;
  closed(cause: string): void;
}

export interface Socket {
  send(bytes: Uint8Array): void;
  unsentBytes(): number;
  /** Stops or resumes reading. A browser cannot. */
  setPaused?(isPaused: boolean): void;
  /** Closes it after what has been sent. */
  close(): void;
  /** Closes it with no wait for the other side. */
  abort(): void;
}

export interface Platform {
  /** Whether it may make functions from text. In a page, even to try could break the page's security policy. */
  mayCompile: boolean;
  open(url: string, events: SocketEvents): Socket;
  /** Runs a task once the program has done what it is doing. */
  soon(task: () => void): void;
}
