"""Runs schemathesis over every operation of a router's API: python3 tests/api/fuzz.py target/debug/tamis

It fails on a 5xx, and on a response that the OpenAPI description does not allow. Schemathesis imports
this file too, for its hooks.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.error
from contextlib import suppress
from pathlib import Path
from typing import Any

import schemathesis
from router import Router, running

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@schemathesis.hook
def before_call(context: object, case: Any, kwargs: dict[str, Any]) -> None:
    """Whatever could be an address becomes the test's own peer, so that the router dials no other."""
    if case.path == "/v1/links" and re.search(r":\+?\d", json.dumps(case.body, default=repr)):
        case.body = {"peer": os.environ["FUZZ_PEER"]}


def tend(router: Router, done: threading.Event) -> None:
    """Ends streams, which would never finish, and undoes tuning that would starve the other cases."""
    configured = dict.fromkeys(router.call("GET", "/v1/tuning"))
    while not done.wait(0.05):
        router.call("PATCH", "/v1/tuning", configured)
        for connection in router.call("GET", "/v1/connections")["items"]:
            if connection["name"] == "HTTP subscriber" and connection["subscriptions"]:
                with suppress(urllib.error.HTTPError):
                    router.call("DELETE", f"/v1/connections/{connection['id']}")


def main(tamis: str, *options: str) -> int:
    with running(tamis) as router, running(tamis) as peer, tempfile.TemporaryDirectory() as scratch:
        done = threading.Event()
        tender = threading.Thread(target=tend, args=(router, done))
        tender.start()
        hooks = {"SCHEMATHESIS_HOOKS": "fuzz", "PYTHONPATH": str(Path(__file__).resolve().parent)}
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{router.url}/openapi.json",
            "--checks",
            CHECKS,
        ]
        command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "30", "--seed", "1", *options]
        try:
            status = subprocess.call(
                command, cwd=scratch, env=os.environ | hooks | {"FUZZ_PEER": peer.address}
            )
        finally:
            done.set()
            tender.join()
        assert router.process.poll() is None, "the router died"
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
