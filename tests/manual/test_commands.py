"""Runs the shell blocks of each page, in order and in one shell, with the program that `TAMIS` names.

A `text` block right after one holds lines that it must print.
"""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from inputs import write_inputs
from pages import PAGES, Block, blocks_of, prose_of
from shell import PATIENCE_SECONDS, Shell

# The blocks that are not run here: by page, how each begins, why not, and what checks it instead.
NOT_RUN = {
    "README.md": {
        "cargo run --release -- demo": "needs Cargo; .ci/run has the tests, and `deploy/check git` the rest",
    },
    "tutorial.md": {
        "cat > highs.py": "needs the Python client; `deploy/check tutorial` runs it",
        "tamis pub quote quotes.csv --rate 5": "feeds that program; `deploy/check tutorial` runs it",
        "kill $(jobs -rp)": "ends the jobs whose statuses are checked here; `deploy/check tutorial` runs it",
    },
    "install.md": {
        "cargo install": "needs Cargo; `deploy/check git` and `crates` install it",
        "cargo build": "needs Cargo and root; `deploy/check deb` builds and installs the package",
        "docker build": "needs Docker; `deploy/check manifests` runs the image's command without it",
        "kubectl create": "needs a cluster; `deploy/check manifests` runs the routers without one",
    },
    "transports.md": {
        "tamis run --config router.toml": "needs root and a network device; tests/xdp uses veth pairs",
        "ethtool -X": "needs a card that steers by port; nothing checks the last command",
    },
    "captures.md": {
        "tamis feed itch": "needs a live feed; tests/capture has mock lines and a mock re-request server",
    },
    "paid.md": {"cat > report.toml": "a fair audit fails once in 1,000; tests/paid/commands.rs runs it"},
    "rust-client.md": {"cargo run -p tamis-client": "needs Cargo; `cargo test` builds the examples"},
    "capture-reference.md": {"tshark": "needs Wireshark; the ignored tests of tests/capture run it"},
    "c.md": {"cargo build": "needs Cargo and root; `deploy/check library` builds and installs the packages"},
    "python.md": {"pip install": "needs Cargo; tools/python/check builds and installs the wheel"},
    "javascript.md": {
        "rustup target add": "needs Cargo and npm; tools/js/check builds and installs the package",
        "tamis run --allow-origin": "needs that package; tools/js/check opens the map in Chromium",
    },
    "testing.md": {
        "cargo run --release -p tamis-simulator": "needs Cargo; `cargo test` runs the first seeds",
        "TAMIS_SOAK_SECONDS": "needs Cargo and 20 minutes; `cargo test` runs two rounds",
        "cargo install --locked cargo-fuzz": "needs Cargo; tests/fuzz/run runs the same targets",
        "export RUSTFLAGS": "needs Cargo; .ci/run runs it",
        "export CARGO_TARGET": "needs Cargo and valgrind; nothing checks it",
    },
    "measurements.md": {"TAMIS_FULL_SIZE": "needs Cargo; `cargo test` runs it at a smaller size"},
    "benchmarks.md": {"$ tamis bench": "a transcript of a measurement; tests/bench runs the command"},
}


@pytest.fixture(scope="session")
def program() -> Path:
    assert "TAMIS" in os.environ, "name the program to test in TAMIS"
    return Path(os.environ["TAMIS"]).resolve(strict=True)


def runnable(page: Path) -> list[Block]:
    listed = tuple(NOT_RUN.get(page.name, ()))
    return [block for block in blocks_of(page) if not block.commands.startswith(listed)]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_a_page_does_what_it_shows(page, program, tmp_path):
    directory = tmp_path / "work"
    directory.mkdir()
    write_inputs(directory)
    with Shell(program, tmp_path, directory) as shell:
        shell.follow_all(runnable(page))


def test_each_listed_exception_names_one_block():
    pages = {page.name: page for page in PAGES}
    for name, starts in NOT_RUN.items():
        for start in starts:
            found = [block for block in blocks_of(pages[name]) if block.commands.startswith(start)]
            assert len(found) == 1, f"{name} has {len(found)} blocks that begin with `{start}`"


@cache
def help_of(program: Path, words: tuple[str, ...]) -> str:
    """The help of the deepest subcommand that these words name."""
    command = [program, "help", *words]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if result.returncode != 0 and len(words) > 1:
        return help_of(program, words[:-1])
    assert result.returncode == 0, f"there is no `tamis {words[0]}`"
    return result.stdout


def test_the_commands_that_are_not_run_name_flags_that_exist(program):
    unknown = []
    for page in PAGES:
        skipped = [block.commands for block in blocks_of(page) if block not in runnable(page)]
        for code in [*re.findall(r"`([^`]+)`", prose_of(page)), *skipped]:
            for words, rest in re.findall(
                r"(?:^|[$(|] ?)tamis((?: [a-z]+\b)+)([^|)\n]*)", joined(code), re.M
            ):
                known = help_of(program, tuple(words.split()))
                flags = re.findall(r"--[a-z-]+", rest)
                unknown += [(page.name, words, it) for it in flags if not re.search(rf"{it}(?![\w-])", known)]
    assert not unknown


def joined(code: str) -> str:
    return code.replace("\\\n", "")
