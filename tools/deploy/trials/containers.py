"""Runs what the Dockerfile and the StatefulSet would, as processes with their files, names and probes."""

import json
import re
import secrets
import subprocess
import sys
import tomllib
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from common import PATIENCE, expect, pass_an_event, running, wait_until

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


def project(directory: Path, files: dict[str, str]) -> None:
    """Writes a volume as the kubelet does: all files at once, by swapping one symbolic link."""
    version = directory / f"..{secrets.token_hex(4)}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    (directory / "..data_tmp").symlink_to(version.name)
    (directory / "..data_tmp").replace(directory / "..data")


def check_fit(spec: dict[str, Any], config: dict[str, Any]) -> None:
    """The StatefulSet gives the router the time and the room that its config counts on."""
    pod = spec["template"]["spec"]
    [container] = pod["containers"]
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    stop = pause + config["tuning"]["timeout"]["drain_ms"] / 1000
    expect(pause > 0 and stop < pod["terminationGracePeriodSeconds"], "the pod is killed as it hands over")
    history = Path(config["history"])
    [volume] = (it["name"] for it in container["volumeMounts"] if history.is_relative_to(it["mountPath"]))
    [claim] = (it["spec"] for it in spec["volumeClaimTemplates"] if it["metadata"]["name"] == volume)
    room = int(claim["resources"]["requests"]["storage"].removesuffix("Gi")) << 30
    expect(config["tuning"]["history"]["bytes"] < room, "history outgrows its volume")


def try_stateful_set(tamis: str) -> None:
    objects: dict[str, Any] = {
        o["kind"]: o for o in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    }
    spec = objects["StatefulSet"]["spec"]
    [container] = spec["template"]["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    config = tomllib.loads(objects["ConfigMap"]["data"]["tamis.toml"])
    check_fit(spec, config)
    tokens = {name: secrets.token_hex() for name in ("peer", "client", "admin", "metrics")}
    project(Path("config"), objects["ConfigMap"]["data"])
    project(Path(mounts["tokens"]), tokens)
    pods = {f"tamis-{nth}": f"127.0.0.{10 + nth}" for nth in range(spec["replicas"])}
    Path("hosts").write_text("".join(f"{ip} {pod}.{spec['serviceName']}\n" for pod, ip in pods.items()))
    subprocess.run(["mount", "--bind", "hosts", "/etc/hosts"], check=True)

    def is_linked(ip: str) -> bool:
        links = json.loads(get(f"http://{ip}:7421/v1/links", tokens["admin"]) or "[]")
        states = [link["state"] for link in links]
        return len(states) >= len(pods) - 1 and "forwarding" in states and "down" not in states

    def is_scraped(ip: str) -> bool:
        return b"tamis_link_up" in (get(f"http://{ip}:7421/metrics", tokens["metrics"]) or b"")

    with ExitStack() as routers:
        processes = []
        for pod, ip in pods.items():
            args = [
                arg.replace("$(POD_NAME)", pod).replace(mounts["config"], "config")
                for arg in container["args"]
            ]
            own = ["--listen", f"{ip}:7420", "--api", f"{ip}:7421", "--state", f"{mounts['state']}/{pod}"]
            own += ["--history", f"{config['history']}/{pod}"]
            processes.append(routers.enter_context(running([tamis, *args, *own], env={})))
            for probe in ("readinessProbe", "livenessProbe"):
                url = f"http://{ip}:7421{container[probe]['httpGet']['path']}"
                wait_until(lambda: get(url) is not None, f"{url} answers")  # noqa: B023
        wait_until(lambda: all(map(is_linked, pods.values())), "the routers have found each other")
        first, second, *_, last = pods.values()
        pass_an_event(tamis, f"{first}:7420", f"{last}:7420", {"TAMIS_TOKEN": tokens["client"]})
        expect(all(map(is_scraped, pods.values())), "the token for scraping cannot read the metrics")

        # A subscriber lives through the rotation of every secret, and then through the end of its pod.
        subscribe = [tamis, "sub", "trial", "--count", "1", "--reconnect", str(PATIENCE)]
        subscribe += ["--router", f"{last}:7420,{second}:7420", "--token-file", f"{mounts['tokens']}/client"]
        with running(subscribe, env={}, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as subscriber:
            expect(subscriber.stderr and "subscribed" in subscriber.stderr.readline(), "no subscription")
            tokens.update({name: secrets.token_hex() for name in tokens})
            project(Path(mounts["tokens"]), tokens)
            wait_until(lambda: all(map(is_scraped, pods.values())), "the new secrets are in force")
            expect(all(map(is_linked, pods.values())), "the rotation broke a link")
            processes[-1].terminate()
            expect(processes[-1].wait(PATIENCE) == 0, "the router did not stop cleanly")
            publish = [tamis, "pub", "trial", "--router", f"{first}:7420"]
            subprocess.run(publish, input=b'{"n":3}', env={"TAMIS_TOKEN": tokens["client"]}, check=True)
            received = subscriber.communicate(timeout=PATIENCE)[0]
            expect(received == '{"n":3}\n', f"after the hand-over, the subscriber printed {received!r}")


if __name__ == "__main__":
    for private in ("/run", "/var/lib"):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", private], check=True)
    try_image(sys.argv[1])
    try_stateful_set(sys.argv[1])
