"""What the trials share. They run inside namespaces that `check` has made."""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

PATIENCE = 60


def expect(holds: object, failure: str) -> None:
    if not holds:
        raise SystemExit(f"failed: {failure}")


def wait_until(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        expect(time.monotonic() < deadline, f"waited in vain until {what}")
        time.sleep(0.1)


@contextmanager
def running(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def pass_an_event(tamis: str, source: str, sink: str, env: dict[str, str]) -> None:
    """Publishes two events on one router, and expects the matching one from another."""
    subscribe = [tamis, "sub", "trial", "n > 1", "--count", "1", "--router", sink]
    subprocess.run([tamis, "pub", "trial", "--router", sink], input=b'{"n":0}', env=env, check=True)
    with running(subscribe, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as subscriber:
        expect(subscriber.stderr and subscriber.stderr.readline().startswith("subscribed"), "no subscription")
        publish = [tamis, "pub", "trial", "--router", source]
        subprocess.run(publish, input=b'{"n":1}\n{"n":2}', env=env, check=True)
        received = subscriber.communicate(timeout=PATIENCE)[0]
        expect(received == '{"n":2}\n', f"the subscriber printed {received!r}")
