"""A shell into which a page's commands are typed, as a reader would type them.

It has a network namespace of its own, so that the default ports are free. A command that fails ends it.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pages import Block

PATIENCE_SECONDS = 90

# Routers log to a file of their own, so that their records cannot land inside another command's line.
TAMIS = """#!/bin/sh
if [ "$1" = run ]; then exec "$PROGRAM" "$@" 2>>"$ROUTER_LOG"; fi
exec "$PROGRAM" "$@"
"""

# A job that has ended must have succeeded, and so must one that was due to end by itself.
CHECK_JOBS = """for job in $FINITE_JOBS; do wait $job; done
for job in $OTHER_JOBS; do kill -0 $job 2>/dev/null || wait $job; done
"""


class Stream:
    """A file that processes append to, read from a mark on."""

    def __init__(self, path: Path):
        self.path, self.mark = path, 0
        path.touch()

    def skip(self) -> None:
        self.mark = self.path.stat().st_size

    def lines(self) -> list[str]:
        return self.path.read_bytes()[self.mark :].decode(errors="replace").splitlines()

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in self.lines())


def shows(shown: str, line: str) -> bool:
    """Whether a page's line stands for a printed one. `...` is anything, and spacing does not matter.

    The printed line may begin with other text, since curl leaves its last line open.
    """
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return bool(re.search(f"{pattern}$", " ".join(line.split())))


class Shell:
    def __init__(self, program: Path, scratch: Path, directory: Path):
        self.out, self.errors, self.log = (Stream(scratch / name) for name in ("out", "errors", "log"))
        self.streams = (self.out, self.errors, self.log)
        self.done = scratch / "done"
        wrapper = scratch / "bin/tamis"
        wrapper.parent.mkdir()
        wrapper.write_text(TAMIS)
        wrapper.chmod(0o755)
        environment = {
            "PATH": f"{wrapper.parent}:{os.environ['PATH']}:/usr/sbin:/sbin",
            "HOME": str(directory),
            "PROGRAM": str(program),
            "DONE": str(self.done),
            "ROUTER_LOG": str(self.log.path),
        }
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        with self.out.path.open("ab") as out, self.errors.path.open("ab") as errors:
            self.process = subprocess.Popen(
                ["unshare", *as_root, "--net", "bash", "-e", "-o", "pipefail"],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=errors,
                cwd=directory,
                env=environment,
                text=True,
                process_group=0,
            )

    def __enter__(self) -> "Shell":
        return self

    def __exit__(self, *_) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def wait_until(self, holds: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds():
            status = self.process.poll()
            assert status is None, f"a command ended with status {status} before {what}{self.transcript()}"
            assert time.monotonic() < deadline, f"waited in vain until {what}{self.transcript()}"
            time.sleep(0.02)

    def transcript(self) -> str:
        return "".join(f"\n--- {it.path.name}\n" + "\n".join(it.lines()[-40:]) for it in self.streams)

    def type(self, commands: str) -> None:
        """Returns once the shell is ready for more."""
        self.done.unlink(missing_ok=True)
        print(f'{commands}\n: >"$DONE"', file=self.process.stdin, flush=True)
        self.wait_until(self.done.exists, f"this had run:\n{commands}")

    def start(self, commands: str) -> None:
        """Types commands of which the last ends in `&`, and waits until that one is ready."""
        last = commands.replace("\\\n", "").splitlines()[-1]
        if last.startswith("tamis run"):
            stream, sign = self.log, "listening"
        elif last.startswith("tamis sub"):
            stream, sign = self.errors, "subscribed to|waiting for type"
        else:
            stream, sign = self.errors, None
        before = stream.count(sign) if sign else 0
        jobs = "FINITE_JOBS" if re.search(r"--count|tamis pub", last) else "OTHER_JOBS"
        self.type(f'{commands}\n{jobs}="${jobs} $!"')
        if sign:
            self.wait_until(lambda: stream.count(sign) > before, f"this was ready:\n{last}")

    def has_printed(self, output: list[str]) -> bool:
        """Each line must come in its stream's order. Others may come between them."""
        rests = [stream.lines() for stream in self.streams]
        for shown in output:
            hits = ((rest, at) for rest in rests for at, line in enumerate(rest) if shows(shown, line))
            rest, at = next(hits, (None, 0))
            if rest is None:
                return False
            del rest[: at + 1]
        return True

    def follow(self, block: Block) -> None:
        for stream in self.streams:
            stream.skip()
        commands = re.sub(r" +# terminal \d.*", " &", block.commands)
        *started, rest = re.split(r"(?<= &)\n", commands)
        for part in started:
            self.start(part)
        self.type(rest)
        self.wait_until(lambda: self.has_printed(block.output), "it printed:\n" + "\n".join(block.output))

        # A page that shows events shows all of them, or a filter that passed too much would go unnoticed.
        if events := sum(line.startswith("{") for line in block.output):
            assert self.out.count(r"^\{") == events, f"more was printed than is shown{self.transcript()}"

    def follow_all(self, blocks: list[Block]) -> None:
        self.type("ip link set lo up")
        for block in blocks:
            self.follow(block)
        self.type(CHECK_JOBS)
