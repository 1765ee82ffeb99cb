"""Runs as root in the machine that `boot` starts, with the package's own unit under systemd.

`eth0` is the router's card. `eth1` is wired to it, and goes into the network namespace `far`.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from common import PATIENCE, expect, running, wait_until

CONFIG = Path("/etc/tamis/tamis.toml")
DROP_INS = Path("/etc/systemd/system/tamis.service.d")
NEAR, EVENTS = "192.0.2.1", 2000
FAR = ["ip", "netns", "exec", "far"]
NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
# igb has had zero-copy mode since this release.
HAS_ZERO_COPY = KERNEL >= (6, 14)
ROUTER = ["tamis", "run", "--json", "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"]


def run(line: str, *before: str) -> str:
    return subprocess.check_output([*before, *line.split()], text=True, timeout=5 * PATIENCE).strip()


def unit(name: str) -> str:
    return run(f"systemctl show --value --property {name} tamis")


@contextmanager
def stopped(pid: int) -> Iterator[None]:
    run(f"kill -STOP {pid}")
    try:
        yield
    finally:
        run(f"kill -CONT {pid}")


def restart(*settings: str) -> str:
    """Restarts the service with these lines as its configuration. Gives what it logs as it starts."""
    CONFIG.write_text("\n".join(["version = 2", 'state = "/var/lib/tamis"', *settings]))
    run("systemctl reset-failed tamis")
    run("systemctl restart tamis")
    invocation = f"_SYSTEMD_INVOCATION_ID={unit('InvocationID')}"
    wait_until(lambda: "listening" in run(f"journalctl --output cat {invocation}"), "it has logged its start")
    return run(f"journalctl --output cat {invocation}")


def main_job(flags: Sequence[str], user: Sequence[str] = ()) -> None:
    """Events that fill a frame go from a publisher to a subscriber whose filter wants every other one."""
    rows = [json.dumps({"n": n, "text": "x" * 1300}, separators=(",", ":")) for n in range(EVENTS)]
    subprocess.run([*user, "tamis", "pub", "job", *flags], input='{"n":-1,"text":"x"}', text=True, check=True)
    subscribe = [*user, "tamis", "sub", "job", "n % 2 = 0", "--count", str(EVENTS // 2), *flags]
    with running(subscribe, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as subscriber:
        said = subscriber.stderr.readline() if subscriber.stderr else ""
        expect(said.startswith("subscribed"), f"the subscriber said {said!r}")
        subprocess.run([*user, "tamis", "pub", "job", *flags], input="\n".join(rows), text=True, check=True)
        expect(subscriber.communicate(timeout=5 * PATIENCE)[0].split() == rows[::2], "other events arrived")


def the_package_serves_tcp_and_reloads() -> None:
    run("dpkg --install /trial/tamis.deb")
    expect("procps" in run("dpkg-query --status tamis"), "the package does not ask for what a reload runs")
    expect(unit("ActiveState") == "active", "installing did not start the service")
    main_job([])
    run("systemctl reload tamis")
    print(run(f"tamis doctor --config {CONFIG}"))


def another_user_has_shared_memory_and_history_outlasts_a_restart() -> None:
    offered = re.findall(r"^#((?:shm|history) = .*)", CONFIG.read_text(), re.MULTILINE)
    restart(*offered)
    main_job(["--transport", "shm"], NOBODY)
    restart(*offered)
    past = run("tamis sub job n=1999 --since start --until now")
    expect(json.loads(past)["n"] == 1999, "history is gone")


def the_watchdog_replaces_a_frozen_router() -> None:
    run(f"kill -STOP {unit('MainPID')}")
    wait_until(lambda: unit("NRestarts") == "1" and unit("ActiveState") == "active", "it has been replaced")
    run("tamis ctl health")


def ready(router: subprocess.Popen[str]) -> Any:
    return json.loads(router.stdout.readline() if router.stdout else "")


def core_thread(pid: int) -> Path:
    return next(it for it in Path(f"/proc/{pid}/task").iterdir() if (it / "comm").read_text() == "core-0\n")


def routers_pin_to_cpus_of_their_own() -> None:
    with running(ROUTER, stdout=subprocess.PIPE) as second:
        ready(second)
        pinned = [
            os.sched_getaffinity(int(core_thread(pid).name)) for pid in (int(unit("MainPID")), second.pid)
        ]
        expect(pinned == [{3}, {2}], f"their cores are on {pinned}")


def four_cores_start_with_64_kib_of_locked_memory() -> None:
    limited = ["prlimit", "--memlock=65536", *NOBODY, *ROUTER, "--cores", "0,1,2,3"]
    with running(limited, stdout=subprocess.PIPE) as router:
        started = ready(router)
        print(f"they run on {started['io']}")
        main_job(["--router", started["listen"]])


def a_crowd_that_connects_and_leaves_costs_the_same_on_both_kinds_of_io() -> None:
    greeting = b"\x01TAMIS\r\n\x0e\0\0\0\x03\0\0\0\x01" + bytes(13)

    def cost(io: str) -> int:
        with running([*ROUTER, "--io", io, "--set", "log.level=error"], stdout=subprocess.PIPE) as router:
            started = ready(router)
            host, port = started["listen"].split(":")
            crowd = []
            for _ in range(4000):
                crowd.append(socket.create_connection((host, port), PATIENCE))
                crowd[-1].sendall(greeting)
            for client in crowd:
                client.recv(100)
            times = core_thread(router.pid) / "schedstat"
            before = int(times.read_text().split()[0])
            # While the router is stopped, they all become readable at once.
            with stopped(router.pid):
                for client in crowd:
                    client.sendall(b"\x05\0\0\0\x03\0\0\0\x09\x01\0\0\0")
                    client.shutdown(socket.SHUT_WR)
            stats = f"tamis ctl stats --json --api {started['api']}"
            wait_until(lambda: json.loads(run(stats))["connections"] == 0, "they have all left")
            for client in crowd:
                client.close()
            return int(times.read_text().split()[0]) - before

    ratio = cost("uring") / cost("epoll")
    print(f"the core's CPU time on io_uring is {ratio:.2f} times that on epoll")
    expect(ratio < 1.75, "that is far more")


def start_xdp(*settings: str) -> tuple[str, str]:
    """Gives the mode that the router is in, and its log."""
    log = restart(
        f'listen = "{NEAR}:7420"', "insecure = true", 'xdp = "eth0"', "cores = [0, 1, 2, 3]", *settings
    )
    wait_until(host_answers, "the card has come up again")
    return json.loads(run("tamis ctl stats --json"))["xdp"], log


def host_answers(flows: int = 1) -> bool:
    """Whether the host refuses connections to closed ports, which RSS spreads over its queues."""
    probe = f"""import socket, errno
