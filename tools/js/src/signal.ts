/** Wakes whoever waits for something to change. */
export class Signal {
  readonly #waiters = new Set<() => void>();

  /** Ends at the next change, or when `abort` fires. */
  wait(abort?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        this.#waiters.delete(wake);
        abort?.removeEventListener("abort", wake);
        resolve();
      };
      this.#waiters.add(wake);
      abort?.addEventListener("abort", wake);
    });
  }

  notify(): void {
    for (const wake of this.#waiters) wake();
  }
}
