"""Types the tutorial's `sh` blocks into one shell, and waits for the lines of the `text` block after each.

Those must come in order, but others may come between them, and `...` stands for anything within a line.
"""

import os
import re
import signal
import subprocess
import threading
from pathlib import Path

from common import expect, wait_until

TUTORIAL = (Path(__file__).parents[3] / "docs/tutorial.md").read_text()
STEPS = re.findall(r"```sh\n(.*?)```\s+(?:```text\n(.*?)```)?", TUTORIAL, re.DOTALL)
DONE = "(done)"


def has_all(printed: list[str], wanted: list[str]) -> bool:
    rest = iter(printed)
    patterns = (".*".join(map(re.escape, map(str.strip, line.split("...")))) for line in wanted)
    return all(any(re.search(pattern, line) for line in rest) for pattern in patterns)


def follow(shell: subprocess.Popen[str]) -> None:
    printed: list[str] = []

    def listen() -> None:
        for line in shell.stdout or ():
            print(line, end="", flush=True)
            printed.append(line)

    def is_done() -> bool:
        expect(shell.poll() is None, "a command failed")
        return has_all(printed, [DONE]) and has_all(printed, output.splitlines())

    threading.Thread(target=listen, daemon=True).start()
    for commands, output in STEPS:
        printed.clear()
        print(f"$ {commands}", end="", flush=True)
        print(f"{commands}echo '{DONE}'", file=shell.stdin, flush=True)
        wait_until(is_done, f"this was printed:\n{output}")


def main() -> None:
    expect(len(STEPS) == TUTORIAL.count("```sh") > 0, "not every block of commands was found")
    shell = subprocess.Popen(
        ["bash", "-e", "-o", "pipefail"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"PATH": os.environ["PATH"]},
        text=True,
        process_group=0,
    )
    try:
        follow(shell)
    finally:
        os.killpg(shell.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
