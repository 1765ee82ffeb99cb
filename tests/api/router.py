"""Router processes for the scripts beside this file."""

import json
import os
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


@contextmanager
def running(tamis: str, *args: str, token: str | None = None) -> Iterator[Router]:
    """A router that knows `quote`, on ports of its own."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TAMIS_")}
    if token:
        environment["TAMIS_ADMIN_TOKEN"] = token
    command = [
        tamis,
        "run",
        "--json",
        "--exit-with-parent",
        "--listen",
        "127.0.0.1:0",
        "--api",
        "127.0.0.1:0",
    ]
    command += ["--set", "log.level=error", *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            assert process.stdout
            ready = json.loads(process.stdout.readline())
            router = Router(process, ready["listen"], f"http://{ready['api']}", token)
            router.call("POST", "/v1/types", QUOTE)
            yield router
        finally:
            process.kill()
