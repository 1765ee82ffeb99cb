"""Plays systemd's part for the installed unit: its commands, user, readiness and system call filter."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

from common import PATIENCE, expect, pass_an_event, running

UNIT = Path("/lib/systemd/system/tamis.service").read_text()


def setting(key: str) -> list[str]:
    return re.findall(rf"^{key}=(.*)", UNIT, re.MULTILINE)


def system_calls(name: str) -> set[str]:
    if not name.startswith("@"):
        return {name}
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    return {
        call for part in re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE) for call in system_calls(part)
    }


def main() -> None:
    [user], [state], [start] = setting("User"), setting("StateDirectory"), setting("ExecStart")
    os.makedirs(f"/var/lib/{state}", 0o700)
    shutil.chown(f"/var/lib/{state}", user, user)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("/run/notify")
        shutil.chown("/run/notify", user)
        manager.settimeout(PATIENCE)
        # With --daemonize the router itself is the child, and so gets the signals.
        traced = [
            "strace",
            "--daemonize",
            "--follow-forks",
            "--output=calls",
            f"--user={user}",
            *start.split(),
        ]
        with running(traced, env={"NOTIFY_SOCKET": "/run/notify"}) as router:
            expect(b"READY=1" in manager.recv(4096), "the router did not say that it is ready")
            expect(Path(f"/proc/{router.pid}/task").owner() == user, f"the router does not run as {user}")
            pass_an_event("/usr/bin/tamis", "127.0.0.1:7420", "127.0.0.1:7420", {})
            for command in setting("ExecReload"):
                words = command.replace("$MAINPID", str(router.pid)).split()
                subprocess.run(words, env={}, user=user, group=setting("Group")[0], check=True)
            subprocess.run(["/usr/bin/tamis", "ctl", "health"], env={}, check=True)
            router.send_signal(signal.SIGTERM)
            expect(router.wait(PATIENCE) == 0, "the router did not stop cleanly")
    made = set(re.findall(r"^\d+ +(\w+)\(", Path("calls").read_text(), re.MULTILINE))
    allowed = {call for name in setting("SystemCallFilter")[0].split() for call in system_calls(name)}
    expect("listen" in made, "no system calls were traced")
    expect(made <= allowed, f"the unit forbids {sorted(made - allowed)}")
    print(f"the router made {len(made)} kinds of system call, and the unit allows them all")


if __name__ == "__main__":
    main()