for port in range(1, {flows} + 1):
    client = socket.socket(); client.settimeout(4)
    assert client.connect_ex(("{NEAR}", port)) == errno.ECONNREFUSED"""
    return subprocess.run([*FAR, sys.executable, "-c", probe], capture_output=True).returncode == 0


def host_outlasts_a_frozen_router() -> bool:
    flood = f"""import socket
for flow in range(64):
    client = socket.socket(type=socket.SOCK_DGRAM)
    for _ in range(250): client.sendto(b"x", ("{NEAR}", 7420))"""
    with stopped(int(unit("MainPID"))):
        subprocess.run([*FAR, sys.executable, "-c", flood], check=True)
        return host_answers(flows=32)


def kernel_datagrams() -> int:
    return int(run("nstat -asz UdpInDatagrams").split()[2])


def af_xdp_carries_full_frames_beside_the_hosts_tcp() -> None:
    for line in [
        "netns add far",
        "link set eth1 netns far",
        f"addr add {NEAR}/24 dev eth0",
        "link set eth0 up",
    ]:
        run(f"ip {line}")
    for line in ["addr add 192.0.2.2/24 dev eth1", "link set eth1 up"]:
        run(f"ip {line}", *FAR)
    DROP_INS.mkdir()
    shutil.copy("/usr/share/tamis/xdp.conf", DROP_INS)
    # The trials below freeze the router for longer than the watchdog allows.
    (DROP_INS / "patient.conf").write_text("[Service]\nWatchdogSec=0\n")
    run("systemctl daemon-reload")
    mode, log = start_xdp()
    print(f"AF_XDP runs as {mode}")
    expect(mode == ("native, zero-copy" if HAS_ZERO_COPY else "native, copy"), "that is the wrong mode")
    expect(("stalls" in log) == HAS_ZERO_COPY, f"the log says {log}")
    before = kernel_datagrams()
    main_job(["--router", f"{NEAR}:7420", "--transport", "udp"], FAR)
    expect(kernel_datagrams() - before < EVENTS // 20, "the datagrams went through the kernel")
    main_job(["--router", f"{NEAR}:7420"], FAR)
    print(run(f"tamis doctor --config {CONFIG}"))
    print(
        f"with the router frozen, the host {'answers' if host_outlasts_a_frozen_router() else 'is cut off'}"
    )


def copying_or_queues_of_its_own_keep_a_frozen_router_from_the_host() -> None:
    expect(start_xdp('xdp_mode = "copy"')[0] == "native, copy", "it does not copy")
    expect(host_outlasts_a_frozen_router(), "a router that copies cut the host off")
    run("ethtool --set-rxfh-indir eth0 equal 2")
    mode, log = start_xdp()
    expect(
        mode == ("native, zero-copy on 2 of 4 queues" if HAS_ZERO_COPY else "native, copy"), f"it is {mode}"
    )
    expect("stalls" not in log and host_outlasts_a_frozen_router(), "the host was not protected")
    main_job(["--router", f"{NEAR}:7420", "--transport", "udp"], FAR)


def generic_mode_is_warned_of_and_a_bond_is_refused() -> None:
    run("systemctl stop tamis")
    run("ip link set eth0 mtu 9000")
    mode, log = start_xdp()
    expect(mode == "generic, copy" and "GRO" in log, f"it is {mode}, and the log says {log}")
    run("systemctl stop tamis")
    run("ip link add trunk type bond")
    for flags, words in [(["eth0", "--xdp-mode", "zero-copy"], "MTU"), (["trunk"], "is a bond")]:
        command = ["tamis", "run", "--insecure", "--listen", f"{NEAR}:7420", "--xdp", *flags]
        refusal = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stderr
        expect(words in refusal, f"it said {refusal}")


def main() -> None:
    print(f"\nLinux {os.uname().release}, with {os.cpu_count()} CPUs")
    run(f"prlimit --pid {os.getpid()} --nofile=20000")
    for trial in [
        the_package_serves_tcp_and_reloads,
        another_user_has_shared_memory_and_history_outlasts_a_restart,
        the_watchdog_replaces_a_frozen_router,
        routers_pin_to_cpus_of_their_own,
        four_cores_start_with_64_kib_of_locked_memory,
        a_crowd_that_connects_and_leaves_costs_the_same_on_both_kinds_of_io,
        af_xdp_carries_full_frames_beside_the_hosts_tcp,
        copying_or_queues_of_its_own_keep_a_frozen_router_from_the_host,
        generic_mode_is_warned_of_and_a_bond_is_refused,
    ]:
        print(f"== {trial.__name__.replace('_', ' ')}")
        try:
            trial()
        except BaseException:
            print(run("journalctl --unit tamis --lines 20 --output cat"))
            raise
    print("every trial passed")


if __name__ == "__main__":
    main()
