"""The pages of the manual, and the blocks of commands in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SHELL_LANGUAGES = {"sh", "bash", "shell", "console"}


@dataclass(frozen=True)
class Block:
    commands: str
    #: The lines of the `text` block that directly follows it.
    output: list[str]


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text()
    blocks = []
    for fence in FENCED.finditer(text):
        if fence[1] in SHELL_LANGUAGES:
            following = FENCED.match(text, fence.end() + len("\n\n"))
            output = following[2] if following and following[1] == "text" else ""
            blocks.append(Block(fence[2], output.splitlines()))
    return blocks


def prose_of(page: Path) -> str:
    return FENCED.sub("", page.read_text())
