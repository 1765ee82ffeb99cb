"""Runs what the Dockerfile and the StatefulSet would, as processes with their files, names and probes."""

import json
import re
import secrets
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from common import expect, pass_an_event, running, wait_until

DEPLOY = Path(__file__).parent.parent
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url: str, token: str = "") -> bytes | None:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with DIRECT.open(request, timeout=5) as response:
            return bytes(response.read())
    except OSError:
        return None


def try_image(tamis: str) -> None:
    health, command = map(json.loads, re.findall(r"CMD (\[.*\])", (DEPLOY / "Dockerfile").read_text()))
    refusal = subprocess.run([tamis, *command], env={}, capture_output=True, timeout=60, check=False)
    expect(b"token" in refusal.stderr and refusal.returncode == 1, "the image starts with no token")
    token = secrets.token_hex()
    with running([tamis, *command], env={"TAMIS_ADMIN_TOKEN": token}):
        wait_until(lambda: subprocess.call([tamis, *health[1:]], env={}) == 0, "the image is healthy")
        pass_an_event(tamis, "127.0.0.1:7420", "127.0.0.1:7420", {"TAMIS_TOKEN": token})


def try_stateful_set(tamis: str) -> None:
    objects: dict[str, Any] = {
        o["kind"]: o for o in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    }
    spec = objects["StatefulSet"]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    tokens = {name: secrets.token_hex() for name in ("peer", "client", "admin")}
    for directory, files in (("config", objects["ConfigMap"]["data"]), (mounts["tokens"], tokens)):
        Path(directory).mkdir(parents=True)
        for name, text in files.items():
            Path(directory, name).write_text(text)
    pods = {f"tamis-{nth}": f"127.0.0.{10 + nth}" for nth in range(spec["replicas"])}
    Path("hosts").write_text("".join(f"{ip} {pod}.{spec['serviceName']}\n" for pod, ip in pods.items()))
    subprocess.run(["mount", "--bind", "hosts", "/etc/hosts"], check=True)

    def is_linked(ip: str) -> bool:
        links = json.loads(get(f"http://{ip}:7421/v1/links", tokens["admin"]) or "[]")
        states = [link["state"] for link in links]
        return len(states) >= len(pods) - 1 and "forwarding" in states and "down" not in states

    with ExitStack() as routers:
        for pod, ip in pods.items():
            args = [
                arg.replace("$(POD_NAME)", pod).replace(mounts["config"], "config")
                for arg in container["args"]
            ]
            own = ["--listen", f"{ip}:7420", "--api", f"{ip}:7421", "--state", f"{mounts['state']}/{pod}"]
            routers.enter_context(running([tamis, *args, *own], env={}))
            for probe in ("readinessProbe", "livenessProbe"):
                url = f"http://{ip}:7421{container[probe]['httpGet']['path']}"
                wait_until(lambda: get(url) is not None, f"{url} answers")  # noqa: B023
        wait_until(lambda: all(map(is_linked, pods.values())), "the routers have found each other")
        first, *_, last = pods.values()
        pass_an_event(tamis, f"{first}:7420", f"{last}:7420", {"TAMIS_TOKEN": tokens["client"]})


if __name__ == "__main__":
    for private in ("/run", "/var/lib"):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", private], check=True)
    try_image(sys.argv[1])
    try_stateful_set(sys.argv[1])
