"""Routers, and clients that a driver runs. README.md has the driver's commands."""

import json
import os
import shlex
import socket
import subprocess
import urllib.request
from contextlib import ExitStack

import pytest

PATIENCE_SECONDS = 60
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TAMIS_")}


def pytest_addoption(parser):
    parser.addoption("--driver", help="the command that runs a client's driver")
    parser.addoption("--websocket", action="store_true", help="give it the API's addresses")


class RefusedError(Exception):
    pass


class Router:
    def __init__(self, process, is_websocket, is_secure):
        ready = json.loads(process.stdout.readline())
        self.process, self.listen, self.api = process, ready["listen"], ready["api"]
        self.address = f"{'wss' if is_secure else 'ws'}://{self.api}" if is_websocket else self.listen

    def call(self, method, route):
        request = urllib.request.Request(f"http://{self.api}{route}", method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=PATIENCE_SECONDS) as response:
            return json.loads(response.read() or "null")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Client:
    def __init__(self, line):
        self.line, self.answers = line, line.makefile(encoding="utf-8", newline="\n")

    def __call__(self, *words, **pairs):
        """Gives the words of the answer, without a leading `ok`."""
        command = [*map(str, words), *(f"{name}={value}" for name, value in pairs.items())]
        self.line.sendall(("\t".join(command) + "\n").encode())
        answer = self.answers.readline()
        assert answer, f"the driver ended at {command}"
        first, *rest = answer.removesuffix("\n").split("\t")
        if first == "error":
            raise RefusedError(": ".join(rest))
        return rest if first == "ok" else [first, *rest]

    def take(self, count):
        """So many messages, each as one string."""
        return [" ".join(self("recv")) for _ in range(count)]


@pytest.fixture
def spawn():
    with ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(subprocess.Popen(command, env=ENVIRONMENT, **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def start_router(spawn, request):
    def start(*flags):
        command = [os.environ["TAMIS"], "run", "--json", "--exit-with-parent", "--set", "log.level=error"]
        command += ["--listen", "127.0.0.1:0", "--api", "127.0.0.1:0", *map(str, flags)]
        is_websocket = request.config.getoption("--websocket")
        return Router(spawn(command, stdout=subprocess.PIPE), is_websocket, "--tls-cert" in flags)

    return start


@pytest.fixture
def router(start_router):
    return start_router()


@pytest.fixture
def connect(spawn, request):
    def start(*routers, **options):
        # A socket, unlike a pipe, can time out.
        near, far = socket.socketpair()
        near.settimeout(PATIENCE_SECONDS)
        request.addfinalizer(near.close)
        with far:
            spawn(shlex.split(request.config.getoption("--driver")), stdin=far, stdout=far)
        client = Client(near)
        client("connect", ",".join(router.address for router in routers), **options)
        return client

    return start
