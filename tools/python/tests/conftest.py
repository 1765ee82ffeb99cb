"""Real routers for the tests. $TAMIS names the built command."""

import faulthandler
import json
import os
import signal
import subprocess

import pytest

import tamis


class Router:
    def __init__(self, *flags):
        self.flags = flags
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        command = [os.environ.get("TAMIS", "tamis"), "run", "--json", "--exit-with-parent"]
        command += ["--listen", self.address, "--api", "127.0.0.1:0", *self.flags]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with self.process.stdout as output:
            ready = json.loads(output.readline())
        self.address, self.api = ready["listen"], ready["api"]

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def freeze(self):
        """Stops the process, and waits for that: its threads may still answer once the signal is sent."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    for name in ("TAMIS_ROUTER", "TAMIS_TOKEN", "TAMIS_TOKEN_FILE", "TAMIS_TLS_CA"):
        monkeypatch.delenv(name, raising=False)
    faulthandler.dump_traceback_later(120, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def start_router():
    started = []
    yield lambda *flags: started.append(Router(*flags)) or started[-1]
    for router in started:
        router.kill()


@pytest.fixture
def router(start_router):
    return start_router()


@pytest.fixture
def client(router):
    with tamis.connect(router.address) as client:
        yield client


@pytest.fixture
def ticks(client):
    """A client of a router that has the type `tick`."""
    client.declare("tick", {"n": "i64"})
    return client
