/** Tells a router that has nothing to say from one that has frozen. */

import type { Dialer } from "./dialer.js";
import { Outage } from "./error.js";
import type { Link } from "./link.js";
import { type Machine, MAIN } from "./machine.js";

/** A router may be this busy, however short the client's time-out is. */
const LEAST_PATIENCE_MS = 3000;

/**
 * Watches a link until it ends. After a third of its patience it asks for a heartbeat. A router does not read a publisher
 * that is held back, so a publisher then asks once more, by making a second connection.
 *
 * It counts turns of its timer and reads no clock, so time in which the program could not listen is not held against the router.
 */
export function watchSilence(link: Link, machine: Machine, dialer: Dialer, timeoutMs: number): () => void {
  const patienceMs = Math.max(timeoutMs, LEAST_PATIENCE_MS);
  let heard = link.heard;
  let quietTurns = 0;
  const giveUp = (): void => {
    link.end(new Outage(`${link.url} has shown no sign of life for ${patienceMs / 1000} s`));
  };
  const timer = setInterval(() => {
    quietTurns = heard === link.heard && !link.isPaused ? quietTurns + 1 : 0;
    heard = link.heard;
    if (quietTurns === 1) {
      machine.run(MAIN, { heartbeat: true });
      link.send();
    } else if (quietTurns === 3 && !link.status.isPublisher) {
      giveUp();
    } else if (quietTurns === 3) {
      const heardBefore = heard;
      void dialer.probe(link.url, patienceMs / 3).then((hasAnswered) => {
        if (!hasAnswered && link.heard === heardBefore) giveUp();
        quietTurns = 0;
      });
    }
  }, patienceMs / 3);
  return () => {
    clearInterval(timer);
  };
}
