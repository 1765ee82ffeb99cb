"""Router processes for the scripts beside this file."""

import json
import os
import signal
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

QUOTE = {
    "name": "quote",
    "fields": [
        {"name": "symbol", "type": "string"},
        {"name": "price", "type": "decimal(2)"},
        {"name": "size", "type": "u64", "optional": True},
    ],
}


@dataclass
class Router:
    process: subprocess.Popen[bytes]
    address: str
    url: str
    token: str | None

    def call(self, method: str, route: str, body: object = None) -> Any:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + route, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=60
        ) as response:
            return json.loads(response.read() or "null")

    def freeze(self) -> None:
        """Stops the process, and waits until all of its threads have stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("TAMIS_")}


@contextmanager
def subscriber(tamis: str, router: Router, *args: str) -> Iterator[subprocess.Popen[bytes]]:
    """A `tamis sub` that is in force, and whose output nobody reads."""
    environment = plain_environment() | ({"TAMIS_TOKEN": router.token} if router.token else {})
    command = [tamis, "sub", "--router", router.address, *args]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        try:
            assert process.stderr
            assert any(line.startswith(b"subscribed") for line in process.stderr)
            yield process
        finally:
            process.kill()


@contextmanager
def running(tamis: str, *args: str, token: str | None = None, empty: bool = False) -> Iterator[Router]:
    """A router that knows `quote` unless it is `empty`. Its ports are its own, unless `args` name them."""
    environment = plain_environment()
    if token:
        environment["TAMIS_ADMIN_TOKEN"] = token
    command = [tamis, "run", "--json", "--exit-with-parent", "--set", "log.level=error", *args]
    for flag in {"--listen", "--api"} - set(args):
        command += [flag, "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            assert process.stdout
            ready = json.loads(process.stdout.readline())
            router = Router(process, ready["listen"], f"http://{ready['api']}", token)
            if not empty:
                router.call("POST", "/v1/types", QUOTE)
            yield router
        finally:
            process.kill()
